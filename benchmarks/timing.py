"""The best time of a call, whether others used the cores meanwhile, and waiting for idleness."""

import os
from collections.abc import Callable
from itertools import repeat
from pathlib import Path
from time import perf_counter, process_time, sleep
from typing import NamedTuple

_BATCH_SECONDS = 0.0005
# Read now, because OpenMP may later bind this thread to one of them.
_CORES = {f"cpu{number}" for number in os.sched_getaffinity(0)}


class Turn(NamedTuple):
    seconds: float
    quiet: bool  # Other processes used less than half a core.


def take_turn(work: Callable[[], object], seconds: float) -> Turn:
    began, foreign = perf_counter(), _foreign_seconds()
    best = best_time(work, seconds)
    return Turn(best, _foreign_seconds() - foreign < (perf_counter() - began) / 2)


def _foreign_seconds() -> float:
    """The time that our cores have spent in user, nice and system modes, less this process's."""
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    ticks = sum(sum(map(int, line[1:4])) for line in lines if line[0] in _CORES)
    return ticks / os.sysconf("SC_CLK_TCK") - process_time()


def best_time(work: Callable[[], object], seconds: float) -> float:
    """Seconds per call, in the best of the batches that fit in `seconds`."""
    best, count, end = float("inf"), 1, perf_counter() + seconds
    while True:
        began = perf_counter()
        for _ in repeat(None, count):
            work()
        now = perf_counter()
        best = min(best, (now - began) / count)
        if now >= end:
            return best
        if now - began < _BATCH_SECONDS:
            count *= 2


def settle() -> None:
    """Returns once this process uses no CPU, or after a second."""
    for _ in range(200):
        used = process_time()
        sleep(0.005)
        if process_time() - used < 0.0005:
            return

"""The best time of a call, and waiting for a library's threads to stop spinning."""

from collections.abc import Callable
from itertools import repeat
from time import perf_counter, process_time, sleep

_BATCH_SECONDS = 0.0005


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

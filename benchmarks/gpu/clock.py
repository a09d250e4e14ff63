"""The card's time for a call with a cold L2 cache, and the host's time to queue it."""

from collections.abc import Callable, Hashable
from statistics import median
from time import perf_counter, perf_counter_ns

import torch

from benchmarks.gpu.machine import Machine

_FLUSH_BYTES = 1 << 30  # Reading this outlasts a call's work on the host, so the card never waits.
_ROUNDS, _MOST_CALLS, _TURN = 3, 20, 20_000_000  # A turn is in nanoseconds.
_WARM_SECONDS = 0.1


def measure(machine: Machine, works: dict[Hashable, Callable]) -> tuple[dict, dict]:
    """The median on the card and on the host, of calls that take turns so that all share a heat."""
    # Reading leaves clean lines, where writing would leave the call to pay for their eviction.
    flush = torch.ones(64 if machine.is_tiny else _FLUSH_BYTES // 4, device=machine.tensors)
    for work in works.values():
        work()
    end = perf_counter() + _WARM_SECONDS
    while perf_counter() < end:
        flush.sum().item()
    card, host = ({key: [] for key in works} for _ in range(2))
    for _ in range(1 if machine.is_tiny else _ROUNDS):
        for key, work in works.items():
            ((once, _),) = _calls(work, flush, 1)
            count = 1 if machine.is_tiny else min(_MOST_CALLS, int(_TURN / max(once, 1)) + 1)
            for on_card, on_host in _calls(work, flush, count):
                card[key].append(on_card)
                host[key].append(on_host)
    return tuple({key: median(each[key]) for key in works} for each in (card, host))


def _calls(work: Callable, flush: torch.Tensor, count: int) -> list[tuple[float, int]]:
    queued = []
    for _ in range(count):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.sum()
        start.record()
        began = perf_counter_ns()
        work()
        queued.append((start, end, perf_counter_ns() - began))
        end.record()
    torch.cuda.synchronize()
    return [(start.elapsed_time(end) * 1e6, on_host) for start, end, on_host in queued]

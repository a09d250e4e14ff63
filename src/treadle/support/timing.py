"""Timing a piece of work until the figures settle. All times are in nanoseconds."""

from __future__ import annotations

from bisect import insort
from collections.abc import Callable, Sequence
from time import perf_counter_ns
from typing import NamedTuple

# An unsteady run goes on until it has taken this many times as long as its minimum did.
_PATIENCE = 5


class Policy(NamedTuple):
    """How long to warm up and to measure. A `stable_ppm` of 0 asks for the minimum alone."""

    batches: int = 10
    time: int = 100_000_000
    warmup_batches: int = 1
    warmup_time: int = 0
    max_batches: int = 1000
    stable_ppm: int = 100_000


class Timing(NamedTuple):
    """The sorted times of the measured batches, why they ended, and those of the warm-up."""

    times: list[int]
    stop_reason: str
    warmup: list[int]


def time_once(work: Callable[[], object]) -> int:
    start = perf_counter_ns()
    work()
    return perf_counter_ns() - start


def measure(batch: Callable[[], int], policy: Policy) -> Timing:
    """Repeat `batch`, which gives the time that it took, for as long as the policy says."""
    warmup: list[int] = []
    spent = 0
    while len(warmup) < policy.warmup_batches or spent < policy.warmup_time:
        warmup.append(batch())
        spent += warmup[-1]
    times: list[int] = []
    spent = limit = 0
    while True:
        time = batch()
        insort(times, time)
        spent += time
        if len(times) >= policy.batches and spent >= policy.time:
            limit = limit or spent * _PATIENCE
            if policy.stable_ppm and spread_ppm(times) <= policy.stable_ppm:
                return Timing(times, "stable", warmup)
            if not policy.stable_ppm or spent >= limit:
                return Timing(times, "minimum_reached", warmup)
        if len(times) >= max(policy.max_batches, policy.batches):
            return Timing(times, "max_batch_count", warmup)


def percentile(times: Sequence[int], percent: int) -> int:
    """The nearest-rank percentile of sorted times."""
    return times[(len(times) * percent + 99) // 100 - 1]


def spread_ppm(times: Sequence[int]) -> int:
    """How far the 90th percentile of sorted times lies above the median, in millionths."""
    median = percentile(times, 50)
    return (percentile(times, 90) - median) * 1_000_000 // max(median, 1)


def distribution(times: Sequence[int], per: int = 1) -> dict[str, int]:
    """The statistics of sorted times, each divided by `per`."""
    total = sum(times)
    figures = {
        "total": total,
        "min": times[0],
        "max": times[-1],
        "mean": total / len(times),
        "p50": percentile(times, 50),
        "p90": percentile(times, 90),
    }
    scaled = {name: round(time / per) for name, time in figures.items()}
    return {"count": len(times), **scaled, "p90_to_p50_delta_ppm": spread_ppm(times)}


def readable(time: float) -> str:
    """A time to three figures, in the unit that suits it."""
    for unit in ("ns", "us", "ms"):
        if time < 999.5:
            return f"{time:.3g} {unit}"
        time /= 1000
    return f"{time:.3g} s" if time < 999.5 else f"{time:.0f} s"

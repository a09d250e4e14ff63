"""The two ways to time a sample that has passed: as a whole case, or its launches alone."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from itertools import cycle, islice, starmap
from operator import call
from typing import Any, NamedTuple

from treadle.checks import tensors
from treadle.checks.plan import LAUNCHES, Case
from treadle.checks.reports import Report
from treadle.checks.runner import Launch, Runner
from treadle.devices.names import Remote
from treadle.loom.reference import launch_config
from treadle.support.errors import Error
from treadle.support.timing import Policy, Timing, distribution, measure, spread_ppm, time_once

_MAX_RING = 4096
_BATCH_TIME = 1_000_000
_TRIALS = Policy(batches=1, time=20_000_000, max_batches=200, stable_ppm=0)


class Method(NamedTuple):
    """How to time. A `measure` or `batch_size` of None, or a `ring_count` of 0, is chosen here."""

    measure: str | None
    policy: Policy
    batch_size: int | None
    ring_bytes: int
    ring_count: int

    def measure_of(self, case: Case) -> str:
        launches = any(op.name in LAUNCHES for op in case.steps)
        return self.measure or ("dispatch_complete" if launches else "case_end_to_end")

    def report(self, case: Case | None = None) -> Report:
        policy = self.policy
        report = {
            "measure": self.measure_of(case) if case else "dispatch_complete",
            "warmup_iterations": policy.warmup_batches,
            "iterations": policy.batches,
        }
        if report["measure"] == "case_end_to_end":
            return report
        return {
            **report,
            "batch_size": self.batch_size,
            "min_time_ms": policy.time // 1_000_000,
            "warmup_time_ms": policy.warmup_time // 1_000_000,
            "max_batches": policy.max_batches,
            "stable_p90_to_p50_ppm": policy.stable_ppm,
            "input_ring_min_bytes": self.ring_bytes,
            "input_ring_count": self.ring_count,
        }


def time_sample(runner: Runner, case: Case, ordinal: int, method: Method) -> Report:
    """The `policy`, the `measurement` and what else explains it. Raises `Error` on a failure."""
    if method.measure_of(case) == "case_end_to_end":
        return _time_case(runner, case, ordinal, method)
    launches = runner.launches(case, ordinal)
    if not launches:
        raise Error(f"error: @{case.name} launches no kernel, so it has no dispatch to time")
    ring, data_cache = _ring(launches, method)
    described = [
        {"case_sample_index": ordinal, "sequence_step_index": at, **_launch(runner, launch)}
        for at, launch in enumerate(launches)
    ]
    device = runner.library.device
    if not isinstance(device, Remote):
        return {**time_ring(ring, len(launches), data_cache, method), "launches": described}
    with device.resident(ring) as (ring, clock):
        report = time_ring(ring, len(launches), data_cache, method, clock)
    report["measurement"]["timing_interpretation"].update(
        score_time_domain="device_events", score_meaning="device_normalized_logical_operation_time"
    )
    return {**report, "launches": described}


def time_ring(
    ring: list[tuple[Any, ...]],
    launches: int,
    data_cache: Report,
    method: Method,
    clock: Callable[[Callable[[], object]], int] = time_once,
) -> Report:
    """Times calls, each a function and its arguments, of which `launches` make one operation."""
    calls = cycle(ring)

    def batch(size: int) -> int:
        # These iterators are all C, so no bytecode runs between two dispatches.
        dispatches = starmap(call, islice(calls, size * launches))
        return clock(lambda: deque(dispatches, maxlen=0))

    size = method.batch_size or _batch_size(batch)
    timing = measure(lambda: batch(size), method.policy)
    return {
        "policy": method._replace(batch_size=size).report(),
        "measurement": _dispatch_measurement(timing, size, launches, method.policy),
        "data_cache": {**data_cache, "dispatches_per_batch": size * launches},
    }


def _batch_size(batch: Callable[[int], int]) -> int:
    """The power of two that fills about a millisecond, going by the best of some trial runs."""
    trials = measure(lambda: batch(1), _TRIALS)
    return 1 << max(_BATCH_TIME // max(trials.times[0], 1), 1).bit_length() - 1


def _time_case(runner: Runner, case: Case, ordinal: int, method: Method) -> Report:
    def run() -> None:
        report = runner.run(case, ordinal)
        for fault in (*report["expectations"]["failures"], *report.get("issues", ())):
            raise Error(f"{fault['message']}\nnote: the sample passed before it was timed")

    policy = method.policy._replace(time=0, warmup_time=0, stable_ppm=0)
    timing = measure(lambda: time_once(run), policy)
    return {
        "policy": method.report(case),
        "measurement": {
            "samples_per_iteration": 1,
            "failed_sample_count": 0,
            "timing_ns": distribution(timing.times),
            "timing_interpretation": {
                "score": "timing_ns",
                "score_time_domain": "host_wall",
                "score_unit": "case_sample",
                "warnings": _warnings(timing, method.policy),
            },
        },
    }


def _ring(launches: list[Launch], method: Method) -> tuple[list[tuple[Any, ...]], Report]:
    """Each launch as its entry and arguments, over copies of the inputs that take turns."""
    values = [value for launch in launches for value in launch.arguments]
    storage = tensors.storage(values)
    count, data_cache = ring_of(len(storage), sum(each.nbytes for each in storage.values()), method)
    ring = []
    for index in range(count):
        copies = iter(tensors.duplicate(values) if index else values)
        ring += [(launch.entry, *islice(copies, len(launch.arguments))) for launch in launches]
    return ring, data_cache


def ring_of(bindings: int, size: int, method: Method) -> tuple[int, Report]:
    """How many copies of `size` bytes of arguments take turns, and a report of that."""
    count = method.ring_count or min(max(-(-method.ring_bytes // max(size, 1)), 1), _MAX_RING)
    tensors.require_memory((count - 1) * (size + 1024), f"{count} copies of the inputs")
    return count, {
        "validity": "check_ops",
        "cache_policy": "binding_ring",
        "binding_count": bindings,
        "binding_ring_count": count,
        "requested_min_ring_bytes": 0 if method.ring_count else method.ring_bytes,
        "binding_set_bytes": size,
        "binding_ring_bytes": size * count,
        "ring_byte_target_met": bool(method.ring_count) or size * count >= method.ring_bytes,
        "hot_reuse": count == 1,
    }


def _dispatch_measurement(timing: Timing, size: int, dispatches: int, policy: Policy) -> Report:
    operations = len(timing.times) * size
    duration = sum(timing.times)
    per_operation = distribution(timing.times, size)
    return {
        "logical_operations_per_batch": size,
        "physical_dispatches_per_batch": size * dispatches,
        "physical_dispatches_per_logical_operation": dispatches,
        "warmup_batch_count": len(timing.warmup),
        "warmup_duration_ns": sum(timing.warmup),
        "measured_batch_count": len(timing.times),
        "measured_logical_operation_count": operations,
        "measured_physical_dispatch_count": operations * dispatches,
        "measured_duration_ns": duration,
        "mean_physical_dispatch_duration_ns": round(duration / (operations * dispatches), 3),
        "stop_reason": timing.stop_reason,
        "timing_interpretation": {
            "score": "operation_timing_ns",
            "score_time_domain": "host_wall",
            "score_meaning": "host_queue_completion_normalized_logical_operation_time",
            "score_unit": "logical_operation",
            "warnings": _warnings(
                timing,
                policy,
                single_logical_operation_batch=size == 1,
                low_physical_dispatch_sample_count=operations * dispatches < 100,
                sub_microsecond_logical_operation=per_operation["p50"] < 1000,
            ),
        },
        "batch_timing_ns": distribution(timing.times),
        "operation_timing_ns": per_operation,
    }


def _warnings(timing: Timing, policy: Policy, **others: bool) -> list[str]:
    found = {
        "short_measured_duration": sum(timing.times) < 1_000_000,
        **others,
        "unstable_p90_to_p50": 0 < policy.stable_ppm < spread_ppm(timing.times),
    }
    return [name for name, holds in found.items() if holds]


def _launch(runner: Runner, launch: Launch) -> Report:
    op = launch.op
    kernel = runner.library.kernel(op["callee"])
    types = [value.type.name for value in op.get("workloads", ())]
    workload = launch.arguments[: len(types)]
    shape: dict[str, Any]
    if op.name == "kernel.launch":
        counts, size = launch_config(kernel, workload)
        shape = {"workgroup_count": counts, "workgroup_size": size}
    elif isinstance(launch.arguments[0], int):
        shape = {"workgroup_count": launch.arguments[:3]}
    else:
        shape = {}  # An indirect dispatch reads its counts as it runs.
    config = {name: dict(zip("xyz", map(int, axes), strict=True)) for name, axes in shape.items()}
    return {
        "entry": op["callee"],
        "workload": [
            {"type": type, "value": value} for type, value in zip(types, workload, strict=True)
        ],
        "launch_config": {**config, "subgroup_size": kernel.subgroup_size},
    }

"""Checks and times one case on Treadle or PoCL. Its arguments are `WHO CASE SECONDS`.

Each measurement is a process of its own, so nobody's threads compete with another's. It prints the
best seconds per launch, over batches of launches, with compilation and transfers left out.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.loom.cases import CASES, Case

HERE = Path(__file__).parent
_BATCH_SECONDS = 0.002

# Launches a kernel a number of times, and gives the seconds that those took.
Batch = Callable[[int], float]


def on_treadle(case: Case) -> tuple[Batch, Callable[[], np.ndarray]]:
    import treadle

    launch = treadle.load(HERE.parent.parent / "examples" / f"{case.example}.loom")[case.kernel]
    launch, arguments = launch[case.workload], tuple(map(_for_treadle, case.arguments))

    def batch(count: int) -> float:
        began = perf_counter()
        for _ in range(count):
            launch(*arguments)
        return perf_counter() - began

    return batch, lambda: arguments[-1]


def _for_treadle(argument: object) -> object:
    """A Python number, or an array that starts on a page, as the C program's do."""
    if not isinstance(argument, np.ndarray):
        return np.asarray(argument).item()
    memory = np.empty(argument.nbytes + 4096, np.uint8)
    start = -memory.ctypes.data % 4096
    aligned = memory[start : start + argument.nbytes].view(argument.dtype).reshape(argument.shape)
    aligned[...] = argument
    return aligned


def on_pocl(case: Case) -> tuple[Batch, Callable[[], np.ndarray]]:
    import pyopencl as cl

    [platform] = [each for each in cl.get_platforms() if "Portable" in each.name]
    context = cl.Context(platform.get_devices(cl.device_type.CPU)[:1])
    queue = cl.CommandQueue(context)
    program = cl.Program(context, (HERE / "kernels.cl").read_text()).build("-cl-std=CL3.0")
    kernel = cl.Kernel(program, case.kernel)
    arguments = [
        cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=value)
        if isinstance(value, np.ndarray)
        else {int: np.int64, float: np.float32}.get(type(value), type(value))(value)
        for value in case.arguments
    ]
    kernel.set_args(*arguments)
    size = case.workgroup_size
    items = tuple(groups * each for groups, each in zip(case.workgroups, size, strict=True))

    def batch(count: int) -> float:
        # The batch waits behind a gate, so that the cost of queueing it is not counted.
        gate = cl.UserEvent(context)
        cl.enqueue_barrier(queue, wait_for=[gate])
        for _ in range(count):
            cl.enqueue_nd_range_kernel(queue, kernel, items, size)
        began = perf_counter()
        gate.set_status(cl.command_execution_status.COMPLETE)
        queue.finish()
        return perf_counter() - began

    def output() -> np.ndarray:
        result = np.empty_like(case.arguments[-1])
        cl.enqueue_copy(queue, result, arguments[-1])
        return result

    return batch, output


def best_time(who: str, case: Case, seconds: float) -> float:
    batch, output = {"treadle": on_treadle, "pocl": on_pocl}[who](case)
    batch(1)
    tolerance = 1e-5 if output().dtype.kind == "f" else 0
    np.testing.assert_allclose(output(), case.expected, tolerance)
    count = 2
    while batch(count) < _BATCH_SECONDS:
        count *= 2
    times, end = [], perf_counter() + seconds
    while len(times) < 3 or perf_counter() < end:
        times.append(batch(count))
    return min(times) / count


if __name__ == "__main__":
    print(best_time(sys.argv[1], CASES[sys.argv[2]](), float(sys.argv[3])))

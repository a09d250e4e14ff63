"""One call of a kernel, on the caller's own arrays."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from treadle.intent.analysis.effects import parameters_of
from treadle.intent.reference import accesses, control, tensors  # noqa: F401 (they fill the table)
from treadle.intent.reference.frames import Frame, Machine
from treadle.intent.reference.memory import bind_views
from treadle.ir.core import Op
from treadle.loom.failures import UNWRITTEN
from treadle.loom.reference.values import Array, constant
from treadle.loom.types import Scalar
from treadle.support.errors import KernelError


def run(
    kernel: Op, dimensions: Sequence[int], arguments: Sequence[Array | int | float], seed: int = 0
) -> None:
    """Runs a kernel up to its first fault. `seed` chooses where regions are cut."""
    body, parameters = kernel.regions[0].entry, parameters_of(kernel)
    frame = Frame(Machine(kernel, seed), 1)
    arrays = {}
    with np.errstate(all="ignore"):
        for arg, given in zip(body.args, [*dimensions, *arguments], strict=True):
            if isinstance(given, np.ndarray):
                arrays[arg], frame[arg] = given, np.zeros(1, np.int64)
            else:
                assert isinstance(arg.type, Scalar)
                frame[arg] = constant(given, arg.type)[0]
        frame.memories = bind_views(arrays, parameters)
        frame.run(body)
    for view, memory in frame.memories.items():
        if memory.written is not None and memory.written.size:
            _, *first = np.unravel_index(memory.written.argmin(), memory.written.shape)
            if not memory.written[(0, *first)]:
                name, place = parameters[view].name, ", ".join(map(str, first)) or "()"
                message = f"`{name}` is an `Out`, but the kernel leaves `{name}[{place}]` unwritten"
                writers = [op.span for op in kernel.walk() if op.get("target") is view]
                notes = [("it is written here", span) for span in dict.fromkeys(writers)]
                raise KernelError(UNWRITTEN, message, kernel.span, notes)

"""Which of a kernel's buffers it may write, and as what it views them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from treadle.ir.core import Op, Value
from treadle.loom.kernel import Kernel
from treadle.loom.types import BUFFER, I8, Scalar, Shaped

# Ops that must stay, and so have the effect `write`, but change no memory.
_ONLY_READING = {"view.atomic.load", "view.prefetch"}


def written_buffers(kernel: Kernel) -> list[bool]:
    """For each launch argument, whether some op may write through it. False for a scalar."""
    targets = [value for op in kernel.op.walk() for value in _targets(op)]
    written = _reach(_origins(kernel), targets)
    return [argument in written for argument in kernel.body.args]


def viewed_elements(kernel: Kernel) -> list[tuple[Scalar, ...]]:
    """For each launch argument, the element types of its views. A byte access counts as `i8`."""
    buffers: dict[Scalar, list[Value]] = defaultdict(list)
    for op in kernel.op.walk():
        if op.name == "buffer.view":
            buffers[op.result.type.element].append(op["buffer"])
        elif op.name in ("buffer.load.i8.u", "buffer.store.i8"):
            buffers[I8] += op.uses()
    origins = _origins(kernel)
    reached = {element: _reach(origins, values) for element, values in buffers.items()}
    return [
        tuple(element for element in reached if argument in reached[element])
        for argument in kernel.body.args
    ]


def _origins(kernel: Kernel) -> dict[Value, list[Value]]:
    origins: dict[Value, list[Value]] = defaultdict(list)
    for op in kernel.op.walk():
        for sources, results in _flows(op):
            for source, result in zip(sources, results, strict=False):
                origins[result].append(source)
    return origins


def _reach(origins: dict[Value, list[Value]], pending: list[Value]) -> set[Value]:
    """The buffers and views in `pending`, and all that they may come from."""
    found = set()
    while pending:
        value = pending.pop()
        if value not in found and _is_memory(value):
            found.add(value)
            pending += origins[value]
    return found


def _is_memory(value: Value) -> bool:
    return value.type == BUFFER or (isinstance(value.type, Shaped) and value.type.form != "vector")


def _targets(op: Op) -> Sequence[Value]:
    if op.name == "buffer.copy":
        return [op["target"]]
    if op.kind.effect != "write" or op.regions or op.name in _ONLY_READING or ".assume" in op.name:
        return ()
    return op.uses()


def _flows(op: Op) -> Iterator[tuple[Sequence[Value], Sequence[Value]]]:
    """Pairs of lists in which each value of the second may be the first's at that position."""
    if op.regions:
        blocks = [region.entry for region in op.regions]
        ends = [block.ops[-1].operands for block in blocks]
        if op.name == "scf.for":
            yield from ((op["inits"], op.results), (ends[0], op.results))
            yield from ((op["inits"], blocks[0].args[1:]), (ends[0], blocks[0].args[1:]))
        elif op.name == "scf.while":
            yield from ((op["inits"], blocks[0].args), (ends[1], blocks[0].args))
            yield from ((ends[0][1:], blocks[1].args), (ends[0][1:], op.results))
        else:
            yield from ((end, op.results) for end in ends)
    elif op.name == "scf.lookup":
        yield from ((row, op.results) for row in (*op["rows"], op["default"]))
    elif ".assume" in op.name:
        yield op.operands, op.results
    elif any(map(_is_memory, op.results)):
        yield from (([source] * len(op.results), op.results) for source in op.uses())

"""A command program once it is planned: a flat list of launches over ranges of bytes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, TypeAlias

from treadle.ir.core import Module, Op
from treadle.loom.types import Scalar

# For each concurrent group around a launch, outermost first: the group, and which member of it.
Place: TypeAlias = tuple[tuple[Hashable, int], ...]

LAUNCHES = ("kernel.launch", "kernel.dispatch")
PROGRAM_LAUNCH = "command.program.launch"
CONCURRENT = ("command.concurrent", "kernel.launch.concurrent")
SERIAL = ("command.serial", "kernel.launch.serial")
WEIGHT_ALIGNMENT = 256
_CALLS = (PROGRAM_LAUNCH, "func.call", "template.apply", "template.call")


class Binding(NamedTuple):
    """The program's argument at `position`."""

    position: int


class Weight(NamedTuple):
    """A `command.parameter` of the argument at `position`, and its offset if that is one array."""

    position: int
    name: str
    element: Scalar
    offset: int
    size: int


class Transient(NamedTuple):
    """The program's `number`th `buffer.alloca`."""

    number: int
    size: int
    alignment: int
    op: Op


Root: TypeAlias = Binding | Weight | Transient


class Window(NamedTuple):
    """Bytes of a root. They end with it, if that is before `stop` or `stop` is None."""

    root: Root
    start: int
    stop: int | None


class Command(NamedTuple):
    """A `kernel.launch` or `kernel.dispatch`, and the `command.program.launch` ops around it.

    `arguments` open with the workload, or three workgroup counts, or the window that holds those.
    """

    op: Op
    arguments: tuple[Window | int | float, ...]
    workgroup_size: tuple[int, ...]
    place: Place
    callers: tuple[Op, ...]

    @property
    def is_indirect(self) -> bool:
        return self.op.name == "kernel.dispatch" and isinstance(self.arguments[0], Window)


class Schedule(NamedTuple):
    """`commands` are in source order, which every group allows. `results` are a function's."""

    commands: list[Command]
    weights: list[Weight]
    results: tuple[int | float, ...]


def launched_kernels(module: Module, root: Op) -> list[str]:
    """The kernels that a case, program or function may launch, through any number of calls."""
    named: dict[str, list[Op]] = {}
    for op in module.ops:
        named.setdefault(op.get("family") or op.get("symbol"), []).append(op)
    found: dict[str, None] = {}
    pending = [root]
    while pending:
        for op in pending.pop().walk():
            if op.name in LAUNCHES:
                found[op["callee"]] = None
            elif op.name in _CALLS:
                pending += named.pop(op.get("family") or op["callee"], ())
    return list(found)


def unordered(first: Place, second: Place) -> bool:
    """Whether launches at these places are in different members of one concurrent group."""
    return any(a[0] == b[0] and a[1] != b[1] for a, b in zip(first, second, strict=False))


def pack_transients(commands: list[Command]) -> tuple[dict[Transient, int], int]:
    """An offset for each transient in one slab, and the slab's size.

    Two share bytes only if every use of one is ordered before every use of the other, so a use
    inside a concurrent group counts for the whole of the outermost one.
    """
    lives: dict[Transient, list[int]] = {}
    step, group = 0, None
    for command in commands:
        previous, group = group, command.place[0][0] if command.place else None
        step += group is None or group != previous
        for each in command.arguments:
            if isinstance(each, Window) and isinstance(each.root, Transient):
                lives.setdefault(each.root, [step, step])[1] = step
    offsets: dict[Transient, int] = {}
    live: list[Transient] = []
    for transient, (first, _) in lives.items():
        live = sorted((each for each in live if lives[each][1] >= first), key=offsets.__getitem__)
        start = 0
        for other in live:
            if start + transient.size <= offsets[other]:
                break
            start = max(start, aligned(offsets[other] + other.size, transient.alignment))
        offsets[transient] = start
        live.append(transient)
    return offsets, max((start + each.size for each, start in offsets.items()), default=0)


def aligned(offset: int, alignment: int) -> int:
    return offset + -offset % alignment

"""A Loom kernel as a CPU program: to item form, cut at its barriers, then widened to wave form."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from treadle.codegen.target import Target
from treadle.cpu import collectives, matrices
from treadle.cpu.chunk import Unit
from treadle.cpu.collectives import GroupLowering
from treadle.cpu.cut import cut
from treadle.cpu.group import Geometry
from treadle.cpu.program import Program
from treadle.cpu.widen import Widener
from treadle.cpu.widths import WIDEST
from treadle.ir.core import Block, Module, Op, Type, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.arguments import parameters_of
from treadle.loom.build import Builder
from treadle.loom.failures import LAUNCH
from treadle.loom.integers import Facts
from treadle.loom.kernel import MOST_GROUPS, MOST_ITEMS, Kernel
from treadle.loom.lowering import control, memory, numbers
from treadle.loom.lowering.numbers import convert
from treadle.loom.lowering.state import Buffer, KernelLowering, plain
from treadle.loom.types import BUFFER, F64, I64, element_of, length_of
from treadle.support.errors import KernelError, Unsupported
from treadle.support.source import Span

Size = tuple[int, int, int]

_HOST = {**control.HANDLERS, **memory.HANDLERS, **numbers.HANDLERS}
_BODY = {**_HOST, **collectives.HANDLERS, **matrices.HANDLERS}
_MOST_ELEMENTS = 4096  # Of a vector that is widened; LLVM takes minutes over longer ones.
_SINGLE = Geometry((1, 1, 1), 1, 1, 1)


def spans_of(kernel: Kernel) -> list[Span | None]:
    """What the origins of the kernel's sites refer to."""
    return list(dict.fromkeys(op.span for op in kernel.op.walk()))


def constant_size(kernel: Kernel) -> Size | None:
    """The workgroup's size, unless it depends on the workload."""
    b, _, size = _configure(kernel)
    x, y, z = map(b.known, size)
    return None if x is None or y is None or z is None else (x, y, z)


def lower(kernel: Kernel, target: Target, size: Size | None = None) -> Program:
    """The program for workgroups of `size`, which is needed if the workload decides it."""
    size = size or constant_size(kernel)
    config = kernel.host.ops[-1]
    if size is None:
        raise Unsupported(
            "a workgroup size that depends on the workload, ahead of time", config.span
        )
    if min(size) < 1 or prod(size) > MOST_ITEMS:
        message = f"the workgroup size is {size}, but must be 1 to {MOST_ITEMS} work-items"
        raise KernelError(LAUNCH, message, config.span)
    if prod(size) > 1:
        _refuse_long_vectors(kernel)
    parameters, unit = parameters_of(kernel), Unit(target, spans_of(kernel))
    functions = [_plan(kernel, unit), _run(kernel, unit, size), *unit.routines.values()]
    for function in functions:
        remove_dead_code(function.regions[0].entry)
    return Program(kernel.name, Module(functions), parameters, 3, list(unit.sites))


def _refuse_long_vectors(kernel: Kernel) -> None:
    for op in kernel.op.walk():
        for type in (result.type for result in op.results):
            if getattr(type, "form", None) == "vector" and length_of(type) > _MOST_ELEMENTS:
                message = f"{type} has more elements than the cpu limit of {_MOST_ELEMENTS}"
                raise Unsupported(message, op.span)


def _entry(kernel: Kernel, extras: int) -> Builder:
    """A function that takes the call's arguments as the runtime passes them."""
    types: list[Type] = []
    for value in (*kernel.host.args, *kernel.body.args):
        floats = value.type != BUFFER and value.type.family == "float"
        types += [BUFFER, I64] if value.type == BUFFER else [F64 if floats else I64]
    b = Builder([Value(type) for type in [*types, *[I64] * extras]])
    for pointer, length in zip(b.root.block.args, b.root.block.args[1:], strict=False):
        if pointer.type == BUFFER:
            b.bound(length, Facts(0, 2**60))
    return b


def _arguments(b: Builder, kernel: Kernel) -> list[Value | Buffer]:
    passed, found = iter(b.root.block.args), list[Value | Buffer]()
    for value in (*kernel.host.args, *kernel.body.args):
        if value.type == BUFFER:
            found.append(Buffer(next(passed), b.constant(0), next(passed)))
        else:
            found.append(convert(b, next(passed), element_of(plain(value.type))))
    return found


def _configure(kernel: Kernel) -> tuple[Builder, list[Value], list[Value]]:
    """The host region in item form, with the workgroup counts and size that it finds."""
    b = _entry(kernel, 0)
    lowering = KernelLowering(b, kernel, _HOST, b.constant(0), 1)
    config = lowering.block(kernel.host, _arguments(b, kernel)[: len(kernel.host.args)])
    b.span = config.span
    cluster = [config.get(f"workgroup_cluster_size_{axis}", 1) for axis in "xyz"]
    if any(lowering.known(extent) != 1 for extent in cluster):
        raise Unsupported("clusters of workgroups cannot run on this device", config.span)
    counts, size = (
        lowering.all([config[f"workgroup_{name}_{axis}"] for axis in "xyz"])
        for name in ("count", "size")
    )
    for count in counts:
        message = f"a workgroup count is {{0}}, but must be 0 to {MOST_GROUPS}"
        lowering.check(b.compare("ule", count, MOST_GROUPS), LAUNCH, message, count)
    most = b.apply("divui", b.constant(2**62), b.apply("maxui", counts[2], 1))
    message = "the launch of {0} by {1} by {2} workgroups is too large"
    lowering.check(b.compare("ule", b.mul(*counts[:2]), most), LAUNCH, message, *counts)
    return b, counts, size


def _plan(kernel: Kernel, unit: Unit) -> Op:
    source, counts, _ = _configure(kernel)
    source.close(source.root, [source.mul(source.mul(*counts[:2]), counts[2]), *counts])
    b = _entry(kernel, 0)
    results = Widener(b, unit, _SINGLE).function(source.root.block, b.root.block.args)
    return b.function("plan", results, visibility="public")


def _geometry(kernel: Kernel, size: Size) -> Geometry:
    """Rows are padded to whole chunks, unless the kernel can see which items share a subgroup."""
    sees_order = any(
        op.name.startswith(("kernel.subgroup.", "vector.fragment", "vector.mma"))
        or (op.name.startswith("kernel.barrier") and op.get("scope") == "subgroup")
        for op in kernel.op.walk()
    )
    pitch, unit = size[0], kernel.subgroup_size
    if not sees_order:
        step = min(1 << (pitch - 1).bit_length(), 8)
        pitch = -(-pitch // step) * step if prod(size) > pitch else pitch
        unit = min(1 << (pitch * size[1] * size[2] - 1).bit_length(), WIDEST)
    return Geometry(size, kernel.subgroup_size, pitch, -(-pitch * size[1] * size[2] // unit) * unit)


def _item_form(kernel: Kernel, geometry: Geometry) -> Block:
    """The body for one workgroup. It takes the arguments, the three counts and the three ids."""
    b = _entry(kernel, 6)
    counts, ids = b.root.block.args[-6:-3], b.root.block.args[-3:]
    _bound_grid(b, counts, ids)
    lowering = GroupLowering(b, kernel, _BODY, geometry, ids, counts)
    lowering.block(kernel.body, _arguments(b, kernel)[len(kernel.host.args) :])
    b.close(b.root)
    remove_dead_code(b.root.block, {lowering.present})
    body = cut(b.root.block, lowering.present, geometry)
    remove_dead_code(body)
    return body


def _bound_grid(b: Builder, counts: Sequence[Value], ids: Sequence[Value]) -> None:
    for count, id in zip(counts, ids, strict=True):
        b.bound(count, Facts(1, MOST_GROUPS))
        b.bound(id, Facts(0, MOST_GROUPS - 1))


def _run(kernel: Kernel, unit: Unit, size: Size) -> Op:
    geometry = _geometry(kernel, size)
    body, b = _item_form(kernel, geometry), _entry(kernel, 5)
    *arguments, first, last = b.root.block.args
    host, fixed, _ = _configure(kernel)
    known = [host.known(count) for count in fixed]
    counts = [b.constant(n) if n else count for n, count in zip(known, arguments[-3:], strict=True)]
    widener = Widener(b, unit, geometry)

    def group(_: Value, *position: Value) -> list[Value]:
        ids = [b.constant(0) if n == 1 else id for n, id in zip(known, position, strict=True)]
        _bound_grid(b, counts, ids)
        for n, id in zip(known, ids, strict=True):
            b.bound(id, Facts(0, (n or MOST_GROUPS) - 1))
        widener.function(body, [*arguments[:-3], *counts, *ids])
        following, carry = [], b.constant(1)
        for id, count in zip(ids, counts, strict=True):
            wraps = b.compare("eq", b.add(id, carry), count)
            following.append(b.select(wraps, 0, b.add(id, carry)))
            carry = b.resize(wraps, I64, signed=False)
        return following

    x, y = (b.apply("maxui", count, 1) for count in counts[:2])
    row = b.apply("divui", first, x)
    start = [b.apply("remui", first, x), b.apply("remui", row, y), b.apply("divui", row, y)]
    b.loop(first, last, 1, group, start, unroll=0)
    return b.function("run", visibility="public")

"""KIR to the CPU executable program, and that to wave form."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.codegen.target import Target
from treadle.codegen.traits import traits_of
from treadle.intent.cpu import aggregates, control, elements
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.entry import Variant
from treadle.intent.cpu.footprints import Views, remove_unread
from treadle.intent.cpu.fuse import fuse
from treadle.intent.cpu.lowering import lower
from treadle.intent.cpu.streams import LARGE, add_streams
from treadle.intent.cpu.tensors import Construction
from treadle.intent.cpu.thin import add_dot_forms
from treadle.intent.cpu.tile import Tiler
from treadle.intent.cpu.turning import add_turned_forms
from treadle.intent.cpu.vectorize import vectorize
from treadle.intent.cpu.verifier import verify
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import remove_dead_code
from treadle.loom.build import Builder
from treadle.loom.integers import Facts
from treadle.loom.lowering import numbers
from treadle.loom.lowering.state import plain
from treadle.loom.types import I64, Shaped, element_of

__all__ = ["candidates", "construct", "lower", "program_for", "program_text"]

_HANDLERS = {**numbers.HANDLERS, **elements.HANDLERS, **aggregates.HANDLERS, **control.HANDLERS}


def construct(kernel: Op, variant: Variant, target: Target, config: Mapping[str, int]) -> Op:
    traits = traits_of(target)
    dots = traits.pair_dot, traits.quad_dot, traits.bfloat_dot
    capabilities = cpu.Capabilities(target.vector_bits, target.registers, *dots)
    return program_for(kernel, variant, capabilities, config)


def program_for(
    kernel: Op, variant: Variant, capabilities: cpu.Capabilities, config: Mapping[str, int]
) -> Op:
    program = _statements(kernel, variant, capabilities, config)
    body, views = program.regions[0].entry, Views(program)
    remove_unread(body)
    fuse(body, views)
    remove_unread(body)
    vectorize(body, views)
    if capabilities.vector_bits:
        add_turned_forms(body, views)
    Tiler(program, views, config).block(body, None)
    if capabilities.vector_bits:
        add_dot_forms(body, views)
        add_streams(program, views, config.get("large", LARGE))
    remove_dead_code(body)
    verify(program)
    return program


def _statements(
    kernel: Op, variant: Variant, capabilities: cpu.Capabilities, config: Mapping[str, int]
) -> Op:
    source, count = kernel.regions[0].entry, len(kernel["dimensions"])
    args = [Value(plain(element_of(arg.type)), arg.name) for arg in source.args]
    b = Builder([*args, Value(I64, "threads")])
    c = Construction(b, _HANDLERS, kernel, capabilities, config)
    c.values.update(zip(source.args, args, strict=True))
    for old, new in zip(source.args, args, strict=True):
        if isinstance(old.type, Shaped):
            new.type = Shaped(
                "view", [c[n] if isinstance(n, Value) else n for n in old.type.shape], new.type
            )
    for dimension in args[:count]:
        b.bound(dimension, Facts(0, 2**63 - 1))
    b.bound(c.threads, Facts(1, 1 << 20))
    changing = {
        at for at, each in enumerate(kernel["parameters"]) if each.access in ("out", "inout")
    }
    changing.update(at for *pair, _ in variant.overlaps for at in pair)
    c.written.update(args[count + at] for at in changing)
    c.block(Block(source.args, [*c.bounds.launch, *source.ops]), args)
    b.close(b.root)
    attrs = {"symbol": kernel["symbol"], "dimensions": count, "capabilities": capabilities}
    return cpu.PROGRAM.create((), [Region(b.root.block)], kernel.span, **attrs, **variant._asdict())


def program_text(program: Op) -> str:
    from treadle.loom.text import op_to_text

    return op_to_text(program)


def candidates(kernel: Op) -> list[dict[str, int]]:
    """Configurations worth timing, the default first."""
    kinds = {op.kind for op in kernel.walk()}
    sliced = not kinds.isdisjoint((kir.REGION_FOLD, kir.REGION_SCAN))
    if kir.CONTRACT in kinds and sliced:
        rows = [(48, 64), (96, 64), (96, 256), (192, 32), (288, 128)]
        return [{}, *({"rows": tile, "slice": size} for tile, size in rows)]
    if kir.CONTRACT in kinds:
        return [{}, {"tasks": 1}, {"tasks": 2}, {"tasks": 8}, {"rows": 288, "columns": 256}]
    return [
        {},
        {"block": 512, "square": 64},
        {"block": 16384, "square": 256},
        {"block": 65536, "square": 32},
    ]

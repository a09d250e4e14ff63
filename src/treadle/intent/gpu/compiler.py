"""KIR to the GPU executable program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.intent.analysis.bounds import DIMENSION_LIMIT
from treadle.intent.analysis.effects import usual_units
from treadle.intent.gpu import aggregates, control, elements, grid, histograms, ownership
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.barriers import add_barriers
from treadle.intent.gpu.blocking import adapt_to_rows, candidates, settings
from treadle.intent.gpu.construction import DIVIDED, Construction, Retry, Rules, element
from treadle.intent.gpu.finishing import accumulate_in_dots, fuse_loops, launch_options
from treadle.intent.gpu.fragments import Fragment
from treadle.intent.gpu.memory import View
from treadle.intent.gpu.structure import Structure, is_view, shape_of
from treadle.intent.gpu.verifier import verify
from treadle.intent.kir import ops as kir
from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.rewrite import clone_region, remove_dead_code
from treadle.loom.dialects import OPS
from treadle.loom.failures import LAUNCH
from treadle.loom.integers import DIVISIONS, Facts, wrap
from treadle.loom.types import I32, I64, Shaped

__all__ = ["candidates", "construct", "usual_variant"]

_RULES = Rules(
    {**elements.RECIPES, **aggregates.RECIPES},
    {**elements.STEPS, **aggregates.STEPS, **histograms.STEPS, **control.STEPS},
    ownership.run,
)


def usual_variant(kernel: Op) -> gpu.Variant:
    """For arrays that do not overlap and, unless declared otherwise, have contiguous rows."""
    return gpu.Variant(usual_units(kernel))


def construct(
    kernel: Op,
    variant: gpu.Variant,
    capabilities: gpu.Capabilities,
    config: Mapping[str, int] | None = None,
    arguments: Sequence[Any] | None = None,
) -> Op:
    """`arguments` has a call's dimensions, then its parameters, of which only integers count.

    The program serves the calls whose sizes are of the same classes, or all if there is none.
    """
    structure, retries = Structure(kernel, variant), set[Op | None]()
    columns = settings(kernel, capabilities, config or {}, arguments is None)
    while True:
        c = Construction(structure, _RULES, capabilities, columns, retries)
        try:
            program = _program(c, variant, config or {}, arguments)
            break
        except Retry as retry:
            assert retry.spilled not in retries
            retries.add(retry.spilled)
    accumulate_in_dots(program)
    fuse_loops(program)
    program.attrs |= launch_options(program, c.config, config or {}, capabilities)
    add_barriers(program)
    verify(program)
    return program


def _program(
    c: Construction,
    variant: gpu.Variant,
    config: Mapping[str, int],
    arguments: Sequence[Any] | None,
) -> Op:
    b, kernel = c.b, c.structure.kernel
    _arguments(c, arguments)
    requirements = _requirements(c)
    adapt_to_rows(c, config)
    instances = grid.launch(c, kernel.regions[0].entry.ops[:-1])
    b.span = kernel.span
    message = f"the launch needs {{}} instances, and the limit is {gpu.MOST_INSTANCES}"
    possible = b.compare("ule", instances, gpu.MOST_INSTANCES)
    lengths = [b.held(b.mul(n, instances) if private else n) for _, n, private, _ in c.buffers]
    serves = b.all(c.sizes.conditions)
    # With sizes that it does not serve, the program's count of instances means nothing.
    requirements += _require(
        c, b.apply("ori", possible, b.negate(serves)), [instances], LAUNCH, message
    )
    answers = [serves.value, b.held(instances)]
    everything = list(b.root.block.ops)
    b.end()
    body = b.root.block
    remove_dead_code(body)
    used = {op["view"] for outer in body.ops for op in outer.walk() if op.kind in gpu.ACCESSES}
    kept = [at for at, buffer in enumerate(c.buffers) if buffer[0] in used]
    answer = Op(OPS["scf.yield"], [*answers, *(lengths[at] for at in kept)])
    scalars = [op for op in everything if op.kind.effect == "pure" and not op.regions]
    host = Block(body.args, [*scalars, *requirements, answer])
    remove_dead_code(host)
    regions = [clone_region(Region(host), {}), Region(body)]
    for at in kept:
        body.args += [*c.buffers[at][0].type.shape, c.buffers[at][0]]
    attrs = {name: kernel[name] for name in ("symbol", "dimensions", "parameters")}
    attrs |= {"zeroed": tuple(c.buffers[at][3] for at in kept), "sites": tuple(c.sites)}
    return gpu.PROGRAM.create((), regions, kernel.span, **attrs, **variant._asdict())


def _arguments(c: Construction, arguments: Sequence[Any] | None) -> None:
    b, kernel, wide = c.b, c.structure.kernel, c.structure.wide
    args = kernel.regions[0].entry.args
    for at, (old, given) in enumerate(zip(args, arguments or [None] * len(args), strict=True)):
        type, dimension = element(old), at < len(kernel["dimensions"])
        if is_view(old):
            shape = [n if isinstance(n, int) else c.at(n).value for n in shape_of(old)]
            new = Value(Shaped("view", shape, type), old.name)
            extents = list(map(c.extent, shape_of(old)))
            constant = not c.structure.among(old, c.structure.written)
            c.views[old] = View(new, extents, old in c.structure.dense, constant)
        else:
            new = Value(I32 if dimension and not wide else type, old.name)
            x = b.fragment(new, (), type, b.root)
            x.early = True
            if given is not None and type.family != "float":
                x.hint = wrap(int(given), type.bits)
            if dimension:
                x.facts = Facts(0, (1 << 62 if wide else gpu.NARROW) - 1)
            c.bind(old, x)
        b.root.block.args.append(new)


def _requirements(c: Construction) -> list[Op]:
    """What the host checks. It is built first, so that it rests on no class of sizes."""
    b, kernel, found = c.b, c.structure.kernel, []
    c.settled.update(c.structure.bounds.launch)
    for op in c.structure.bounds.launch:
        if op.kind is kir.CHECK:
            b.span, (condition, *details) = op.span, map(c.at, op.operands)
            found += _require(c, condition, details, op["code"], op["message"])
    for op in kernel.regions[0].entry.ops:
        if op.kind.lanewise in DIVISIONS and c.structure.is_early(op.operands[1]):
            b.span = op.span
            found += _require(c, b.compare("ne", c.at(op.operands[1]), 0), [], *DIVIDED)
            c.settled.add(op)
    for dimension in kernel.regions[0].entry.args[: len(kernel["dimensions"])]:
        b.refine(c.at(dimension), Facts(0, DIMENSION_LIMIT - 1))
    return found


def _require(
    c: Construction, condition: Fragment, details: Sequence[Fragment], code: str, message: str
) -> list[Op]:
    if condition.number:
        return []
    operands = [condition.value, *(c.b.held(x, I64) for x in details)]
    return [Op(gpu.REQUIRE, operands, (), {"site": c.site(code, message)}, (), c.b.span)]

"""The GPU executable program: what each instance of one launch does, in scalars and fragments.

A *fragment* is a `tile` whose extents are powers of two: numbers, or `gpu.parameter`s. Integers are
signless and `i1` to `i64`, never `index`. Beside the ops here, a program has these of Loom's:

- `scalar.constant`, which is always a scalar.
- The lanewise `scalar` ops and `scf.select`. Each operand is a scalar, or a fragment of the
  result's rank whose extents are the result's or 1. No divisor is zero. A `divsi` or `remsi`
  is `natural` if no operand is negative.
- `scf.if`, `scf.for` and `scf.while`, with scalar conditions. A loop's bounds have one type, its
  step is positive, and its counter cannot wrap. What a region yields has exactly the type of what
  takes it. `independent` marks a loop whose trips share no element of a parameter, and
  `brief` a product's loop that has too few trips to repay any setting up.

An access has one of `coordinates` for each axis of its view, `i32` or `i64`. They, its `mask` and
its `fill` broadcast to its shape as lanewise operands do, and the coordinates together have the
whole shape. Nothing is touched where the mask is false, and all else is within the view.

An access with an `origin` is also a *box*, and a provider may use that form alone: fragment axis i
runs along view axis `axes[i]` (ascending) from the scalars `origin`, which are never negative.
Whatever lies beyond the view reads as zero and is not written. If it is `aligned`, the origin on
each of those axes is a multiple of the fragment's extent. Only on the `doubtful` axes of the view
may the origin itself lie beyond it.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.core import Block, Op, Value
from treadle.ir.table import OpKind
from treadle.loom.types import Shaped

NARROW = 1 << 30  # Without `wide`, every dimension and every offset in elements is less than this.
MOST_INSTANCES = (1 << 31) - 1


class Capabilities(NamedTuple):
    """The hardware and the provider, as the program sees them. The defaults are an H100's.

    `dots` names the operand types that `gpu.dot` may have. `flat_views` allows `gpu.flat`, and
    `histograms` allows `gpu.histogram`. With `flushes`, an atomic sum of f32 loses subnormals.
    """

    processors: int = 132
    shared_bytes: int = 227 << 10
    warp: int = 32
    dots: tuple[str, ...] = ("f16", "bf16", "f32", "i8")
    flat_views: bool = True
    histograms: bool = True
    flushes: bool = True


class Variant(NamedTuple):
    """What a program may assume of its arguments. No written view overlaps itself.

    `unit` has, for each parameter, the axis whose stride is one element, if there is one. `dense`
    lists the parameters that are row-major without gaps. `overlaps` has each pair of parameters,
    one of them written, that may share bytes, and whether the two are the very same view. `wide`
    says that offsets need 64 bits: see `NARROW`.
    """

    unit: tuple[int | None, ...]
    overlaps: tuple[tuple[int, int, bool], ...] = ()
    dense: tuple[int, ...] = ()
    wide: bool = False


class Site(NamedTuple):
    """A place that can fail. `message` is a template over the details of a `gpu.require`."""

    code: str
    message: str
    path: str
    line: int
    column: int


class Buffer(NamedTuple):
    """A part of the workspace. One that is `zeroed` must hold zeros when the launch starts."""

    length: Value
    view: Value
    zeroed: bool


PROGRAM = OpKind(
    "gpu.program",
    effect="write",
    doc="One launch. Both regions take each of `dimensions`, then each of `parameters` (as KIR's), "
    "a scalar or a view. Dimensions are `i32`, or `i64` if it is `wide`. Region 0 is scalar code "
    "for the host, and yields whether the program serves these sizes, the number of instances, and "
    "the length of each buffer. Region 1 is an instance. It also takes, for each of `zeroed`, a "
    "buffer's `i64` length and its view, of rank 1 and stride 1. It has the fields of its "
    "`Variant`, its `sites`, and the `warps` and pipeline `stages` that suit its fragments.",
)
REQUIRE = OpKind(
    "gpu.require",
    ["condition", "details..."],
    effect="write",
    doc="On the host: refuses the launch with the error of `site`, unless the condition holds.",
)
PARAMETER = OpKind(
    "gpu.parameter", doc="A compile-time `i32` with a `name` and a `value`, in the outermost block."
)
INSTANCE = OpKind("gpu.instance", doc="This instance's number in the grid of rank 1, as an `i32`.")
INSTANCES = OpKind("gpu.instances", doc="The size of the grid, as an `i32`.")
IOTA = OpKind("gpu.iota", doc="The `i32` fragment 0, 1, 2 ... of rank 1.")
EXPAND = OpKind(
    "gpu.expand",
    ["source"],
    doc="Adds axes of extent 1 to a fragment. Its own become `axes`, which ascend.",
)
BROADCAST = OpKind(
    "gpu.broadcast", ["source"], doc="Repeats a scalar, or a fragment along its axes of extent 1."
)
TRANSPOSE = OpKind("gpu.transpose", ["source"], doc="Result axis i is source axis `axes[i]`.")
REDUCE = OpKind(
    "gpu.reduce",
    ["inputs..."],
    doc="Combines fragments of one shape along `axis`, in any order; rank 1 gives scalars. The "
    "region takes the left scalars, then the right ones, and uses no outer value. `function` "
    "names the lanewise op that it is, if it is just one.",
)
SCAN = OpKind(
    "gpu.scan",
    ["inputs..."],
    doc="Inclusive prefixes along `axis`, from its start; otherwise as `gpu.reduce`, but order is "
    "kept. Its region may also use no outer value.",
)
DOT = OpKind(
    "gpu.dot",
    ["lhs", "rhs", "addend"],
    doc="[m, k] times [k, n] plus [m, n], in full precision: `f32` from floats (`f64` from `f64`), "
    "or `i32` from signed `i8`. Every extent is at least 16, and k at least 32 for single bytes.",
)
HISTOGRAM = OpKind(
    "gpu.histogram",
    ["values"],
    doc="The `i32` counts of an `i32` fragment of rank 1, where `mask` (of its shape) if given. "
    "Those values lie within the result, which has at least 64 bins.",
)
FLAT = OpKind(
    "gpu.flat", ["view"], doc="A dense parameter's elements as a view of rank 1 and stride 1."
)
LOAD = OpKind(
    "gpu.load", ["view"], effect="read", doc="Gives `fill`, or else zero, where `mask` is false."
)
STORE = OpKind(
    "gpu.store",
    ["value", "view"],
    effect="write",
    doc="The value has the access's whole shape. Positions that share an element agree on it.",
)
ATOMIC = OpKind(
    "gpu.atomic",
    ["value", "view"],
    effect="write",
    doc="`wave.atomic` at each position, across the device, with its `kind`, `ordering` and, for "
    "`cmpxchg`, `expected`. The value and `expected` have the whole shape. Positions may collide.",
)
BARRIER = OpKind(
    "gpu.barrier",
    effect="write",
    doc="This instance's earlier accesses, by all of its threads, end before its later ones begin.",
)
REPORT = OpKind(
    "gpu.report",
    ["failed"],
    effect="write",
    doc="If any element of a scalar or fragment is true, sets the status word to `site` + 1. The "
    "word is a hidden `i32` that starts as 0, and only a program with this op has one.",
)
FAILED = OpKind(
    "gpu.failed", effect="read", doc="Whether the status word is set; one answer for all threads."
)

ROWS = [kind for kind in list(globals().values()) if isinstance(kind, OpKind)]
ACCESSES = (LOAD, STORE, ATOMIC)


def host_of(program: Op) -> Block:
    return program.regions[0].entry


def body_of(program: Op) -> Block:
    return program.regions[1].entry


def buffers_of(program: Op) -> list[Buffer]:
    hidden = body_of(program).args[len(host_of(program).args) :]
    return list(map(Buffer, hidden[::2], hidden[1::2], program["zeroed"]))


def view_of(access: Op) -> Value:
    """The parameter or the buffer that an access is to."""
    view: Value = access["view"]
    return view.op["view"] if view.op else view


def constant_views(program: Op) -> dict[Value, int]:
    """The parameters that no write can change, and their positions."""
    changing = {at for *pair, _ in program["overlaps"] for at in pair}
    views = body_of(program).args[len(program["dimensions"]) :]
    inputs = (at for at, parameter in enumerate(program["parameters"]) if parameter.access == "in")
    return {views[at]: at for at in inputs if at not in changing}


def has_status(program: Op) -> bool:
    return any(op.kind in (REPORT, FAILED) for op in program.walk())


def shape_of(value: Value) -> tuple[int, ...]:
    """A fragment's extents as numbers; empty for a scalar."""
    shape = value.type.shape if isinstance(value.type, Shaped) else ()
    return tuple(n if isinstance(n, int) else n.op["value"] for n in shape)

"""The ops of KIR, beside Loom's `scalar`, `index` and `scf` ops, which keep their meaning.

A value is a Loom scalar, an immutable `tensor` of rank 1 or more, or a `view` (a parameter or a
`kir.buffer`). An extent is a number or an `index` value that is never negative; two are equal only
if they are the same number or value. Helpers are inlined and records flattened. Integers are
signless, so unsigned arithmetic shows in the ops. `scalar` and `index` ops take only scalars, and
`scf.for`, `scf.while`, `scf.if` and `scf.select` also carry tensors. Every region has one block,
which ends in `scf.yield` (or `scf.condition`) and may use the values around it.

An access has one of `terms` for each axis of its source, which gives that axis's coordinate at each
position of the tensor that is read or written: a scalar `index`, an `index` tensor of that tensor's
shape, or a `Range`. A coordinate outside its axis is an error, unless `valid` (a scalar, or a
tensor of that shape) is false there.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.core import Value
from treadle.ir.table import OpKind


class Range(NamedTuple):
    """`start` + `step` * the position along `axis` of the tensor that is read or written."""

    start: Value
    step: Value
    axis: int


class Parameter(NamedTuple):
    """A parameter as it was declared. `access` is `in`, `out`, `inout`, or None for a scalar.

    `dtype` is the language's name, such as `u8`. A `shape` has numbers and the names of dimensions.
    `strides` has the element strides that the author demands, with None for any.
    """

    name: str
    dtype: str
    access: str | None = None
    shape: tuple[int | str, ...] = ()
    strides: tuple[int | None, ...] | None = None
    noalias: bool = False


KERNEL = OpKind(
    "kir.kernel",
    effect="write",
    doc="Its block takes an `index` for each of `dimensions`, then each of `parameters`.",
)
IOTA = OpKind("kir.iota", doc="The `index` tensor 0, 1, 2 ... of rank 1.")
BROADCAST = OpKind(
    "kir.broadcast",
    ["source"],
    doc="Source axis i becomes result axis `axes[i]`, or is dropped if that is None and its extent "
    "is 1. Other result axes repeat it. Also transposes, and fills from a scalar.",
)
RESHAPE = OpKind("kir.reshape", ["source"], doc="The same elements in row-major order.")
MAP = OpKind(
    "kir.map",
    ["inputs..."],
    doc="Applies its region of scalar ops, which may use outer scalars, to each position of "
    "tensors of one shape. It has one result for each scalar that the region yields.",
)
REDUCE = OpKind(
    "kir.reduce",
    ["inputs..."],
    doc="Combines tensors of one shape along `axes`, in any order. `identities` are scalars; the "
    "region takes the left scalars, then the right ones. With no axis left the results are "
    "scalars. `arg_max` marks the pairing of values of that family with their positions.",
)
SCAN = OpKind(
    "kir.scan",
    ["inputs..."],
    doc="Prefixes along `axis`, `inclusive` or not, in `reverse` or not; otherwise as "
    "`kir.reduce`, but order is kept: the left scalars are those met first in the scan's "
    "direction.",
)
CONTRACT = OpKind(
    "kir.contract",
    ["lhs", "rhs"],
    doc="Sums products over the `reduce` pairs of axes, in the result's type. The result has lhs's "
    "other axes, then those of rhs that are in no `reduce` or `batch` pair. Integer operands widen "
    "as `signed` says.",
)
HISTOGRAM = OpKind(
    "kir.histogram", ["values"], doc="Counts of an `index` tensor's values, where `valid` if given."
)
REGION_FOLD = OpKind(
    "kir.region_fold",
    ["extent", "identities..."],
    doc="Cuts 0..extent into any non-empty slices. Region 0 takes a slice's start and count, reads "
    "its sources with `kir.load`, and yields a summary. Region 1 combines two, the earlier first.",
)
REGION_SCAN = OpKind(
    "kir.region_scan",
    ["extent", "identities..."],
    doc="As `kir.region_fold`, with `states`. Region 2 takes a summary and a state and yields the "
    "next state. Region 3 takes a start, a count and a state and yields slices of the outputs, "
    "which lie along `axes`. The results are the outputs, then the last state.",
)
PARALLEL = OpKind(
    "kir.parallel", ["count"], doc="Runs its region for each of 0..count, in any order or at once."
)
BUFFER = OpKind("kir.buffer", effect="read", doc="A new view, whose elements are not yet written.")
LOAD = OpKind(
    "kir.load",
    ["source"],
    effect="read",
    doc="A snapshot of a view's or a tensor's elements; `fill`, scalar or tensor, where not "
    "`valid`.",
)
STORE = OpKind(
    "kir.store", ["value", "target"], effect="write", doc="No two positions share an element."
)
SCATTER = OpKind(
    "kir.scatter",
    ["value", "target"],
    effect="write",
    doc="Combines each value into its element, in any order, also across `kir.parallel` "
    "iterations. The region takes the old scalar and the new one.",
)
ATOMIC = OpKind(
    "kir.atomic",
    ["value", "target"],
    effect="write",
    doc="`wave.atomic` at each position, with its `kind`, `ordering` and `expected`.",
)
CHECK = OpKind(
    "kir.check",
    ["condition", "details..."],
    effect="write",
    doc="Fails with `code` and `message`, a template over `index` details, unless the condition "
    "holds.",
)

ROWS = [kind for kind in list(globals().values()) if isinstance(kind, OpKind)]

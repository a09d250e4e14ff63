"""The CPU executable program: tasks, buffers and structured statements over scalar code.

Values are scalars, with `i64` for indices, and views: the parameters and `cpu.buffer`s. A
*statement* has no results and runs its regions over a box of points. Along axis i the box has
`extents[i]` points from `starts[i]`, and `roles[i]` says how they relate:

    parallel   independent, so in any order or at once; in a product, an axis of both operands
    ordered    independent but for updates that must not happen at once
    reduce     combined in any order
    scan       combined in order
    m, n       parallel axes of a product that only its left, or only its right, operand has

Every region but a `combine` takes the whole point, and `finish` then takes the combined values.
`lanes` is the axis that runs across vector lanes; a `rare` statement has none, and a `minor` one
gets short code. Accesses are not checked: where one could stray, an `item.check` stands before it.
"""

from __future__ import annotations

from typing import NamedTuple

from treadle.ir.core import Block, Op
from treadle.ir.table import OpKind


class Capabilities(NamedTuple):
    """The hardware as the program sees it.

    The dots are multiply-adds of two 16-bit integers, of four bytes and of two bf16.
    With no `vector_bits`, a later compiler chooses the vectors, and no form is made for their sake.
    """

    vector_bits: int
    registers: int
    pair_dot: bool = False
    quad_dot: bool = False
    bfloat_dot: bool = False

    def allows(self, microprogram: str) -> bool:
        needs = MICROPROGRAMS[microprogram].needs
        return needs is None or getattr(self, needs)


class Microprogram(NamedTuple):
    """How a product multiplies: the capability that it needs, and the values of k in a word."""

    needs: str | None
    per_word: int


MICROPROGRAMS = {
    "fma": Microprogram(None, 1),
    "pairs": Microprogram("pair_dot", 2),
    "signed_quads": Microprogram("quad_dot", 4),
    "unsigned_quads": Microprogram("quad_dot", 4),
    "bfloat_pairs": Microprogram("bfloat_dot", 2),
}


PROGRAM = OpKind(
    "cpu.program",
    effect="write",
    doc="Takes the dimensions, the parameters and the number of threads. `unit` has each "
    "parameter's axis of stride one, and `overlaps` the pairs that may share bytes.",
)
TASKS = OpKind(
    "cpu.tasks", ["count"], doc="Runs its region for each of 0..count, in any order or at once."
)
BUFFER = OpKind(
    "cpu.buffer",
    effect="read",
    doc="Row-major memory for the rest of its block. Its indices begin at `starts`.",
)
LOAD = OpKind(
    "cpu.load",
    ["view"],
    effect="read",
    doc="The element at `indices`. The bytes `ahead` of it may be fetched too.",
)
STORE = OpKind(
    "cpu.store",
    ["value", "view"],
    effect="write",
    doc="Sets the element at `indices`; past the caches, if it can, while `streaming` is true.",
)
PREFETCH = OpKind("cpu.prefetch", ["view"], effect="write", doc="A hint; `indices` may stray.")
ATOMIC = OpKind("cpu.atomic", ["value", "view"], effect="write", doc="`wave.atomic` at `indices`.")
MAP = OpKind("cpu.map", doc="Runs `finish` at each point.")
REDUCE = OpKind(
    "cpu.reduce",
    doc="Has `identities`, and the regions element, combine and finish. It may take rows "
    "`together`, and go over the axes `reusing` them before the next ones.",
)
SCAN = OpKind("cpu.scan", doc="The same, with `finish` at every point; may be `exclusive`.")
PRODUCT = OpKind(
    "cpu.product",
    doc="Sums the products of regions 0 and 1, then finishes. Its operands must fit the words of "
    "its `microprogram`.",
)
HOLDS = OpKind(
    "cpu.holds", doc="Whether its region, a linear inequality, is true at every corner of the box."
)

STATEMENTS = (MAP, REDUCE, SCAN, PRODUCT)
ACCESSES = (LOAD, STORE, ATOMIC)
INDEPENDENT = ("parallel", "m", "n")


def finish_of(statement: Op) -> Block:
    return statement.regions[-1].entry


def indexed(statement: Op) -> list[Block]:
    """The blocks that take the point."""
    combine = 1 if statement.kind in (REDUCE, SCAN) else None
    return [region.entry for at, region in enumerate(statement.regions) if at != combine]


def kept_axes(statement: Op) -> list[int]:
    """The axes that `finish` runs over."""
    return [axis for axis, role in enumerate(statement["roles"]) if role != "reduce"]

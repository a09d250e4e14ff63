"""What a pass says that it did. Each declaration names ops, and excuses one narrow change.

These need none, since the check proves them: other register numbers; other control codes; NOPs;
unguarded copies of a register, an immediate or a constant, put in or taken out; an operand that
takes the same value from another place; and arithmetic moved within its block.
"""

from __future__ import annotations

from dataclasses import dataclass

from treadle.ir.core import Op
from treadle.sass.isa import Instruction


@dataclass(frozen=True)
class Removed:
    """`op` is gone. It must have had no effect but its results, and those no use that is left."""

    op: Op


@dataclass(frozen=True)
class Modified:
    """`op` has lost these modifiers and gained those, and is otherwise the same."""

    op: Op
    dropped: tuple[str, ...] = ()
    added: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fused:
    """`op`, an FADD or DADD, is now a fused multiply-add of the factors of `product`.

    Both were in one block, and `product` had no guard. If it is gone, declare it `Removed`.
    """

    op: Op
    product: Op


@dataclass(frozen=True)
class MadeUniform:
    """`op` is now its uniform twin, as UIADD3 is IADD3's. No warp may be split there."""

    op: Op


@dataclass(frozen=True)
class Swapped:
    """Two of `op`'s operands, by their place in the original, have changed places.

    They must commute, with LOP3's table, a comparison or SEL's predicate changed to suit.
    """

    op: Op
    first: int
    second: int


@dataclass(frozen=True)
class Replaced:
    """The original is to be read as if `op` had been `instruction`, in the original's registers.

    That the two compute the same is the pass's word. All that follows from it is checked.
    """

    op: Op
    instruction: Instruction


@dataclass(frozen=True)
class Added:
    """`op` is new and has an effect, such as a store. It must disturb no value of the original."""

    op: Op


Declaration = Removed | Modified | Fused | MadeUniform | Swapped | Replaced | Added

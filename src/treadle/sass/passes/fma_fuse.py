"""FMUL t, a, b;  FADD d, ±t, c  ->  FFMA d, ±a, b, c        and the same for doubles

The product is no longer rounded, and cannot overflow on its own. All of these must hold:
- the sum is the product's only use, in the same block, and does not take its absolute value;
- the product has no guard, saturation, scale or FMZ; the sum may have the first two;
- both round to nearest, since a directed mode is asked for by code that counts on each step;
- both flush subnormals, or neither does;
- the factors are still at hand at the sum. If one is not, the FMUL becomes a MOV of it to t.
"""

from __future__ import annotations

from collections.abc import Iterator

from treadle.ir.core import Op
from treadle.sass.analysis.defuse import users
from treadle.sass.check import Fused, Removed, split_regions
from treadle.sass.dialect import FILE_MASKS, Function, rebuild, register, shape_of
from treadle.sass.dialect.flow import defined_by
from treadle.sass.isa import Constant, Instruction, Operand, Register, format_instruction
from treadle.sass.passes.sites import Site, can_encode, remove, restate, text_of

NAME = "fma-fuse"
CAVEAT = "changes rounding: a fused product is not rounded before it is added"

_SUMS = {"FMUL": "FADD", "DMUL": "DADD"}
_UNIFORM = FILE_MASKS["UR"]


def run(function: Function) -> Iterator[Site]:
    pairs = list(_pairs(function))
    has_uniform = any(shape_of(product).used & _UNIFORM for product, _, _ in pairs)
    split = set[Op]().union(*split_regions(function)) if has_uniform else set()
    found: dict[Op, tuple[Op, Instruction | None, Instruction]] = {}
    for product, add, written in pairs:
        # While a warp is split, its other threads can write a uniform register at any time.
        spoilt = written | _UNIFORM * (add in split)
        if add not in found and (way := _way(function, product, add, spoilt)):
            found[add] = product, *way
    for add, (product, copy, fused) in found.items():
        new = " and ".join(format_instruction(each) for each in (copy, fused) if each)
        text = f"{text_of(product)} and {text_of(add)} become {new}"
        yield Site(add, text, [Fused(add, product), Removed(product)])
        restate(function, add, fused)
        if copy:
            restate(function, product, copy)
    if found:
        remove(function, {product for product, copy, _ in found.values() if not copy})
        rebuild(function)


def _pairs(function: Function) -> Iterator[tuple[Op, Op, int]]:
    """Each product and sum that may be fused, with the registers that are written between them."""
    readers = users(function)
    for block in function.blocks:
        places = {op: at for at, op in enumerate(block.ops[:-1])}
        for product, start in places.items():
            if product["instruction"].mnemonic not in _SUMS or not product.results:
                continue
            add = readers.get(product.results[0], [product])[0]
            if add in places and _agree(product["instruction"], add["instruction"]):
                uses = [(readers.get(each), add.operands.count(each)) for each in product.results]
                if all(use == ([add], 1) for use in uses):
                    written = 0
                    for op in block.ops[start + 1 : places[add]]:
                        written |= defined_by(op)
                    yield product, add, written


def _agree(product: Instruction, add: Instruction) -> bool:
    if add.mnemonic != _SUMS[product.mnemonic] or product.guard or product.residue or add.residue:
        return False
    return {*add.modifiers} - {"SAT"} == {*product.modifiers} <= {"FTZ"}


def _way(
    function: Function, product: Op, add: Op, spoilt: int
) -> tuple[Instruction | None, Instruction] | None:
    """What the product becomes, if anything, and what the sum does."""
    made, *factors = product["instruction"].operands
    masks = [_mask(product, place) for place in (1, 2)]
    is_single = len(product.results) == 1
    for copied in (None, 0, 1) if is_single else (None,):
        operands, copy, lost = list(factors), None, spoilt
        if copied is not None:
            if not isinstance(source := factors[copied], Register | Constant):
                continue
            copy = Instruction("MOV", (), (made, source._replace(sign="")))
            operands[copied], lost = made._replace(sign=source.sign), lost | defined_by(product)
        if not any(mask & lost for at, mask in enumerate(masks) if at != copied):
            fused = _fused(add["instruction"], made, *operands)
            if fused and all(can_encode(function, each) for each in (copy, fused) if each):
                return copy, fused
    return None


def _mask(op: Op, place: int) -> int:
    named = (each for each in shape_of(op).accesses if each.operand == place)
    return sum(((1 << each.width) - 1) * register(each.file, each.number).bit for each in named)


def _fused(add: Instruction, made: Register, first: Operand, second: Operand) -> Instruction | None:
    result, *terms = add.operands
    for term, addend in terms, terms[::-1]:
        if term in (made, made._replace(sign="-")) and isinstance(first, Register):
            if term != made:
                first = first._replace(sign=f"-{first.sign}".removeprefix("--"))
            operands = (result, first, second, addend)
            return add._replace(mnemonic=f"{add.mnemonic[0]}FMA", operands=operands)
    return None

"""Linear forms of indices, extents and index tensors. They are exact modulo 2**64."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from treadle.intent.kir import ops as kir
from treadle.ir.core import Op, Value
from treadle.loom.integers import wrap
from treadle.loom.types import Shaped, element_of

_DEEPEST = 100  # A longer chain of ops ends in a value that is taken as it is.


class Affine:
    """`constant` plus each value of `terms` times its coefficient, which is never 0."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[Value, int] | None = None) -> None:
        self.constant = wrap(constant, 64)
        wrapped = ((value, wrap(factor, 64)) for value, factor in (terms or {}).items())
        self.terms = {value: factor for value, factor in wrapped if factor}

    @property
    def number(self) -> int | None:
        """The constant, if that is all there is."""
        return None if self.terms else self.constant

    def __add__(self, other: Affine | int) -> Affine:
        if isinstance(other, int):
            return Affine(self.constant + other, self.terms)
        sums = {value: self.terms.get(value, 0) + factor for value, factor in other.terms.items()}
        return Affine(self.constant + other.constant, self.terms | sums)

    def __sub__(self, other: Affine | int) -> Affine:
        return self + other * -1

    def __mul__(self, scale: int) -> Affine:
        terms = {value: factor * scale for value, factor in self.terms.items()}
        return Affine(self.constant * scale, terms)

    def __neg__(self) -> Affine:
        return self * -1

    def times(self, other: Affine) -> Affine | None:
        """The product, if one of the two is a number."""
        if not other.terms:
            return self * other.constant
        return None if self.terms else other * self.constant

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Affine):
            return NotImplemented
        return self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __repr__(self) -> str:
        terms = [f"{factor}*{value}" for value, factor in self.terms.items()]
        return " + ".join([*terms, str(self.constant)])


class IndexForm(NamedTuple):
    """An element is `start` plus its position along each axis times that axis's step."""

    start: Affine
    steps: tuple[Affine, ...]


_ZERO = Affine()


def affine(value: Value | int) -> Affine:
    """A scalar integer as a form over the values that are not themselves linear in others."""
    if isinstance(value, int):
        return Affine(value)
    form = _Forms({}, 0).of(value)
    assert form is not None  # Only a value that depends on a position can lack a form.
    return form.start


def index_form(value: Value) -> IndexForm | None:
    """The form of a scalar or of a tensor of 64-bit integers, if it has one."""
    if not isinstance(value.type, Shaped):
        return IndexForm(affine(value), ())
    op, rank = value.op, len(value.type.shape)
    if op is None or not _wide(value):
        return None
    if op.kind is kir.IOTA:
        return IndexForm(_ZERO, (Affine(1),))
    if op.kind is kir.BROADCAST and (source := index_form(op["source"])):
        steps = dict(zip(op.get("axes", ()), source.steps, strict=True))
        return IndexForm(source.start, tuple(steps.get(axis, _ZERO) for axis in range(rank)))
    if op.kind is not kir.MAP:
        return None
    body = op.regions[0].entry
    known: dict[Value, IndexForm | None] = {
        arg: index_form(given) for arg, given in zip(body.args, op.operands, strict=True)
    }
    inner = {result for each in body.ops for result in each.results}
    forms = _Forms(known, rank, inner.__contains__)
    return forms.of(body.ops[-1].operands[op.results.index(value)])


def _wide(value: Value) -> bool:
    element = element_of(value.type)
    return element.bits == 64 and element.family != "float"


class _Forms:
    """The forms of scalars. One that is `hidden` in a region cannot stand for itself."""

    def __init__(
        self,
        known: dict[Value, IndexForm | None],
        rank: int,
        hidden: Callable[[Value], bool] = lambda _: False,
    ) -> None:
        self.known = known
        self.level = (_ZERO,) * rank
        self.hidden = hidden

    def of(self, value: Value, depth: int = 0) -> IndexForm | None:
        if value not in self.known:
            form = None if value.op is None or depth > _DEEPEST else self._result(value.op, depth)
            if form is None and not self.hidden(value):
                form = IndexForm(Affine(0, {value: 1}), self.level)
            self.known[value] = form
        return self.known[value]

    def _result(self, op: Op, depth: int) -> IndexForm | None:
        if op.name.endswith(".constant"):
            integer = op.result.type.family != "float"
            return IndexForm(Affine(int(op["value"])), self.level) if integer else None
        function = op.kind.lanewise
        if function not in ("addi", "subi", "muli", "fmai", "negi", "index_cast"):
            return None
        if not all(map(_wide, [*op.operands, op.result])):
            return None
        forms = [self.of(operand, depth + 1) for operand in op.operands]
        rows = [(form.start, *form.steps) for form in forms if form is not None]
        if len(rows) < len(forms):
            return None
        if function in ("muli", "fmai"):
            uniform, other = rows[:2] if rows[0][1:] == self.level else rows[1::-1]
            products = [part for each in other if (part := each.times(uniform[0])) is not None]
            if uniform[1:] != self.level or len(products) < len(other):
                return None
            rows[:2] = [tuple(products)]
        if function in ("subi", "negi"):
            rows[-1] = tuple(-part for part in rows[-1])
        start, *steps = (sum(column, _ZERO) for column in zip(*rows, strict=True))
        return IndexForm(start, tuple(steps))

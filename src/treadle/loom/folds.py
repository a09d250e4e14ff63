"""The local identities that `Builder` applies to each op before it builds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle.ir.core import Value
from treadle.loom.integers import DIVISIONS, Facts, evaluate
from treadle.loom.types import I1, I32, I64, Scalar, Shaped, element_of, length_of, with_element

if TYPE_CHECKING:
    from treadle.loom.build import Builder

_COMMUTATIVE = {"addi", "muli", "andi", "ori", "xori"}
_RIGHT_IDENTITY = {
    **dict.fromkeys(("addi", "subi", "ori", "xori", "shli", "shrsi", "shrui"), 0),
    **dict.fromkeys(("muli", "divsi", "divui"), 1),
    "andi": -1,
}
_UNSIGNED_TWIN = {"divsi": "divui", "floordivsi": "divui", "remsi": "remui", "shrsi": "shrui"}
# Functions that give the same number in any width that holds their operands and result.
_ANY_WIDTH = {*_COMMUTATIVE, "subi", "minsi", "maxsi", "cmpi", "divsi", "remsi"}
_ANY_WIDTH_IF_NATURAL = {"divui", "remui", "minui", "maxui", "shli", "shrui"}


def elements(value: Value) -> tuple[Any, ...] | None:
    """The elements of a constant."""
    op = value.op
    if op is None or not op.name.endswith(".constant"):
        return None
    return op.get("values") or (op["value"],) * length_of(value.type)


def split(value: Value) -> tuple[Value, int]:
    """A scalar integer as something plus a constant."""
    op = value.op
    if op is not None and op.name == "scalar.addi" and (added := elements(op.operands[1])):
        return op.operands[0], added[0]
    return value, 0


def splatted(value: Value) -> Value | None:
    """The scalar that every element of a vector is a copy of."""
    op = value.op
    if op is not None and op.name == "wave.permute" and len(op.operands) == 1:
        return None if isinstance(op.operands[0].type, Shaped) else op.operands[0]
    return None


def trace(inputs: Sequence[Value], indices: Sequence[int]) -> tuple[list[Value], tuple[int, ...]]:
    """A permutation restated over the inputs it needs, seen through earlier permutations.

    It looks through only while that brings in no more vectors, so a staged shuffle network stays.
    """
    if len(inputs) == 1 and not (inputs[0].op and inputs[0].op.name == "wave.permute"):
        return list(inputs), tuple(indices)
    picks = _picks(inputs, indices)
    while True:
        sources = dict.fromkeys(value for value, _ in picks)
        inner = {
            value: _picks(value.op.operands, value.op["indices"])
            for value in sources
            if value.op is not None and value.op.name == "wave.permute"
        }
        if not inner:
            break
        traced = [inner[value][at] if value in inner else (value, at) for value, at in picks]
        vectors = [sum(isinstance(v.type, Shaped) for v in s) for s in (dict(traced), sources)]
        if vectors[0] > vectors[1]:
            break
        picks = traced
    starts, total = {}, 0
    for value in sources:
        starts[value] = total
        total += length_of(value.type)
    return list(sources), tuple(starts[value] + at for value, at in picks)


def _picks(inputs: Sequence[Value], indices: Sequence[int]) -> list[tuple[Value, int]]:
    flat = [(value, at) for value in inputs for at in range(length_of(value.type))]
    return [flat[index] for index in indices]


def simplify(
    b: Builder,
    function: str,
    values: list[Value],
    result: Scalar,
    attrs: Mapping[str, Any],
    facts: Facts | None,
) -> Value | None:
    """A cheaper value equal to `function` of `values`, if there is one. May reorder `values`."""
    type = values[0].type
    source = element_of(type)
    if isinstance(type, Shaped):
        found = _on_vectors(b, function, values, result, attrs, facts)
        if found is not None:
            return found
    if source.family == "float":
        return None
    x = values[0]
    made_by = x.op.kind.lanewise if x.op else None
    if x.op and made_by in ("extsi", "extui"):
        narrow = x.op.operands[0]
        # A change of width after an extension needs only the first operand.
        if function in ("trunci", made_by) or function == "extsi":
            return b.resize(narrow, result, signed=made_by == "extsi")
    if function == "fmai":
        return b.add(b.mul(x, values[1]), values[2])
    if len(values) != 2 or (source.bits == 1 and function not in ("andi", "ori", "xori")):
        return None
    if function in _COMMUTATIVE and b.known(x) is not None:
        values.reverse()
    return _on_pairs(b, function, values[0], values[1], attrs)


def _on_vectors(
    b: Builder,
    function: str,
    values: list[Value],
    result: Scalar,
    attrs: Mapping[str, Any],
    facts: Facts | None,
) -> Value | None:
    type = values[0].type
    source, length = element_of(type), length_of(type)
    tables = [elements(value) for value in values]
    if facts is not None and all(tables):
        rows = zip(*(table or () for table in tables), strict=True)
        found = [evaluate(function, row, source, result, attrs) for row in rows]
        if None not in found:
            return b.constant([item or 0 for item in found], with_element(type, result))
    # f(spread x, spread y) = spread f(x, y), where spreading repeats elements.
    spreads = {
        value.op["indices"] for value in values if value.op and value.op.name == "wave.permute"
    }
    indices = max(spreads, key=max, default=(0,) * length)
    count = max(indices) + 1
    sources = (
        [_unspread(b, value, indices, count) for value in values] if count < length else [None]
    )
    if all(sources):
        return b.permute([b.apply(function, *filter(None, sources), to=result, **attrs)], indices)
    scalars = [splatted(value) for value in values]
    if function == "andi" and source is I1 and any(scalars):
        flag, mask = (scalars[0], values[1]) if scalars[0] else (scalars[1], values[0])
        return b.select(flag or mask, mask, 0)
    if source is not I64:
        return None
    if function == "trunci" and result is I32 and length % 2 == 0:
        return _half_product(b, values[0])
    limit = scalars[-1]
    unsigned = function == "cmpi" and attrs["predicate"] in ("ult", "uge")
    # Widened from 32 bits, a negative number is as far above any small limit as it was before.
    if unsigned and limit and b.facts(values[0]).fits(32) and b.facts(limit).low >= 0:
        short = b.resize(b.apply("minui", limit, 1 << 31), I32)
        return b.compare(attrs["predicate"], b.resize(values[0], I32), b.tile(short, length))
    # 64-bit lanes cost double or more, so use 32 where the ranges allow.
    known = [b.facts(value) for value in values]
    if not all(item.fits(32) for item in (*known, facts or known[0])):
        return None
    natural = min(item.low for item in known) >= 0
    if function in ("shli", "shrui") and known[1].high > 31:
        return None
    if function == "sitofp" or (function == "uitofp" and natural):
        return b.apply("sitofp", b.resize(values[0], I32), to=result)
    if function in _ANY_WIDTH or (function in _ANY_WIDTH_IF_NATURAL and natural):
        narrow = b.apply(function, *(b.resize(value, I32) for value in values), **attrs)
        return narrow if function == "cmpi" else b.resize(narrow, I64)
    return None


def _half_product(b: Builder, value: Value) -> Value | None:
    """The high or low words of 32-bit products, with even and odd lanes multiplied in place."""
    op, high = value.op, 0
    if op is not None and op.kind.lanewise == "shrui" and b.known(op.operands[1]) == 32:
        op, high = op.operands[0].op, 1
    if op is None or op.kind.lanewise != "muli":
        return None
    if not all(b.facts(x).low >= 0 and b.facts(x).high < 1 << 32 for x in op.operands):
        return None
    pairs, length = [b.bitcast(b.resize(x, I32), I64) for x in op.operands], length_of(value.type)
    halves = [
        b.bitcast(b.mul(*(b.apply(function, x, k) for x in pairs)), I32)
        for function, k in (("andi", 0xFFFFFFFF), ("shrui", 32))
    ]
    return b.permute(halves, [at % 2 * length + at // 2 * 2 + high for at in range(length)])


def _unspread(b: Builder, value: Value, indices: Sequence[int], count: int) -> Value | None:
    """The `count` elements that `indices` spread into `value`, if that is how it was made."""
    op = value.op
    if op is not None and (op.name == "vector.constant" or splatted(value)):
        return b.slice(value, 0, count)
    if op is None or op.name != "wave.permute" or op["indices"] != indices or len(op.operands) > 1:
        return None
    return op.operands[0] if length_of(op.operands[0].type) == count else None


def _on_pairs(
    b: Builder, function: str, x: Value, y: Value, attrs: Mapping[str, Any]
) -> Value | None:
    bits = element_of(x.type).bits
    left, right = b.facts(x), b.facts(y)
    k = right.constant
    if x is y and function == "cmpi":
        truth = attrs["predicate"][-2:] in ("eq", "le", "ge")
        return b.constant(truth, with_element(x.type, I1))
    if x is y and function in ("subi", "xori", "andi", "ori"):
        return x if function in ("andi", "ori") else b.constant(0, x.type)
    identity = _RIGHT_IDENTITY.get(function)
    if k is not None and identity is not None and (k - identity) % (1 << bits) == 0:
        return x
    if left.low >= 0 and right.low >= 0:
        if function in _UNSIGNED_TWIN:
            return b.apply(_UNSIGNED_TWIN[function], x, y)
        if function == "remui" and left.high < right.low:
            return x
        if function == "andi" and k is not None and k & (k + 1) == 0 and left.high <= k:
            return x
    if function[:3] in ("min", "max") and (function[3] == "s" or min(left.low, right.low) >= 0):
        for low, high, a, c in ((left, right, x, y), (right, left, y, x)):
            if low.high <= high.low:
                return a if function[:3] == "min" else c
    if function == "maxui" and x.op and x.op.kind.lanewise == "maxui" and x.op.operands[1] is y:
        return x
    if function == "xori" and x.op and x.op.kind.lanewise == "xori" and x.op.operands[1] is y:
        return x.op.operands[0]
    if function in DIVISIONS or isinstance(x.type, Shaped):
        return None
    # Constants move to the outside of sums, where neighbouring addresses show the same base.
    (x0, x1), (y0, y1) = split(x), split(y)
    if function == "subi" and k is not None:
        return b.add(x, -k)
    if function == "subi" and x0 is y0:
        return b.constant(x1 - y1, x.type)
    if function in ("addi", "muli") and k is not None and x1:
        return b.add(x0, x1 + k) if function == "addi" else b.add(b.mul(x0, k), x1 * k)
    if function == "addi" and k is None and (x1 or y1):
        return b.add(b.add(x0, y0), x1 + y1)
    return None

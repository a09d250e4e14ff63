"""How rules are declared, and the checks that many of them share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle.ir.core import Op, Region, Type, Value
from treadle.ir.verifier import Verifier, fault, locate
from treadle.loom.dialects import OPS
from treadle.loom.types import I1, INDEX, OFFSET, SCALARS, Opaque, Scalar, Shaped, element_of
from treadle.support.errors import SourceError
from treadle.support.wording import listed

Check = Callable[[Op, Verifier], None]


class Want:
    """A class of types, and how a message names it."""

    def __init__(self, text: str, test: Callable[[Any], bool]) -> None:
        self.text = text
        self.test = test


def exactly(*types: Type | str) -> Want:
    allowed = tuple(Opaque(type) if isinstance(type, str) else type for type in types)
    return Want(listed(map(str, allowed), "or"), allowed.__contains__)


def scalars(text: str, test: Callable[[Scalar], bool]) -> Want:
    return Want(text, tuple(filter(test, SCALARS.values())).__contains__)


def shaped(form: str, element: Want | None = None) -> Want:
    def test(type: Any) -> bool:
        if not isinstance(type, Shaped) or type.form != form:
            return False
        return element is None or element.test(type.element)

    return Want(f"a {form}" + (f" whose elements are each {element.text}" if element else ""), test)


def either(*wants: Want) -> Want:
    text = listed([want.text for want in wants], "or")
    return Want(text, lambda type: any(want.test(type) for want in wants))


SCALAR = scalars("a scalar", bool)
INTEGER = scalars("an integer", lambda type: type.family == "int")
FLOAT = scalars("a float", lambda type: type.family == "float")
NUMBER = scalars("an integer or a float", lambda type: type.family != "address")
WHOLE = scalars("an integer, index or offset", lambda type: type.family != "float")
STORABLE = scalars(
    "a float or an integer wider than i1", lambda type: type.family != "address" and type is not I1
)
COUNTING = scalars(
    "index or an integer wider than i1",
    lambda type: type is INDEX or (type.family == "int" and type is not I1),
)
BOOLEAN, ADDRESS, POSITION, BYTES = (
    exactly(I1),
    exactly(INDEX, OFFSET),
    exactly(INDEX),
    exactly(OFFSET),
)
HANDLE = exactly("buffer")
VECTOR, VIEW, TENSOR, MASK = (
    shaped("vector"),
    shaped("view"),
    shaped("tensor"),
    shaped("vector", BOOLEAN),
)
ROW = Want("a vector of one dimension", lambda type: VECTOR.test(type) and len(type.shape) == 1)
ENCODING = Want(
    "an encoding", lambda type: isinstance(type, Opaque) and type.text.split("<")[0] == "encoding"
)

CFG = " cfg.br cfg.cond_br"  # Added to `ends`, it lets a region have several blocks.


def declare(
    names: str,
    *checks: Check,
    same: str = "",
    elements: str = "",
    shapes: str = "",
    ends: Sequence[str] = (),
    **wants: Want,
) -> None:
    """Set the rule of each named op.

    `wants` gives the class of a field's values; `result` and `operands` count as fields. Those
    in `same` have one type, those in `elements` one element type, and those in `shapes` one shape.
    `ends` lists each region's terminators, the last entry serving for the rest. Then `checks` run.
    """
    relations = [
        (fields.split(), key, code, what)
        for fields, key, code, what in (
            (same, lambda type: type, "TYPE/001", "type"),
            (elements, element_of, "TYPE/002", "element type"),
            (shapes, shape_of, "SHAPE/002", "shape"),
        )
        if fields
    ]

    def verify(op: Op, verifier: Verifier) -> None:
        for field, want in wants.items():
            for value in values_of(op, field):
                if not want.test(value.type):
                    raise wrong_type(op, value, want.text)
        for fields, key, code, what in relations:
            first = None
            for field in fields:
                for value in values_of(op, field):
                    if first is None:
                        first = value
                    elif value.type is not first.type and key(value.type) != key(first.type):
                        raise differ(op, code, value, what, first)
        if ends:
            for at, region in enumerate(op.regions):
                _check_ends(op, region, ends[min(at, len(ends) - 1)].split())
        for check in checks:
            check(op, verifier)

    for name in names.split():
        OPS[name].verify = verify


def rule(names: str, *before: Check, **constraints: Any) -> Callable[[Check], Check]:
    """`declare`, as a decorator of the last check."""

    def decorate(check: Check) -> Check:
        declare(names, *before, check, **constraints)
        return check

    return decorate


def values_of(op: Op, field: str) -> Sequence[Value]:
    if field == "result":
        return op.results
    if field == "operands":
        return op.operands
    found = op.get(field)
    if found is None:
        return ()
    return (found,) if isinstance(found, Value) else [v for v in found if isinstance(v, Value)]


def shape_of(type: Any) -> tuple[Any, ...]:
    return type.shape if isinstance(type, Shaped) else ()


def static(*sizes: Any) -> bool:
    return Value not in map(type, sizes)


def wrong_type(op: Op, value: Value, wanted: str, code: str | None = None) -> SourceError:
    """An error that points at an operand, or at the type of a result."""
    if value.op is op:
        message = f"the result of {op.name} has type {value.type}, wanted {wanted}"
        return SourceError(code or "TYPE/004", message, locate(op, str(value.type), last=True))
    message = f"{value} has type {value.type}, but {op.name} wants {wanted}"
    return fault(op, code or "TYPE/003", message, str(value))


def differ(op: Op, code: str, value: Value, what: str, other: Value) -> SourceError:
    """An error that says `value` should have the same `what` as `other`."""
    whose = "the result" if other.op is op else other
    return wrong_type(op, value, f"the {what} of {whose}, which is {other.type}", code)


def require(op: Op, value: Value, want: Want) -> None:
    if not want.test(value.type):
        raise wrong_type(op, value, want.text)


def bad(op: Op, field: str, wanted: str, code: str = "STRUCTURE/014") -> SourceError:
    """An error about the value of an attribute."""
    from treadle.loom.text.syntax import LoomPrinter

    value = op.get(field)
    if value is None:
        return fault(op, code, f"{op.name} has no {field}, wanted {wanted}")
    text = LoomPrinter().attribute(value)
    spellings = [f"{field} = {text}", text]
    if isinstance(value, str):
        spellings += [f"{field} = {value}", value]
        text = value or text
    return fault(op, code, f"{op.name} has {field} {text}, wanted {wanted}", *spellings, field)


def within(field: str, least: int, most: int = 2**63) -> Check:
    """A check of the range of an integer attribute, where it is given."""

    def check(op: Op, _: Verifier) -> None:
        if not least <= op.get(field, least) <= most:
            raise bad(op, field, f"at least {least}" if most == 2**63 else f"{least} to {most}")

    return check


def one_of(field: str, words: str) -> Check:
    def check(op: Op, _: Verifier) -> None:
        if op[field] not in words.split():
            raise bad(op, field, listed(words.split(), "or"))

    return check


def power_of_two(field: str) -> Check:
    def check(op: Op, _: Verifier) -> None:
        value = op.get(field, ())
        if any(n <= 0 or n & (n - 1) for n in (value if isinstance(value, tuple) else [value])):
            raise bad(op, field, "a power of two")

    return check


def count(op: Op, found: int, wanted: int, what: str, code: str = "STRUCTURE/013") -> None:
    if found != wanted:
        raise fault(op, code, f"the number of {what} of {op.name} is {found}, wanted {wanted}")


def agree(op: Op, values: Sequence[Value], types: Sequence[Type], whose: str, code: str) -> None:
    """Each value has its type in `types`, which are those of `whose`."""
    for value, type in zip(values, types, strict=True):
        if value.type is not type and value.type != type:
            raise wrong_type(op, value, f"{type}, to match {whose}", code)


def types_for(formals: Sequence[Value], actuals: Sequence[Value]) -> list[Type]:
    """The types of `formals`, once `actuals` stand for them where they name each other."""
    mapping = dict(zip(formals, actuals, strict=True))
    return [formal.type.substitute(mapping) for formal in formals]


def passes_through(op: Op, _: Verifier) -> None:
    count(op, len(op.results), len(op.operands), "results")
    agree(op, op.results, [value.type for value in op.operands], "its operand", "TYPE/001")


def check_literal(op: Op, field: str, type: Scalar) -> None:
    value = op.attrs[field]
    if type.family == "float":
        if not isinstance(value, float):
            hint = f", such as {value}.0" if value.__class__ is int else ""
            raise bad(op, field, f"a float for {type}{hint}", "TYPE/005")
    elif not isinstance(value, int) or (isinstance(value, bool) and type is not I1):
        raise bad(op, field, f"an integer for {type}", "TYPE/005")
    else:
        least, most = range_of(type)
        if not least <= value <= most:
            raise bad(op, field, f"{least} to {most}, the range of {type}")


def literals(*fields: str) -> Check:
    """A check that each field, where it is given, is a literal of the result's element type."""

    def check(op: Op, _: Verifier) -> None:
        for field in fields:
            if field in op.attrs:
                check_literal(op, field, element_of(op.result.type))

    return check


def range_of(type: Scalar) -> tuple[int, int]:
    half = 1 << (type.bits - 1)
    return (0, 1) if type is I1 else (0 if type is OFFSET else -half, half - 1)


def check_kind(op: Op, value: Value) -> None:
    """A combining or atomic kind suits the elements of `value`."""
    family = "float" if op["kind"].endswith("f") else "int"
    if element_of(value.type).family != family:
        wanted = "floats" if family == "float" else "integers"
        raise wrong_type(op, value, f"{wanted} for {op['kind']}")


def check_predicates(op: Op, _: Verifier) -> None:
    for name, arguments in op.get("predicates", ()):
        want = FLOAT if name in ("finite", "not_nan", "not_inf") else WHOLE
        want = INTEGER if name in ("ult", "ule") else want
        values = [argument for argument in arguments if isinstance(argument, Value)]
        if name in ("eq", "ne") and values and FLOAT.test(values[0].type):
            want = exactly(values[0].type)
        for value in values:
            if not want.test(value.type):
                raise wrong_type(op, value, f"{want.text} in {name}")
        least, most = range_of(values[0].type if values and WHOLE.test(values[0].type) else INDEX)
        for at, bound in enumerate(arguments):
            if isinstance(bound, int):
                least = 1 if name == "mul" and at else least
                if not least <= bound <= most:
                    message = f"{name} has {bound}, wanted {least} to {most}"
                    raise fault(op, "STRUCTURE/014", message, str(bound))
                least = bound if name == "range" and at else least


def inside(wanted: str, *names: str) -> Check:
    """A check that some enclosing op is one of `names`."""

    def check(op: Op, verifier: Verifier) -> None:
        if not any(parent.name in names or is_inlined(parent) for parent in verifier.parents):
            raise misplaced(op, verifier.parents[0].name, wanted)

    return check


def is_inlined(op: Op) -> bool:
    """Whether a body takes on the surroundings of its callers, which are not known yet."""
    return op.name == "template.def" or op.get("inline_policy") == "inline"


def misplaced(op: Op, found: str, wanted: str) -> SourceError:
    return fault(op, "STRUCTURE/029", f"{op.name} is in {found}, but belongs in {wanted}")


def _check_ends(op: Op, region: Region, allowed: list[str]) -> None:
    if len(region.blocks) > 1 and "cfg.br" not in allowed:
        message = f"a region of {op.name} has {len(region.blocks)} blocks, wanted one"
        raise fault(op, "STRUCTURE/006", message)
    for block in region.blocks if allowed else ():
        last = next((inner for inner in block.ops if inner.kind.effect == "terminator"), None)
        if last is None:
            message = f"a block of {op.name} has no terminator, wanted {allowed[0]}"
            after = f" after this {block.ops[-1].name}" if block.ops else ""
            raise fault(block.ops[-1] if block.ops else op, "STRUCTURE/005", message + after)
        if last.name not in allowed:
            message = f"a block of {op.name} ends in {last.name}, wanted {allowed[0]}"
            raise fault(last, "STRUCTURE/018", message)

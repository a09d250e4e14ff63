"""What the parser sees to, and so the verifier takes for granted. Stored ops are held to it here.

Each fault is a `ValueError`, since it means that Treadle did not write the file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from treadle.ir import elements
from treadle.ir.core import Block, Op, Value
from treadle.ir.formats import Implied
from treadle.ir.table import OpKind
from treadle.loom.text.directives import ConfigType, GlobalType
from treadle.loom.text.pipelines import Steps
from treadle.loom.text.syntax import KINDS, NOTATION, LoomParser, LoomPrinter
from treadle.loom.types import Encoding, Predicate
from treadle.support.errors import SourceError
from treadle.support.source import Source

_Test = Callable[[Any], bool]


def _one(wanted: type) -> _Test:
    return lambda value: isinstance(value, wanted)


def _list_of(*wanted: Any) -> _Test:
    return lambda value: type(value) is tuple and all(isinstance(item, wanted) for item in value)


# The kinds of attribute that are more than one number, word or string.
_COMPOUND = {
    (elements.KINDS | KINDS)[name]: test
    for name, test in {
        **dict.fromkeys(("dict", "using", "requirements"), _one(dict)),
        **dict.fromkeys(("symbols", "features"), _list_of(str)),
        "label": _one(Block),
        "encoding": _one(Encoding),
        "ints": _list_of(int),
        "indices": _list_of(int, Value),
        "predicates": _list_of(Predicate),
        "encodings": _list_of(Encoding),
    }.items()
}


class _Outline(NamedTuple):
    """What a format says of its ops. `results` is None where only a directive knows."""

    operands: int
    has_list: bool
    results: int | None
    regions: int
    tests: dict[str, _Test]


def require(truth: object) -> None:
    if not truth:
        raise ValueError


def check_op(op: Op) -> None:
    format, outline = NOTATION[op.kind], _outline(op.kind)
    require(format.required <= op.attrs.keys() <= format.fields)
    more = len(op.operands) - outline.operands
    require(more == 0 or (more > 0 and outline.has_list))
    require(outline.results in (None, len(op.results)) and len(op.regions) >= outline.regions)
    for name, value in op.attrs.items():
        require(name not in outline.tests or outline.tests[name](value))
    if op.regions and op.attrs.get("predicates"):
        named = {argument for each in op["predicates"] for argument in each.arguments}
        require(named.isdisjoint(_defined_within(op)))
    if op.name in ("scf.for", "scf.while"):
        require(len(op.regions[0].entry.args) == len(op["inits"]) + (op.name == "scf.for"))
    if op.name in ("scf.if", "scf.switch"):
        require(not any(region.entry.args for region in op.regions))


@cache
def _outline(kind: OpKind) -> _Outline:
    always = NOTATION[kind].elements
    results, tests = None, {}
    for element in always:
        if isinstance(element, Implied):
            results = len(element.types)
        elif isinstance(element, elements.ResultType | ConfigType | GlobalType):
            results = 1
    for element in _flattened(NOTATION[kind]):
        if isinstance(element, elements.Attribute):
            tests[element.name] = _test_of(element.kind)
        elif isinstance(element, elements.Dictionary):
            tests |= {name: _test_of(each) for name, each in element.kinds.items()}
        elif isinstance(element, elements.Flags):
            tests["flags"] = partial(_are_among, element.words)
        elif isinstance(element, elements.Operand) and element.position is None:
            is_list = isinstance(element, elements.OperandList)
            tests[element.name] = _list_of(Value) if is_list else _one(Value)
    operands = sum(isinstance(at, int) for at in kind.positions.values())
    regions = sum(isinstance(element, elements.Body | Steps) for element in always)
    return _Outline(operands, operands < len(kind.positions), results, regions, tests)


def _flattened(group: elements.Group) -> Iterator[elements.Element]:
    for element in group.elements:
        yield from _flattened(element) if isinstance(element, elements.Group) else [element]


def _defined_within(op: Op) -> Iterator[Value]:
    """The values of its regions, but for their own arguments."""
    for inner in op.walk():
        yield from inner.results * (inner is not op)
        for region in inner.regions:
            for block in region.blocks[inner is op :]:
                yield from block.args


def _test_of(kind: elements.Kind) -> _Test:
    def is_spelt(value: Any) -> bool:
        is_plain = isinstance(value, str | bytes | int | float | None)
        return is_plain and _reads_back(kind, 0 if type(value) is int else value)

    return _COMPOUND.get(kind, is_spelt)


def _are_among(words: tuple[str, ...], flags: Any) -> bool:
    return type(flags) is tuple and all(flag in words for flag in flags)


@lru_cache(4096, typed=True)
def _reads_back(kind: elements.Kind, value: Any) -> bool:
    try:
        found = kind.parse(LoomParser(Source("", kind.print(LoomPrinter(), value))))
    except SourceError:
        return False
    return bool(found == value or found != found)

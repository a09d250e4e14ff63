"""What the parser sees to, and so the verifier takes for granted. Stored ops are held to it here.

Each fault is a `ValueError`, since it means that Treadle did not write the file.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

from treadle.ir import elements
from treadle.ir.core import Op
from treadle.ir.formats import Implied
from treadle.ir.table import OpKind
from treadle.loom.text.syntax import NOTATION, LoomParser, LoomPrinter
from treadle.support.errors import SourceError
from treadle.support.source import Source


class _Outline(NamedTuple):
    """What a format says of its ops. `results` is None where only a directive knows."""

    operands: int
    has_list: bool
    results: int | None
    regions: int
    kinds: dict[str, elements.Kind]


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
        if name in outline.kinds and isinstance(value, str | bytes | int | float | None):
            require(_reads_back(outline.kinds[name], 0 if type(value) is int else value))
    if op.name in ("scf.for", "scf.while"):
        require(len(op.regions[0].entry.args) == len(op["inits"]) + (op.name == "scf.for"))


@cache
def _outline(kind: OpKind) -> _Outline:
    always = NOTATION[kind].elements
    results, kinds = None, {}
    for element in always:
        if isinstance(element, Implied):
            results = len(element.types)
        elif isinstance(element, elements.ResultType):
            results = 1
    for element in _flattened(NOTATION[kind]):
        if isinstance(element, elements.Attribute):
            kinds[element.name] = element.kind
        elif isinstance(element, elements.Dictionary):
            kinds |= element.kinds
    operands = sum(isinstance(at, int) for at in kind.positions.values())
    regions = sum(isinstance(element, elements.Body) for element in always)
    return _Outline(operands, operands < len(kind.positions), results, regions, kinds)


def _flattened(group: elements.Group) -> Iterator[elements.Element]:
    for element in group.elements:
        yield from _flattened(element) if isinstance(element, elements.Group) else [element]


@lru_cache(4096, typed=True)
def _reads_back(kind: elements.Kind, value: Any) -> bool:
    try:
        found = kind.parse(LoomParser(Source("", kind.print(LoomPrinter(), value))))
    except SourceError:
        return False
    return bool(found == value or found != found)

"""Whether two files agree about a name. Each error shows both sides."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from treadle.ir.core import Op, Type, Value
from treadle.loom.link.units import Entry
from treadle.loom.references import TARGETS
from treadle.loom.text.syntax import LoomPrinter
from treadle.support.errors import SourceError

# What may stand for each kind of declaration, besides another of the same kind.
_DEFINERS = {
    "func.decl": ("func.def",),
    "kernel.decl": ("kernel.def",),
    "kernel.entry.decl": ("kernel.def",),
    "command.program.decl": ("command.program.def",),
    "config.decl": ("config.def",),
    "config.def": ("config.decl",),
    "global.rodata.decl": ("global.rodata.def",),
    "target.decl": TARGETS,
}


def disagreement(code: str, message: str, first: Entry, *others: Entry) -> SourceError:
    notes = [(f"this is {other}", other.span) for other in others]
    return SourceError(code, message, first.span, notes)


def wrong_kind(first: Entry, second: Entry) -> SourceError:
    message = (
        f"@{first.name} is a {first.op.name} in {first.unit.path}, "
        f"but a {second.op.name} in {second.unit.path}"
    )
    return disagreement("LINK/003", message, first, second)


def check_contract(declared: Entry, actual: Entry) -> None:
    """Raise unless `actual` can stand wherever the declaration is used."""
    mine, theirs = declared.op, actual.op
    if theirs.name not in (mine.name, *_DEFINERS.get(mine.name, ())):
        raise wrong_kind(declared, actual)
    ours, others = _signature(mine), _signature(theirs)
    if mine.name == "kernel.entry.decl":
        others = others[-2:]  # An entry has no workload.
    mapping = dict(zip(chain(*ours), chain(*others), strict=False))
    if [[v.type.substitute(mapping) for v in part] for part in ours] != _types(others):
        found, wanted = _show(ours), _show(others)
    elif mine.get("purity") and not theirs.get("purity") and theirs.name == "func.def":
        found, wanted = "pure", "not pure"
    elif mine.name == "template.decl" and _conditions(mine) != _conditions(theirs):
        found, wanted = _conditions(mine), _conditions(theirs)
    else:
        return
    message = f"@{declared.name} is {found} in {declared.unit.path}, but {wanted} in "
    raise disagreement("LINK/004", message + actual.unit.path, declared, actual)


def _signature(op: Op) -> list[Sequence[Value]]:
    """The lists of arguments, and then the results."""
    if "result_types" not in op.attrs:
        return [op.results]
    lists: list[Sequence[Value]] = [region.entry.args for region in op.regions]
    if (count := op.get("specialization_count")) is not None:
        lists = [lists[0][:count], lists[0][count:]]
    return [*lists, op.get("named_results") or [Value(type) for type in op["result_types"]]]


def _types(signature: list[Sequence[Value]]) -> list[list[Type]]:
    return [[value.type for value in part] for part in signature]


def _show(signature: list[Sequence[Value]]) -> str:
    *arguments, results = (", ".join(map(LoomPrinter().type, part)) for part in _types(signature))
    if not arguments:
        return results
    return " launch".join(f"({part})" for part in arguments) + f" -> ({results})" * bool(results)


def _conditions(op: Op) -> str:
    parts = [f"target(@{op['target']})"] if "target" in op.attrs else []
    parts += map(LoomPrinter().attribute, op.get("requires", ()))
    return f"for {' and '.join(parts) or 'any target'}"

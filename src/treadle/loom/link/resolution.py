"""What each name of each file stands for in a link. The order of files never settles a doubt."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from treadle.ir.core import Op
from treadle.loom.link.contracts import check_contract, disagreement
from treadle.loom.link.units import Entry, Unit
from treadle.loom.references import TARGETS, is_check, is_declaration, is_exported, references
from treadle.loom.text import op_to_text


def is_config(op: Op) -> bool:
    return op.name in ("config.decl", "config.def")


def is_import(op: Op) -> bool:
    return "import_module" in op.attrs


class Resolver:
    """`given` holds the config keys whose values come from the user, and so from no library."""

    def __init__(
        self, inputs: Sequence[Unit], libraries: Sequence[Unit], given: Collection[str] = ()
    ) -> None:
        self.inputs = inputs
        self.given = given
        self.direct: dict[str, Entry] = {}
        self._mentions: dict[str, list[Unit]] = {}
        self._meanings: dict[Entry, Entry] = {}
        self._shared: dict[tuple[object, ...], Entry] = {}  # The first of several that are one.
        self._providers: dict[str, list[Entry]] = {}
        for unit in libraries:
            for name in unit.mentions():
                self._mentions.setdefault(name, []).append(unit)
        for unit in inputs:
            for entry in unit.symbols.values():
                if not is_declaration(entry.op):
                    self._define(entry)

    def _define(self, entry: Entry) -> None:
        first = self.direct.setdefault(entry.name, entry)
        if first != entry and not _same_record(first.op, entry.op):
            message = f"@{entry.name} is defined in both {first.unit.path} and {entry.unit.path}"
            raise disagreement("LINK/001", message, entry, first)

    def meaning(self, entry: Entry) -> Entry:
        """The op that stands for this one: its definition, or the first of its like."""
        found = self._meanings.get(entry)
        if found is None:
            found = self._meanings[entry] = self._resolve(entry)
            if found != entry and (is_declaration(entry.op) or is_config(entry.op)):
                check_contract(entry, found)
        return found

    def _resolve(self, entry: Entry) -> Entry:
        op, name = entry.op, entry.name
        key: tuple[object, ...] = (op.name, name)
        if op.name in TARGETS:
            direct = self.direct.get(name)
            if direct and _same_record(direct.op, op):
                return direct
            key += (*sorted(op.attrs.items()),)
        elif is_import(op):
            key += op["import_module"], op.get("import_symbol")
        elif not (is_declaration(op) or is_config(op)):
            return entry
        elif op.name != "template.decl" and (found := self.definition(name, entry)):
            return found
        return self._shared.setdefault(("config", name) if is_config(op) else key, entry)

    def definition(self, name: str, wanted_by: Entry | None = None) -> Entry | None:
        """The inputs' definition of a name, or else that of the one library which exports it."""
        if name in self.direct:
            return self.direct[name]
        if wanted_by and is_config(wanted_by.op) and name in self.given:
            return None
        offers = [entry for entry in self.in_libraries(name) if is_exported(entry.op)]
        if not all(_same_record(offers[0].op, other.op) for other in offers[1:]):
            paths = " and ".join(offer.unit.path for offer in offers)
            message = f"@{name} is ambiguous: it is exported by {paths}"
            raise disagreement("LINK/002", message, *([wanted_by] if wanted_by else []), *offers)
        if offers and offers[0].op.name in TARGETS:
            return self.meaning(offers[0])
        return next(iter(offers), None)

    def in_libraries(self, name: str) -> list[Entry]:
        """The libraries' definitions of a name, private ones too. Their checks do not count."""
        found = filter(None, (unit.symbols.get(name) for unit in self._mentions.get(name, ())))
        return [entry for entry in found if not (is_declaration(entry.op) or is_check(entry.op))]

    def providers(self, family: str) -> list[Entry]:
        """All of a family's. A copy that an earlier link took from a library counts once."""
        if family not in self._providers:
            found: list[Entry] = []
            for unit in (*self.inputs, *self._mentions.get(family, ())):
                for entry in unit.providers.get(family, ()):
                    if not any(self._is_copy(entry, other, set()) for other in found):
                        found.append(entry)
            self._providers[family] = found
        return self._providers[family]

    def _is_copy(self, first: Entry, second: Entry, assumed: set[tuple[Entry, Entry]]) -> bool:
        """Whether two symbols read alike, as does all that they use."""
        if first == second or (first, second) in assumed:
            return True
        if first.name != second.name or _bare_text(first.op) != _bare_text(second.op):
            return False
        assumed.add((first, second))
        for name, _ in references(first.op):
            mine, theirs = first.unit.symbols.get(name), second.unit.symbols.get(name)
            if not (mine and theirs):
                continue
            if not self._is_copy(self.meaning(mine), self.meaning(theirs), assumed):
                return False
        return True


def _same_record(first: Op, second: Op) -> bool:
    """Files may repeat a target or a config value, if they agree on it."""
    if first.name == second.name == "config.def":
        values = [(op.result.type, repr(op["value"])) for op in (first, second)]
        return values[0] == values[1]
    return first.name in TARGETS and first.name == second.name and first.attrs == second.attrs


def _bare_text(op: Op) -> str:
    attrs = {key: value for key, value in op.attrs.items() if key != "visibility"}
    bare = Op(op.kind, op.operands, (), attrs, op.regions)
    bare.results = op.results
    return op_to_text(bare)

"""Choosing what a link keeps, and making one module of it.

A `Linker` serves once, since the module that it makes takes over its files' ops.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import count
from typing import NamedTuple

from treadle.ir.core import Module, Op
from treadle.ir.lexer import Trivia, suggestion
from treadle.ir.parser import Margins
from treadle.loom.link.contracts import wrong_kind
from treadle.loom.link.resolution import Resolver, is_config, is_import
from treadle.loom.link.units import Entry, Unit
from treadle.loom.references import is_declaration, references, rename
from treadle.support.errors import Error, SourceError

# Declarations that no definition has to answer.
_OPEN = ("template.decl", "config.decl", "kernel.entry.decl")


class Use(NamedTuple):
    """The op `site`, inside the symbol `user`."""

    user: Entry
    site: Op


class Linker:
    """`live` gives each symbol that is kept its first use, or None for a root."""

    def __init__(
        self, inputs: Sequence[Unit], libraries: Sequence[Unit], given: Collection[str] = ()
    ) -> None:
        self.inputs = inputs
        self.libraries = libraries
        self.resolver = Resolver(inputs, libraries, given)
        self.live: dict[Entry, Use | None] = {}
        self._met: dict[Entry, Entry] = {}  # Each op that was named, and what stands for it.
        self._roots: set[Entry] = set()

    def own(self) -> list[Entry]:
        """The inputs' symbols."""
        return [entry for unit in self.inputs for entry in unit.symbols.values()]

    def named(self, name: str) -> Entry:
        """The symbol that a user means: one of the inputs', or one that a library exports."""
        mine = [unit.symbols[name] for unit in self.inputs if name in unit.symbols]
        found = mine[0] if mine else self.resolver.definition(name)
        if found is None:
            hidden = [f"; {entry} is private" for entry in self.resolver.in_libraries(name)]
            near = suggestion(f"@{name}", [f"@{entry.name}" for entry in self.own()])
            raise Error(f"error: nothing is named @{name}{hidden[0] if hidden else near}")
        return found

    def keep(self, roots: Iterable[Entry]) -> None:
        """Keep these symbols, and all that they reach."""
        roots = list(roots)
        self._roots.update(roots)
        pending: list[tuple[Entry, Use | None]] = [(root, None) for root in roots]
        applied = set()
        for named, use in pending:  # It grows as it goes.
            entry = self._met[named] = self.resolver.meaning(named)
            wanted = use is None or use.site.name == "template.apply"
            if wanted and entry.op.name == "template.decl" and entry not in applied:
                applied.add(entry)
                pending += [(provider, use) for provider in self.resolver.providers(entry.name)]
            if entry not in self.live:
                self.live[entry] = use
                symbols = entry.unit.symbols
                for name, site in references(entry.op):
                    if name in symbols:
                        pending.append((symbols[name], Use(entry, site)))

    def unresolved(self) -> list[Entry]:
        """The symbols that are kept and only declared, though they need a definition."""
        return [
            entry
            for entry in self.live
            if is_declaration(entry.op) and entry.op.name not in _OPEN and not is_import(entry.op)
        ]

    def require_definitions(self) -> None:
        for entry in self.unresolved():
            notes = [
                (f"{hidden} is not public", hidden.span)
                for hidden in self.resolver.in_libraries(entry.name)
            ]
            missing = f"@{entry.name}, which no input defines and no library exports"
            if (use := self.live[entry]) is None:
                raise SourceError("LINK/005", f"a root is {missing}", entry.span, notes)
            notes.insert(0, ("it is declared here", use.user.unit.symbols[entry.name].span))
            raise SourceError("LINK/005", f"@{use.user.name} uses {missing}", use.site.span, notes)

    def names(self) -> dict[Entry, str]:
        """What each kept symbol is called in the output. Only a library's may have to give way."""
        fixed: dict[str, Entry] = {}
        rest = []
        for entry in self.live:
            op = entry.op
            is_global = is_config(op) or (is_declaration(op) and not is_import(op))
            if is_global or self.resolver.direct.get(entry.name) == entry:
                if (first := fixed.setdefault(entry.name, entry)) != entry:
                    raise wrong_kind(entry, first)
            else:
                rest.append(entry)
        asked = {found for named, found in self._met.items() if named.unit in self.inputs}
        declared = {found for named, found in self._met.items() if named != found}
        rest.sort(key=lambda e: (e not in asked, e not in self._roots, e not in declared))
        spelled = {entry.name for entry in (*self.live, *self.own())}
        for entry in rest:
            if fixed.setdefault(entry.name, entry) != entry:
                fresh = (f"{entry.name}_{number}" for number in count(1))
                fixed[next(n for n in fresh if n not in fixed and n not in spelled)] = entry
        return {entry: name for name, entry in fixed.items()}

    def module(self) -> Module:
        """The kept symbols, in the order of their files.

        Every declaration of a config key stays, as each may have its own `where`. So the module can
        be run as it is, and `packaging.settle_config` makes it fit to store.
        """
        names = self.names()
        units = {entry.unit for entry in (*self.live, *self._met)}
        renames: dict[Unit, dict[str, str]] = {}
        for named, found in self._met.items():
            if names[found] != named.name:
                renames.setdefault(named.unit, {})[named.name] = names[found]
        self._settle_visibility()
        ops: list[Op] = []
        for unit in (*self.inputs, *(unit for unit in self.libraries if unit in units)):
            kept = [
                entry
                for entry in unit.symbols.values()
                if entry in self.live or (is_config(entry.op) and entry in self._met)
            ]
            for entry in kept:
                if unit in renames:
                    rename(entry.op, renames[unit])
                if names.get(entry, entry.name) != entry.name:
                    if is_import(entry.op):
                        entry.op.attrs.setdefault("import_symbol", entry.name)
                    entry.op.attrs["symbol"] = names[entry]
            if kept and unit is not self.inputs[0]:
                _put_header(unit.module, kept[0].op)
            ops += [entry.op for entry in kept]
        module = Module(ops, self.inputs[0].module.source)
        module.trivia = _margins([unit.module for unit in self.inputs])
        return module

    def _settle_visibility(self) -> None:
        """A library's symbol is private unless it is a root, or an input declares it otherwise."""
        rooted = {self._met[root] for root in self._roots}
        for entry in self.live:
            if entry.unit not in self.inputs and entry not in self._roots:
                entry.op.attrs.pop("visibility", None)
                if entry not in rooted:
                    entry.op.attrs.pop("export_symbol", None)
                    entry.op.attrs.pop("export_attrs", None)
        for named, found in self._met.items():
            if named != found and named.unit in self.inputs:
                for field in ("visibility", "export_symbol"):
                    if field in named.op.attrs:
                        found.op.attrs[field] = named.op[field]


def _put_header(module: Module, op: Op) -> None:
    """A file's opening comments, such as its licence, go above the first op taken from it."""
    if header := module.trivia.before:
        op.trivia = Trivia(False, header.comments + (op.trivia.comments if op.trivia else ()))


def _margins(modules: Sequence[Module]) -> Margins:
    """The first header, every closing comment, and each alias whose name is still free."""
    margins: list[Margins] = [module.trivia for module in modules]
    closing = tuple(line for each in margins if each.after for line in each.after.comments)
    aliases: dict[str, tuple[Trivia | None, str, object]] = {}
    for each in margins:
        for alias in each.aliases:
            aliases.setdefault(alias[1], alias)
    return Margins(margins[0].before, Trivia(False, closing), tuple(aliases.values()))

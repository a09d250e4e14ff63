"""The names that values print under.

A value keeps its own name unless that would change what the text means. Shadowing is tried first,
because authors write it; if a shadowed value is then needed, `ambiguous` is set and the printer
starts the op again with `unique` names.
"""

from __future__ import annotations

from collections.abc import Sequence

from treadle.ir.core import Value


class Names(dict[Value, str]):
    """Maps each value in scope to its text, `%` included."""

    def __init__(self, unique: bool = False) -> None:
        super().__init__()
        self.unique = unique
        self.ambiguous = False
        self._visible: dict[str, Value] = {}
        self._scopes: list[dict[str, Value | None]] = [{}]  # What each name of a scope hides.
        self._hidden: set[Value] = set()
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def __missing__(self, value: Value) -> str:
        """Name a value that is used out of its scope, or before the text defines it."""
        self.ambiguous |= value in self._hidden
        name = f"%{value.name}"
        if value.name is None or name in self._taken:
            name = self._fresh(value)
        self._taken.add(name)
        self._visible[name] = value
        self._scopes[0][name] = None
        self[value] = name
        return name

    def choose(self, values: Sequence[Value], inner: bool = False) -> list[str]:
        """Name values that `bind` will define, in this scope or an `inner` one."""
        clashes = self._taken if self.unique else () if inner else self._scopes[-1]
        chosen: list[str] = []
        for value in values:
            name = self.get(value)
            if name is None:
                name = f"%{value.name}"
                if value.name is None or name in clashes or name in chosen:
                    name = self._fresh(value)
                self._taken.add(name)
                self[value] = name
            chosen.append(name)
        return chosen

    def bind(self, values: Sequence[Value]) -> None:
        scope, visible = self._scopes[-1], self._visible
        for value in values:
            name = self[value]
            hidden = visible.get(name)
            if hidden is not value:
                if hidden is not None:
                    self.ambiguous |= name in scope
                    self._hidden.add(hidden)
                    self.pop(hidden, None)
                scope[name] = hidden
                visible[name] = value

    def open(self) -> None:
        self._scopes.append({})

    def close(self) -> None:
        for name, hidden in self._scopes.pop().items():
            if hidden is None:
                del self._visible[name]
            else:
                self._visible[name] = hidden
                self._hidden.discard(hidden)
                self[hidden] = name

    def _fresh(self, value: Value) -> str:
        stem = "%" if value.name is None else f"%{value.name}_"
        count = self._counts.get(stem, int(value.name is not None))
        while f"{stem}{count}" in self._taken:
            count += 1
        self._counts[stem] = count + 1
        return f"{stem}{count}"

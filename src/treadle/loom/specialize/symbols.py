"""What a module's symbols stand for: definitions, config values and targets."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from treadle.ir.core import Module, Op, Value
from treadle.loom.config import convert
from treadle.loom.specialize.facts import holds, show
from treadle.loom.types import Scalar
from treadle.support.errors import Error, SourceError, Unsupported


class Target(NamedTuple):
    """`chip` is None for a kernel that names no target."""

    chip: str | None
    subgroup_size: int


def is_declaration(op: Op) -> bool:
    return op.name.endswith(".decl")


def _lanes(chip: str) -> int:
    return 64 if chip.startswith("gfx9") else 32


class Symbols:
    """A module's top-level ops by name. A definition hides the declarations of its name.

    `chip` stands in for the target of a kernel that names none.
    """

    def __init__(
        self, module: Module, config: Mapping[str, object], chip: str | None = None
    ) -> None:
        self.chip = chip
        self.path = module.source.path if module.source else "<module>"
        self.config = {key.removeprefix("@"): value for key, value in config.items()}
        self.named: dict[str, list[Op]] = {}
        self.providers: dict[str, list[Op]] = {}
        for op in module.ops:
            if "symbol" in op.attrs:
                self.named.setdefault(op["symbol"], []).append(op)
            if op.name in ("template.def", "template.ukernel"):
                self.providers.setdefault(op["family"], []).append(op)

    def find(self, name: str) -> Op:
        return min(self.named[name], key=is_declaration)

    def root(self, symbol: str, kind: str) -> Op:
        """The `kernel.def` or `func.def` that the user asks for."""
        name = symbol.removeprefix("@")
        if name not in self.named:
            raise Error(f"{self.path}: error: nothing is named @{name}")
        op = self.find(name)
        if is_declaration(op):
            message = f"@{name} is declared, but neither this file nor a library defines it"
            raise SourceError("SYMBOL/010", message, op.span)
        if op.name != kind:
            raise SourceError("SYMBOL/003", f"@{name} is a {op.name}, not a {kind}", op.span)
        return op

    def definition(self, name: str, user: Op, owner: str) -> Op:
        """The definition of a symbol that `user`, which is inside `@owner`, needs."""
        op = self.find(name)
        if op.get("import_module") is not None:
            raise Unsupported(f"the run-time import @{name} cannot be called", user.span)
        if op.name == "template.ukernel":
            raise Unsupported(f"template.ukernel @{name} has no body to run", user.span)
        if is_declaration(op):
            message = f"@{owner} uses @{name}, which is declared but not defined"
            raise SourceError("SYMBOL/010", message, user.span, [("declared here", op.span)])
        return op

    def target(self, user: Op) -> Target:
        """The target of a kernel, function or provider."""
        if user.get("target") is None:
            return Target(self.chip, _lanes(self.chip or ""))
        record = self.definition(user["target"], user, user["symbol"])
        return Target(record["kind"], record.get("subgroup_size") or _lanes(record["kind"]))

    def setting(self, user: Op, owner: str) -> Any:
        """The value of a `config.get`. One that the user gives overrides a `config.def`."""
        name, type = user["config"], user.result.type
        op = self.find(name)
        if name in self.config:
            if not isinstance(type, Scalar):
                raise Unsupported(f"config @{name} of type {type} cannot be overridden", op.span)
            try:
                value = convert(self.config[name], type)
            except ValueError as wanted:
                message = f"config @{name} must be {wanted} ({type}), not {self.config[name]!r}"
                raise SourceError("CONFIG/002", message, op.span) from None
        elif is_declaration(op):
            message = (
                f"@{owner} uses config @{name}, which has no value; give --config={name}=VALUE"
            )
            raise SourceError("CONFIG/003", message, user.span, [("declared here", op.span)])
        else:
            value = op["value"]
        for each in self.named[name]:
            for predicate in each.get("predicates", ()):
                numbers = [value if isinstance(x, Value) else x for x in predicate.arguments]
                if not holds(predicate.name, numbers):
                    message = f"config @{name} is {value}, but must satisfy {show(predicate)}"
                    raise SourceError("CONFIG/004", message, each.span)
        return value

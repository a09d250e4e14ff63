"""Choosing the provider of a template at one `template.apply`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle.ir.core import Op, Value
from treadle.ir.rewrite import substitute
from treadle.loom.specialize.facts import Prover, show
from treadle.loom.specialize.symbols import Symbols, Target, is_declaration
from treadle.loom.types import Predicate, Shaped
from treadle.support.errors import SourceError

# A generic chip stands for those whose names start like one of these.
_FAMILIES = {
    "gfx9-4-generic": ("gfx94", "gfx95"),
    "gfx11-generic": ("gfx110", "gfx115"),
    "gfx12-generic": ("gfx120",),
    "gfx12-5-generic": ("gfx125",),
}


class Site:
    """A place that calls a template with `arguments`, in the kernel or function `root`."""

    def __init__(
        self, op: Op, arguments: Sequence[Value], symbols: Symbols, root: Op, prover: Prover
    ) -> None:
        self.op = op
        self.arguments = arguments
        self.symbols = symbols
        self.root = root
        self.prover = prover

    def choose(self, owner: str) -> Op:
        """The provider of highest priority among those that are proven to apply."""
        family = self.op["family"]
        verdicts = {op: self.objection(op) for op in self.symbols.providers.get(family, ())}
        fitting = [op for op, objection in verdicts.items() if objection is None]
        top = max((op.get("priority", 0) for op in fitting), default=0)
        best = [op for op in fitting if op.get("priority", 0) == top]
        if len(best) == 1:
            return best[0]
        notes = []
        for op, objection in verdicts.items():
            verdict = objection or f"applies, with priority {op.get('priority', 0)}"
            notes.append((f"@{op['symbol']} {verdict}", op.span))
        if best:
            code, problem = "TEMPLATE/002", f"and {len(best)} providers tie at priority {top}"
        elif verdicts:
            code, problem = "TEMPLATE/001", "but none of its providers applies here"
        else:
            code, problem = "TEMPLATE/001", "which has no provider"
        raise SourceError(code, f"@{owner} uses template @{family}, {problem}", self.op.span, notes)

    def objection(self, provider: Op) -> str | None:
        """Why a provider cannot be used here, if it cannot."""
        parameters = provider.regions[0].entry.args
        results = provider["result_types"]
        bound = dict(zip(parameters, self.arguments, strict=False))
        if (
            len(parameters) != len(self.arguments)
            or len(results) != len(self.op.results)
            or not all(self._fits(p.type.substitute(bound), bound[p].type) for p in parameters)
            or not all(map(_same_kind, results, (result.type for result in self.op.results)))
        ):
            return f"takes ({', '.join(str(p.type) for p in parameters)}), a different signature"
        target = self.symbols.target(self.root)
        for op in (self.symbols.find(provider["family"]), provider):
            objection = self._wrong_target(op, target)
            if objection is not None:
                return objection
        for predicate in provider.get("predicates", ()):
            if any(item in provider.get("named_results", ()) for item in predicate.arguments):
                continue  # This one is a promise, not a condition.
            if not self.prover.proves(substitute(predicate, bound)):
                return f"needs {show(predicate)}, which is not proven here"
        return None

    def _fits(self, wanted: Any, given: Any) -> bool:
        if not _same_kind(wanted, given):
            return False
        pairs = zip(wanted.shape, given.shape, strict=True) if isinstance(wanted, Shaped) else ()
        return all(self.prover.proves(Predicate("eq", pair)) for pair in pairs)

    def _wrong_target(self, op: Op, target: Target) -> str | None:
        name = op.get("target")
        if name is not None and name != self.root.get("target"):
            record = self.symbols.find(name)
            if is_declaration(record):
                return f"is for the target @{name}, which is not defined"
            chip = record["kind"]
            if target.chip is None:
                return f"is for {chip}, and @{self.root['symbol']} names no target"
            if chip != target.chip and not target.chip.startswith(_FAMILIES.get(chip, ())):
                return f"is for {chip}, not {target.chip}"
            size = record.get("subgroup_size") or target.subgroup_size
            if size != target.subgroup_size:
                return f"is for subgroups of {size}, not {target.subgroup_size}"
        for requirement in op.get("requires", ()):
            if requirement.family != "target.subgroup.size":
                return f"requires #{requirement.family}, which is not known to hold"
            size = requirement.parameters[0][1]
            if size != target.subgroup_size:
                return f"requires subgroups of {size}, not {target.subgroup_size}"
        return None


def _same_kind(first: Any, second: Any) -> bool:
    """Whether two types are equal but for their layouts and dynamic dimensions."""
    if not (isinstance(first, Shaped) and isinstance(second, Shaped)):
        return bool(first == second)
    return (
        (first.form, first.element) == (second.form, second.element)
        and len(first.shape) == len(second.shape)
        and all(
            a == b or isinstance(a, Value) or isinstance(b, Value)
            for a, b in zip(first.shape, second.shape, strict=True)
        )
    )

"""What the verifiers of KIR and of the GPU program share: scopes, regions and control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from treadle.ir.core import Op, Type, Value
from treadle.loom.types import I1, Shaped
from treadle.support.errors import SourceError

CONVERSIONS = {
    "index_cast", "bitcast", "extf", "fptrunc", "extsi", "extui", "trunci", "sitofp", "uitofp",
    "fptosi", "fptoui",
}  # fmt: skip


def types_of(values: Sequence[Value]) -> list[Any]:
    return [value.type for value in values]


def extents_of(value: Value) -> tuple[Any, ...]:
    return value.type.shape if isinstance(value.type, Shaped) else ()


class Rules(NamedTuple):
    """Errors have `code`, and call the whole thing `name`. Loops count in one of `counters`."""

    code: str
    name: str
    counters: tuple[Type, ...]

    def need(self, op: Op, condition: object, wanted: str) -> None:
        if not condition:
            raise SourceError(self.code, f"invalid {self.name}: {op.name} needs {wanted}", op.span)

    def gives(self, op: Op, types: Sequence[Type]) -> None:
        if types_of(op.results) != list(types):
            self.need(op, False, f"results of {list(types)}")

    def region(
        self, op: Op, at: int, takes: Sequence[Type], yields: Sequence[Type] | None
    ) -> list[Value]:
        """Checks the arguments of a region, and what it yields, which it returns."""
        self.need(op, at < len(op.regions), f"a region {at}")
        block = op.regions[at].entry
        if types_of(block.args) != list(takes):
            self.need(op, False, f"region {at} to take {list(takes)}")
        values = block.ops[-1].operands
        if yields is not None and types_of(values) != list(yields):
            self.need(op, False, f"region {at} to yield {yields}")
        return values

    def visit(
        self, op: Op, defined: set[Value], check: Callable[[Op], None], closed: Sequence[Any] = ()
    ) -> None:
        """Calls `check` on each op after those within. Regions of `closed` kinds see no others."""
        own = [value for region in op.regions for block in region.blocks for value in block.args]
        known = all(value in defined or value in own for value in op.uses())
        self.need(op, known, "values that are defined before it")
        self.need(op, defined.isdisjoint((*op.results, *own)), "to define each value once")
        for at, region in enumerate(op.regions):
            self.need(op, len(region.blocks) == 1 and region.entry.ops, "regions of one block")
            *body, end = region.entry.ops
            wanted = "scf.condition" if (op.name, at) == ("scf.while", 0) else "scf.yield"
            ended = end.name == wanted and all(x.kind.effect != "terminator" for x in body)
            self.need(op, ended, f"one {wanted}, at the end of its region")
            visible, local = set() if op.kind in closed else defined, list(region.entry.args)
            visible.update(local)
            for inner in region.entry.ops:
                self.visit(inner, visible, check, closed)
                local += inner.results
            visible.difference_update(local)
        check(op)
        defined.update(op.results)

    def control(self) -> dict[str, Callable[[Op], None]]:
        """The rules for loops and for the ends of regions."""
        ends = dict.fromkeys(("scf.yield", "scf.condition"), lambda op: self.gives(op, []))
        return {"scf.for": self._for, "scf.while": self._while, **ends}

    def _for(self, op: Op) -> None:
        counter, carried = op.operands[0].type, types_of(op["inits"])
        bounded = counter in self.counters and types_of(op.operands[:3]) == [counter] * 3
        self.need(op, bounded, f"{' or '.join(map(str, self.counters))} bounds")
        self.region(op, 0, [counter, *carried], carried)
        self.gives(op, carried)

    def _while(self, op: Op) -> None:
        self.region(op, 0, types_of(op["inits"]), [I1, *types_of(op.results)])
        self.region(op, 1, types_of(op.results), types_of(op["inits"]))

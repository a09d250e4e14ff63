"""The variables that an ordered loop carries, and the `scf` ops of such loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from treadle.intent.frontend.builder import Builder, Scope
from treadle.intent.frontend.callbacks import arguments
from treadle.intent.frontend.mistakes import SHAPE, TYPE, mistake, place
from treadle.intent.frontend.tensors import broadcast, conform, typed
from treadle.intent.frontend.values import (
    Domain,
    Memory,
    Typed,
    Unset,
    describe,
    each,
    filled,
    is_number,
    leaves,
)
from treadle.ir.core import Region, Value
from treadle.support.errors import SourceError
from treadle.support.source import Span


class Carried:
    """Those of `names`, which a loop sets, that had numbers or tensors `before` it.

    `inits` and `nexts` are their values at the start and after a trip. One whose type changes is
    `lost`, which is a mistake only if it is read.
    """

    def __init__(self, b: Builder, before: dict[str, Any], names: Sequence[str]) -> None:
        self.b = b
        self.outer = b.scope
        self.before = before
        self.names = names
        self.models: dict[str, Any] = {}
        self.lost: dict[str, Unset] = {}
        for name in filter(before.__contains__, names):
            if all(map(is_number, leaves(before[name]))):
                self.models[name] = each(partial(typed, b), before[name])
            elif isinstance(before[name], Unset):
                self.lost[name] = before[name]
            else:
                reason = f"is {describe(before[name])}, but a loop carries only numbers and tensors"
                reason += f"; read it first, as {name}[...]" * isinstance(before[name], Memory)
                self.lost[name] = Unset(reason, b.span)
        self.inits = [x.value for x in leaves(tuple(self.models.values()))]
        self.nexts: list[Value] = []
        self._entered: dict[str, Any] = {}

    def enter(self) -> dict[str, Any]:
        """Gives the current block its arguments. Returns the variables at its start."""
        self._entered = {name: arguments(self.b, model) for name, model in self.models.items()}
        for name, tree in self._entered.items():
            for x in leaves(tree):
                x.value.name = name
        return self.before | self.lost | self._entered

    def finish(self, names: Mapping[str, Any], spans: Mapping[str, Span]) -> None:
        """Takes the variables at the end of a trip, and the places where they were last set."""
        changed = {}
        for name, model in self._entered.items():
            try:
                if isinstance(names[name], Unset):
                    raise SourceError(TYPE, f"'{name}' {names[name].reason}", names[name].span)
                self.nexts += conform(
                    self.b, names[name], model, f"'{name}', which the loop carries,"
                )
            except SourceError as error:
                place(error, spans[name])
                changed[name] = error
                self.nexts += [x.value for x in leaves(self.models[name])]
        if changed:
            ops = [inner for op in self.b.scope.block.ops for inner in op.walk()]
            used = {*self.nexts, *(value for op in ops for value in op.uses())}
            for name, fault in changed.items():
                if any(x.value in used for x in leaves(self._entered[name])):
                    raise fault
                reason = f"is {describe(self.models[name])} before the loop, and not so within it"
                self.lost[name] = Unset(reason, fault.span)

    def add(self, name: str, item: Any) -> None:
        """Also carries out something that only the last trip sets. It starts as zero."""
        if item is None or item is False:
            return
        if isinstance(item, Unset):
            self.lost[name] = item
            return
        b = self.b
        tree = each(partial(typed, b), item)
        with b.inside(self.outer):
            if not all(b.visible(extent) for x in leaves(tree) for extent in x.shape):
                raise mistake(
                    SHAPE, "the shape of a result cannot depend on the loop that it leaves"
                )
            zeros = [broadcast(b, typed(b, 0, x.dtype).value, x.shape) for x in leaves(tree)]
        self.models[name] = arguments(b, tree)
        self.inits += zeros
        self.nexts += [x.value for x in leaves(tree)]

    def bound(self, values: Sequence[Value]) -> dict[str, Any]:
        """The carried variables, with `values` for their leaves."""
        return dict(zip(self.models, filled(tuple(self.models.values()), values), strict=True))

    def inside(self, values: Sequence[Value]) -> dict[str, Any]:
        return self.before | self.bound(values)


def counted_loop(
    b: Builder, over: Domain, body: Scope, carried: Carried, stop: str | None
) -> list[Value]:
    """The carried values after a loop over a domain, which the variable `stop` may end early."""
    if stop is None:
        with b.inside(body):
            region = b.close(carried.nexts)
        bounds = {"lower_bound": over.start, "upper_bound": over.stop, "step": over.step}
        types = [value.type for value in carried.inits]
        return b.emit("scf.for", types, [region], inits=carried.inits, **bounds).results

    def going(values: Sequence[Value]) -> Value:
        stopped: Typed = carried.bound(values[1:])[stop]
        return b.both(b.compare("slt", values[0], over.stop), b.negate(stopped.value))

    with b.inside(body):
        nexts = [b.add(body.block.args[0], over.step), *carried.nexts]
    return open_loop(b, [over.start, *carried.inits], going, body, nexts)[1:]


def open_loop(
    b: Builder,
    inits: Sequence[Value],
    going: Callable[[Sequence[Value]], Value],
    body: Scope,
    nexts: Sequence[Value],
) -> list[Value]:
    """The results of an `scf.while`, whose first region hands on its arguments as they are."""
    with b.inside(body):
        after = b.close(nexts)
    with b.inside() as before:
        values = [b.argument(value.type, value.name) for value in body.block.args]
        b.emit("scf.condition", condition=going(values), forwarded=values)
    types = [value.type for value in inits]
    return b.emit("scf.while", types, [Region(before.block), after], inits=inits).results

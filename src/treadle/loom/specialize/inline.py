"""Copies a region with its calls inlined, its symbols resolved and its integer constants folded.

Only what folding leaves is visited, so a branch that is never taken may name anything. Loads,
assumes and faulty ops such as a division by zero all stay, for the devices to see.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

from treadle.ir.core import Block, Op, Region, Value
from treadle.loom.dialects import OPS
from treadle.loom.integers import Facts, evaluate, wrap
from treadle.loom.specialize.branches import copy_graph
from treadle.loom.specialize.facts import ASSUMES, Prover, holds, is_integer
from treadle.loom.specialize.locations import encode_location
from treadle.loom.specialize.providers import Site
from treadle.loom.specialize.scope import Scope
from treadle.loom.specialize.structure import MAX_DEPTH, structure, too_deep
from treadle.loom.specialize.symbols import Symbols
from treadle.loom.types import I1, Encoding, Predicate, Scalar
from treadle.support.errors import SourceError, Unsupported

MAX_OPS = 100_000
_REFUSED = ("kernel.launch", "kernel.dispatch", "kernel.launch.serial", "kernel.launch.concurrent")


class Inliner:
    """Makes one region of the kernel or function `root`.

    `geometry` has what is known of the workgroup counts and sizes, x first. `known` holds the
    predicates that are true at the op being copied, and `numbers` the value of each constant.
    """

    def __init__(self, symbols: Symbols, root: Op, geometry: Sequence[Facts] = ()) -> None:
        self.symbols = symbols
        self.root = root
        self.geometry = geometry
        self.subgroup_size = symbols.target(root).subgroup_size
        self.numbers: dict[Value, int] = {}
        self.known: tuple[Predicate, ...] = ()
        self._pool: dict[tuple[Scalar, int], Op] = {}
        self._seeds: dict[Value, Facts] = {}
        self._counters: dict[Value, tuple[Value, Value]] = {}
        self._callers: list[Op] = []
        self._size = 0
        self._depth = 0

    def entry(self, region: Region, predicates: Sequence[Predicate] = ()) -> Block:
        """The finished block, which starts with the integer constants that it uses."""
        scope = Scope(self.root, self.numbers)
        block = Block(scope.define(region.entry.args, self.root.span))
        self._promise(scope[tuple(predicates)], self.root, block.ops)
        block.ops.append(self._region(region, scope, block.ops))
        used = {value for top in block.ops for op in top.walk() for value in op.uses()}
        block.ops[:0] = [op for op in self._pool.values() if op.result in used]
        return block

    def prover(self) -> Prover:
        return Prover(self.known, self._seeds, self._counters)

    def copy_ops(self, ops: Sequence[Op], scope: Scope, out: list[Op]) -> None:
        self._size += len(ops) + 1
        if self._size > MAX_OPS:
            message = f"@{self.root['symbol']} inlines to more than the limit of {MAX_OPS:,} ops"
            raise SourceError("LIMIT/002", message, self.root.span)
        for op in ops:
            rule = _RULES.get(op.kind.name)
            if rule is not None:
                rule(self, op, scope, out)
            elif op.regions:
                regions = [self._nested(region, op, scope) for region in op.regions]
                out.append(scope.copy(op, regions))
            elif not (op.kind.lanewise and self._fold(op, scope)):
                out.append(scope.copy(op))

    def _region(
        self, region: Region, scope: Scope, out: list[Op], results: Sequence[Value] | None = None
    ) -> Op:
        """Appends a region whose arguments are bound, all but the terminator, which is returned."""
        *body, last = region.entry.ops
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise too_deep(last.span)
        known = self.known
        if len(region.blocks) > 1 or any(op.name == "kernel.exit" for op in body):
            *body, last = structure(copy_graph(self, region, scope), results).ops
            out += body
            self.known = known
        else:
            self.copy_ops(body, scope, out)
            last = scope.copy(last)
        self._depth -= 1
        return last

    def _nested(self, region: Region, op: Op, scope: Scope, *truths: Predicate) -> Region:
        block = Block(scope.define(region.entry.args, op.span))
        known = self.known
        self.known += truths
        if op.name == "scf.for":
            lower, upper, step = scope[op["lower_bound"], op["upper_bound"], op["step"]]
            counter = block.args[0]
            self._counters[counter] = lower, step
            self.known += Predicate("ge", (counter, lower)), Predicate("lt", (counter, upper))
        block.ops.append(self._region(region, scope, block.ops))
        self.known = known
        return Region(block)

    # Constants

    def _integer(self, value: int, op: Op, result: Value) -> Value:
        type = result.type
        value = wrap(int(value), type.bits)
        constant = self._pool.get((type, value))
        if constant is None:
            kind = OPS["index.constant" if type.family == "address" else "scalar.constant"]
            constant = kind.create([type], (), op.span, value=bool(value) if type is I1 else value)
            constant.result.name = f"c{value}"
            self._pool[type, value] = constant
            self.numbers[constant.result] = value
        return constant.result

    def _become(self, op: Op, scope: Scope, *values: int) -> None:
        for result, value in zip(op.results, values, strict=True):
            scope.values[result] = self._integer(value, op, result)

    def _known(self, values: Iterable[Any], scope: Scope) -> list[int] | None:
        """The numbers that these source values are, if all are constants."""
        found = []
        for value in values:
            number = self.numbers.get(scope.values[value]) if isinstance(value, Value) else value
            if number is None:
                return None
            found.append(number)
        return found

    def _fold(self, op: Op, scope: Scope) -> bool:
        operands = self._known(op.operands, scope)
        if operands is None or not is_integer(op.result):
            return False
        source, function = op.operands[0].type, op.kind.lanewise or ""
        value = evaluate(function, operands, source, op.result.type, op.attrs)
        if value is not None:
            self._become(op, scope, value)
        return value is not None

    def _literal(self, value: Any, op: Op, scope: Scope, out: list[Op]) -> None:
        if is_integer(op.result):
            self._become(op, scope, value)
        elif isinstance(op.result.type, Scalar):
            self._replace(op, scope, out, "scalar.constant", value=value)
        elif isinstance(value, Encoding):
            self._replace(op, scope, out, "encoding.define", spec=value)
        else:
            raise Unsupported(f"{op.name} of type {op.result.type} is not supported", op.span)

    def _replace(self, op: Op, scope: Scope, out: list[Op], name: str, **fields: Any) -> None:
        new = OPS[name].create((), (), op.span, **fields)
        new.results = scope.define(op.results, op.span, new)
        out.append(new)

    def _constant(self, op: Op, scope: Scope, out: list[Op]) -> None:
        self._literal(op["value"], op, scope, out)

    def _config(self, op: Op, scope: Scope, out: list[Op]) -> None:
        self._literal(self.symbols.setting(op, scope.owner["symbol"]), op, scope, out)

    def _global(self, op: Op, scope: Scope, out: list[Op]) -> None:
        data = self.symbols.definition(op["global"], op, scope.owner["symbol"])
        if data.name == "global.rodata.def":
            self._replace(op, scope, out, "wave.data", contents=data["contents"])
        elif data.name == "global.constant" and "initializer" in data.attrs:
            self._literal(data["initializer"], op, scope, out)
        else:
            how = " set at run time" if data.name == "global.constant" else ""
            raise Unsupported(f"{data.name} @{op['global']}{how} is not supported", op.span)

    def _location(self, op: Op, scope: Scope, out: list[Op]) -> None:
        self._replace(op, scope, out, "wave.data", contents=encode_location(op))

    def _pack(self, op: Op, scope: Scope, out: list[Op]) -> None:
        lengths = self._known(op["lengths"], scope)
        if lengths is None:
            out.append(scope.copy(op))
            return
        end, starts = 0, []
        for alignment, length in zip(op["alignments"], lengths, strict=True):
            starts.append(end + -end % alignment)
            end = starts[-1] + length
        self._become(op, scope, end + -end % max(op["alignments"], default=1), *starts)

    def _subgroup_size(self, op: Op, scope: Scope, out: list[Op]) -> None:
        self._become(op, scope, self.subgroup_size)

    def _coordinate(self, op: Op, scope: Scope, out: list[Op]) -> None:
        """Sizes that the host region fixes are constants. Ids stay, with their ranges noted."""
        facts = self._range_of(op)
        if facts is not None and facts.constant is not None and not op.name.endswith(".id"):
            self._become(op, scope, facts.low)
            return
        out.append(scope.copy(op))
        if facts is not None:
            self._seeds[out[-1].result] = facts

    def _range_of(self, op: Op) -> Facts | None:
        if not self.geometry:
            return None
        axis = "xyz".index(op.get("dimension", "x"))
        count, size, lanes = self.geometry[axis], self.geometry[3 + axis], self.subgroup_size
        low, high = (-(-prod(f[end] for f in self.geometry[3:]) // lanes) for end in (0, 1))
        facts = {
            "kernel.workgroup.count": count,
            "kernel.workgroup.size": size,
            "kernel.workgroup.id": Facts(0, count.high - 1),
            "kernel.workitem.id": Facts(0, size.high - 1),
            "kernel.workitem.dispatch.id": Facts(0, count.high * size.high - 1),
            "kernel.subgroup.count": Facts(low, high),
            "kernel.subgroup.id": Facts(0, high - 1),
            "kernel.subgroup.lane.id": Facts(0, lanes - 1),
        }[op.name]
        return facts._replace(high=min(facts.high, Facts.unknown(64).high))

    # Promises

    def _settled(self, predicate: Predicate) -> bool:
        numbers = [self.numbers.get(x) if isinstance(x, Value) else x for x in predicate.arguments]
        return None not in numbers and holds(predicate.name, numbers)

    def _assume(self, op: Op, scope: Scope, out: list[Op]) -> None:
        new = scope.copy(op)
        settled = all(map(self._settled, new["predicates"]))
        if not settled:
            out.append(new)
        for result, operand in zip(op.results, new.operands, strict=True):
            if settled or operand in self.numbers:
                scope.values[result] = operand

    def _promise(self, predicates: Sequence[Predicate], source: Op, out: list[Op]) -> None:
        """An assume for each predicate of a `where` list."""
        for predicate in predicates:
            values = [x for x in dict.fromkeys(predicate.arguments) if isinstance(x, Value)]
            if values and not self._settled(predicate):
                kind = OPS[ASSUMES[values[0].type.family != "address"]]
                types = [value.type for value in values]
                out.append(
                    kind.create(types, (), source.span, values=values, predicates=(predicate,))
                )
                self.known += (predicate,)

    # Choices

    def _splice(self, op: Op, region: Region, scope: Scope, out: list[Op]) -> None:
        scope.bind(op.results, self._region(region, scope, out).operands)

    def _if(self, op: Op, scope: Scope, out: list[Op]) -> None:
        condition = scope.values[op["condition"]]
        truth = self.numbers.get(condition)
        if truth is None:
            regions = [
                self._nested(region, op, scope, Predicate("eq", (condition, 1 - side)))
                for side, region in enumerate(op.regions)
            ]
            out.append(scope.copy(op, regions))
        elif truth or len(op.regions) > 1:
            self._splice(op, op.regions[1 - truth], scope, out)

    def _switch(self, op: Op, scope: Scope, out: list[Op]) -> None:
        selector, keys = scope.values[op["selector"]], op["keys"]
        if selector in self.numbers:
            cases = dict(zip(keys, op.regions, strict=False))
            self._splice(op, cases.get(self.numbers[selector], op.regions[-1]), scope, out)
            return
        truths = [[Predicate("eq", (selector, key))] for key in keys]
        truths.append([Predicate("ne", (selector, key)) for key in keys])
        pairs = zip(op.regions, truths, strict=True)
        out.append(scope.copy(op, [self._nested(r, op, scope, *truth) for r, truth in pairs]))

    def _select(self, op: Op, scope: Scope, out: list[Op]) -> None:
        chosen = self.numbers.get(scope.values[op.operands[0]])
        if chosen is None:
            out.append(scope.copy(op))
        elif op.name == "scf.select":
            scope.values[op.result] = scope[op["true_value" if chosen else "false_value"]]
        else:
            rows = dict(zip(op["keys"], op["rows"], strict=True))
            scope.bind(op.results, scope[rows.get(chosen, op["default"])])

    def _for(self, op: Op, scope: Scope, out: list[Op]) -> None:
        bounds = self._known((op["lower_bound"], op["upper_bound"], op["step"]), scope)
        if bounds is not None and bounds[0] >= bounds[1] >= 0 and bounds[2] > 0:
            scope.bind(op.results, scope[tuple(op["inits"])])
        else:
            out.append(scope.copy(op, [self._nested(op.regions[0], op, scope)]))

    # Calls

    def _call(self, op: Op, scope: Scope, out: list[Op]) -> None:
        arguments = [scope.values[value] for value in op.operands]
        owner = scope.owner["symbol"]
        if op.name == "template.apply":
            site = Site(op, arguments, self.symbols, self.root, self.prover())
            name = site.choose(owner)["symbol"]
        else:
            name = op["callee"]
        callee = self.symbols.definition(name, op, owner)
        if callee in self._callers:
            cycle = [*self._callers[self._callers.index(callee) :], callee]
            path = " -> ".join(f"@{each['symbol']}" for each in cycle)
            raise Unsupported(f"recursion is not supported: {path}", op.span)
        body = callee.regions[0]
        inner = Scope(callee, self.numbers)
        inner.bind(body.entry.args, arguments)
        contracts = [callee]
        if "family" in callee.attrs:
            contracts.append(self.symbols.find(callee["family"]))
        for contract in contracts:
            inner.bind(contract.regions[0].entry.args, arguments)
            self._promise(_conditions(contract, inner, before=True), op, out)
        results = scope.define(op.results, op.span) if len(body.blocks) > 1 else None
        self._callers.append(callee)
        returned = self._region(body, inner, out, results).operands
        self._callers.pop()
        scope.bind(op.results, returned)
        for contract in contracts:
            inner.values.update(zip(contract.get("named_results", ()), returned, strict=False))
            self._promise(_conditions(contract, inner, before=False), contract, out)

    def _refuse(self, op: Op, scope: Scope, out: list[Op]) -> None:
        raise Unsupported(f"{op.name} inside a kernel is not supported", op.span)


def _conditions(function: Op, scope: Scope, before: bool) -> list[Predicate]:
    """The predicates of a `where` that name only arguments, or else those that name a result."""
    results = function.get("named_results", ())
    return [
        scope[predicate]
        for predicate in function.get("predicates", ())
        if before != any(item in results for item in predicate.arguments)
    ]


_COORDINATES = (
    *("workgroup.count", "workgroup.size", "workgroup.id", "workitem.id", "workitem.dispatch.id"),
    *("subgroup.count", "subgroup.id", "subgroup.lane.id"),
)
_RULES: dict[str, Callable[[Inliner, Op, Scope, list[Op]], None]] = {
    **dict.fromkeys(("index.constant", "scalar.constant"), Inliner._constant),
    "config.get": Inliner._config,
    **dict.fromkeys(("global.load", "global.store"), Inliner._global),
    "func.location": Inliner._location,
    "buffer.pack": Inliner._pack,
    **dict.fromkeys(("target.subgroup.size", "kernel.subgroup.size"), Inliner._subgroup_size),
    **{f"kernel.{name}": Inliner._coordinate for name in _COORDINATES},
    **dict.fromkeys(ASSUMES, Inliner._assume),
    "scf.if": Inliner._if,
    "scf.switch": Inliner._switch,
    **dict.fromkeys(("scf.select", "scf.lookup"), Inliner._select),
    "scf.for": Inliner._for,
    **dict.fromkeys(("func.call", "template.call", "template.apply"), Inliner._call),
    **dict.fromkeys(_REFUSED, Inliner._refuse),
}

"""The pieces of Loom's grammar that are too irregular for the format notation."""

from __future__ import annotations

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from treadle.ir.core import Block, Op, Region, Value
from treadle.ir.elements import Element, read_tie, record_ties, tied_types
from treadle.ir.lexer import NAME
from treadle.ir.parser import UNTYPED, Parser
from treadle.ir.printer import Printer
from treadle.loom.dialects import OPS
from treadle.loom.types import INDEX
from treadle.support.wording import counted


class Returns(Element):
    """` -> (type, %name: type, ...)` of a signature. `named_results` has a value for each."""

    fields = frozenset(["result_types", "named_results", "ties"])
    defaults = {"result_types": ()}  # noqa: RUF012 - never changed

    def parse(self, parser: Parser, op: Op) -> None:
        if not parser.accept("->"):
            return
        args = op.regions[-1].entry.args
        parser.foresee()
        entries = parser.sequence("(", lambda: (read_tie(parser, args), parser.argument()), ")")
        parser.siblings = {}
        record_ties(op, [tie for tie, _ in entries])
        op.attrs["result_types"] = tuple(value.type for _, value in entries)
        if any(value.name for _, value in entries):
            op.attrs["named_results"] = tuple(value for _, value in entries)
            parser.signature_only = [f"%{value.name}" for _, value in entries if value.name]

    def print(self, printer: Printer, op: Op) -> str:
        if not op.attrs.get("result_types"):
            return ""
        named = op.attrs.get("named_results", ())
        printer.names.choose([value for value in named if value.name])
        texts = [printer.type(type) for type in op.attrs["result_types"]]
        for at, value in enumerate(named):
            texts[at] = f"{printer.names[value]}: {texts[at]}" if value.name else texts[at]
        return f" -> ({tied_types(printer, op, op.regions[-1].entry.args, texts)})"


class NoReturns(Returns):
    """Marks a signature that cannot have results."""

    def parse(self, parser: Parser, op: Op) -> None:
        pass


class Split(Element):
    """`(...) launch(...)`: one list of arguments, whose first part has `specialization_count`."""

    fields = required = frozenset(["specialization_count"])

    def parse(self, parser: Parser, op: Op) -> None:
        op.regions = [Region(Block())]
        parser.open_signature(op.regions[0])
        first = parser.arguments()
        parser.expect("launch")
        op.regions[0].entry.args = first + parser.arguments()
        op.attrs["specialization_count"] = len(first)

    def print(self, printer: Printer, op: Op) -> str:
        args, count = op.regions[0].entry.args, op["specialization_count"]
        printer.open_signature(op.regions[0])
        return f"{printer.arguments(args[:count])} launch{printer.arguments(args[count:])}"


class Counter(Element):
    """The first argument of a loop's body, which has the type of the lower bound."""

    def parse(self, parser: Parser, op: Op) -> None:
        parser.deferred = [(Value(UNTYPED, parser.value_name()), parser.at - 1)]
        bound = parser.values.get(parser.peek(2)) if parser.peek() == "=" else None
        parser.deferred[0][0].type = bound.type if bound else INDEX

    def print(self, printer: Printer, op: Op) -> str:
        return printer.names.choose(op.regions[0].entry.args, inner=True)[0]


class Carried(Element):
    """`(%name = %init : type, ...)`. Several names may also share one list of types."""

    def __init__(self, _: str) -> None:
        pass

    def parse(self, parser: Parser, op: Op) -> None:
        untyped: list[Value] = []

        def entry() -> None:
            if untyped and parser.peek()[:1] != "%" and parser.peek(-2) not in parser.values:
                return parser.annotation(untyped.pop(0))
            at, name = parser.at, parser.value_name()
            parser.expect("=")
            init = parser.value()
            op.operands.append(init)
            untyped.append(init)
            parser.deferred.append((Value(init.type, name), at))
            return parser.annotation(untyped.pop(0)) if parser.accept(":") else None

        if parser.peek() == "(":
            parser.sequence("(", entry, ")")
            if untyped:
                parser.at -= 1
                raise parser.unexpected(f"a type for {untyped[0]}")

    def print(self, printer: Printer, op: Op) -> str:
        inits = op["inits"]
        if not inits:
            return ""
        names = printer.names.choose(op.regions[0].entry.args, inner=True)[-len(inits) :]
        entries = [
            f"{name} = {printer.names[init]} : {printer.type(init.type)}"
            for name, init in zip(names, inits, strict=True)
        ]
        return f"({', '.join(entries)})"


class Unroll(Element):
    """` unroll` or ` unroll(%factor)`. It also settles the types of the loop's carried values."""

    fields = frozenset(["unroll_factor", "unroll_policy"])

    def parse(self, parser: Parser, op: Op) -> None:
        # Where a result's type names another result, the body sees that one's carried value.
        carried = dict(zip(op.results, (value for value, _ in parser.deferred[1:]), strict=False))
        for result, value in carried.items():
            if any(named in carried for named in result.type.values()):
                value.type = result.type.substitute(carried)
        if parser.peek() == "unroll" and parser.peek(1) == "(":
            parser.at += 2
            op.attrs["unroll_factor"] = parser.value()
            parser.expect(")")
        if parser.accept("unroll"):
            op.attrs["unroll_policy"] = "unroll"

    def print(self, printer: Printer, op: Op) -> str:
        factor = op.attrs.get("unroll_factor")
        text = "" if factor is None else f" unroll({printer.attribute(factor)})"
        return text + " unroll" * ("unroll_policy" in op.attrs)


class Cases(Element):
    """`{ case KEY { ... } ... default { ... } }`."""

    fields = required = frozenset(["keys"])

    def parse(self, parser: Parser, op: Op) -> None:
        parser.expect("{")
        keys = []
        while parser.accept("case"):
            keys.append(parser.integer())
            parser.region(op, OPS["scf.yield"])
        if not parser.accept("default"):
            raise parser.unexpected("'case' or 'default'")
        parser.region(op, OPS["scf.yield"])
        parser.expect("}")
        op.attrs["keys"] = tuple(keys)

    def print(self, printer: Printer, op: Op) -> str:
        outer = printer.indent
        printer.indent += "  "
        heads = [*(f"case {key}" for key in op["keys"]), "default"]
        lines = [
            f"{outer}  {head} {printer.region(region, OPS['scf.yield'])}\n"
            for head, region in zip(heads, op.regions, strict=True)
        ]
        printer.indent = outer
        return f"{{\n{''.join(lines)}{outer}}}"


class Rows(Element):
    """`{KEY = (%value, ...), ...} default(%value, ...)`."""

    fields = required = frozenset(["keys", "rows", "default"])

    def parse(self, parser: Parser, op: Op) -> None:
        def entry() -> tuple[int, tuple[Value, ...]]:
            key = parser.integer()
            parser.expect("=")
            return key, tuple(parser.sequence("(", parser.value, ")"))

        entries = parser.sequence("{", entry, "}")
        parser.expect("default")
        op.attrs["keys"] = tuple(key for key, _ in entries)
        op.attrs["rows"] = tuple(row for _, row in entries)
        op.attrs["default"] = tuple(parser.sequence("(", parser.value, ")"))

    def print(self, printer: Printer, op: Op) -> str:
        rows = ",\n".join(
            f"{printer.indent}  {key} = ({printer.values(row)})"
            for key, row in zip(op["keys"], op["rows"], strict=True)
        )
        table = f"{{\n{rows}\n{printer.indent}}}" if rows else "{}"
        return f"{table} default({printer.values(op['default'])})"


class Passed(Element):
    """`(%value: type, ...)` of a branch."""

    def __init__(self, _: str) -> None:
        pass

    def parse(self, parser: Parser, op: Op) -> None:
        def entry() -> None:
            op.operands.append(parser.value())
            parser.expect(":")
            parser.annotation(op.operands[-1])

        if parser.peek() == "(":
            parser.sequence("(", entry, ")")

    def print(self, printer: Printer, op: Op) -> str:
        return f"({printer.typed(op.operands)})" if op.operands else ""


class Ranges(Element):
    """`[align(N) %length, ...] : type`, which gives the total and then each range's offset."""

    fields = required = frozenset(["alignments"])

    def __init__(self, _: str) -> None:
        pass

    def parse(self, parser: Parser, op: Op) -> None:
        def entry() -> Any:
            parser.expect("align", "(")
            alignment = parser.integer()
            parser.expect(")")
            op.operands.append(parser.value())
            return alignment

        op.attrs["alignments"] = tuple(parser.sequence("[", entry, "]"))
        parser.expect(":")
        parser.set_types(op, [parser.type()] * (len(op.operands) + 1))

    def print(self, printer: Printer, op: Op) -> str:
        entries = [
            f"align({alignment}) {printer.names[length]}"
            for alignment, length in zip(op["alignments"], op.operands, strict=True)
        ]
        return f"[{', '.join(entries)}] : {printer.type(op.result.type)}"


class ConfigType(Element):
    """`type` or `%name: type`. The name is for the predicates."""

    def parse(self, parser: Parser, op: Op) -> None:
        parser.set_types(op, ())
        parser.open_signature(Region())
        op.results = [parser.argument()]
        op.result.op = op

    def print(self, printer: Printer, op: Op) -> str:
        if op.result.name is None and not op.attrs.get("predicates"):
            return printer.type(op.result.type)
        printer.names.choose(op.results)
        return printer.typed(op.results)


class GlobalType(Element):
    """A global's type. The dimensions that it names are the arguments of a region with no ops."""

    def parse(self, parser: Parser, op: Op) -> None:
        parser.set_types(op, ())
        names = dict.fromkeys(re.findall(f"%{NAME}", parser.peek()))
        region = Region(Block([Value(INDEX, name[1:]) for name in names]))
        parser.open_signature(region)
        for name, value in zip(names, region.entry.args, strict=True):
            parser.define(value, parser.at, name)
        op.regions = [region] if names else ()
        op.results = [Value(parser.type(), None, op)]

    def print(self, printer: Printer, op: Op) -> str:
        return printer.type(op.result.type)


class LoadedType(Element):
    """The type of a loaded global. Further results are the dimensions that it names."""

    def parse(self, parser: Parser, op: Op) -> None:
        parser.siblings = {f"%{result.name}": result for result in op.results[1:]}
        type = parser.type()
        parser.siblings = {}
        parser.set_types(op, [type] + [INDEX] * len({v for v in type.values() if v.op is op}))

    def print(self, printer: Printer, op: Op) -> str:
        return printer.type(op.result.type)


class Outcomes(Element):
    """`[actual(...), expected(...)]` or `()`: the arguments of a comparison's region."""

    def parse(self, parser: Parser, op: Op) -> None:
        if parser.accept("("):
            parser.expect(")")
            return
        op.regions = [Region(Block())]
        parser.open_signature(op.regions[0])
        parser.expect("[", "actual")
        actual = parser.arguments()
        parser.expect(",", "expected")
        at = parser.at
        expected = parser.arguments()
        if len(actual) != len(expected):
            message = (
                f"found {counted(len(expected), 'expected value')} for {len(actual)} actual ones"
            )
            raise parser.error("STRUCTURE/013", message, at)
        parser.expect("]")
        op.regions[0].entry.args = actual + expected

    def print(self, printer: Printer, op: Op) -> str:
        args = op.regions[0].entry.args
        if not args:
            return "()"
        printer.open_signature(op.regions[0])
        half = len(args) // 2
        return f"[actual{printer.arguments(args[:half])}, expected{printer.arguments(args[half:])}]"


class Discarded(Element):
    """`(type, ...)`: what a callee returns, where the op itself gives nothing."""

    fields = required = frozenset(["result_types"])

    def parse(self, parser: Parser, op: Op) -> None:
        op.attrs["result_types"] = tuple(parser.sequence("(", parser.type, ")"))

    def print(self, printer: Printer, op: Op) -> str:
        return f"({', '.join(map(printer.type, op['result_types']))})"


def _from_pipelines(name: str) -> Callable[..., Element]:
    def make(*arguments: str) -> Element:
        element: Element = getattr(import_module(f"{__package__}.pipelines"), name)(*arguments)
        return element

    return make


DIRECTIVES: dict[str, Callable[..., Element]] = {
    "returns": Returns,
    "no_returns": NoReturns,
    "split_arguments": Split,
    "counter": Counter,
    "carried": Carried,
    "unroll": Unroll,
    "cases": Cases,
    "rows": Rows,
    "passed": Passed,
    "ranges": Ranges,
    "config_type": ConfigType,
    "global_type": GlobalType,
    "loaded_type": LoadedType,
    "outcomes": Outcomes,
    "discarded": Discarded,
    "steps": _from_pipelines("Steps"),
    "settings": _from_pipelines("Settings"),
}

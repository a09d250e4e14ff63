"""The short form of pass pipelines, `pipeline { cse  for func { dce } }`, which is canonical."""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.ir.elements import Element
from treadle.ir.parser import Parser
from treadle.ir.printer import Printer
from treadle.loom.dialects import OPS

_KEYWORDS = ("for", "where", "repeat", "if", "call", "fail", "halt", "loc")
_COUNTS = ("count", "max_iterations")


class Steps(Element):
    """The body of a pipeline, in the short form or as ops."""

    def parse(self, parser: Parser, op: Op) -> None:
        if parser.accept("pipeline"):
            _read_body(parser, op)
        else:
            parser.region(op, OPS["pass.yield"])

    def print(self, printer: Printer, op: Op) -> str:
        if all(map(_has_short_form, list(op.walk())[1:])):
            return f"pipeline {_body_text(printer, op)}"
        return printer.region(op.regions[0], OPS["pass.yield"])


class Settings(Element):
    """A dictionary that may stand before a region: the given fields, or else free `attrs`."""

    def __init__(self, *declared: str) -> None:
        self.declared = declared
        self.fields = frozenset(declared or ["attrs"])

    def parse(self, parser: Parser, op: Op) -> None:
        if parser.peek() == "{" and (
            parser.peek(2) == "=" or (parser.peek(1), parser.peek(2)) == ("}", "{")
        ):
            _read_settings(parser, op, "{}")

    def print(self, printer: Printer, op: Op) -> str:
        return _settings_text(printer, op, " {%s}")


def _has_short_form(op: Op) -> bool:
    return (
        op.name.startswith("pass.")
        and op.name != "pass.pipeline"
        and op.get("key") not in _KEYWORDS
        and all(len(r.blocks) == 1 and r.entry.label is None for r in op.regions)
    )


def _read_body(parser: Parser, op: Op) -> None:
    block = parser.open_region(op).entry
    while parser.peek() != "}":
        block.ops.append(_read_step(parser))
    parser.end_block(block, None, OPS["pass.yield"])
    parser.close_region()


def _read_step(parser: Parser) -> Op:
    first, trivia = parser.at, parser.trivia()
    word = parser.word("a pass, or '}'")
    match word:
        case "for":
            op = OPS["pass.for"].create(anchor=parser.choice(("module", "func")))
        case "where":
            op = OPS["pass.where"].create(predicate=parser.word("a predicate"))
        case "repeat":
            op = OPS["pass.repeat"].create(mode=parser.choice(("fixed", "until_converged")))
        case "if":
            parser.expect("changed")
            op = OPS["pass.if_changed"].create()
        case "call":
            op = OPS["pass.call"].create(callee=parser.symbol())
        case "fail" | "halt":
            op = OPS[f"pass.{word}"].create(message=parser.string())
        case _:
            op = OPS["pass.run"].create(key=word)
    op.trivia = trivia
    if parser.peek() == "(" and op.name in ("pass.where", "pass.repeat", "pass.run"):
        _read_settings(parser, op, "()")
    if word in ("for", "where", "repeat", "if"):
        _read_body(parser, op)
    parser.finish(op, first)
    return op


def _read_settings(parser: Parser, op: Op, brackets: str) -> None:
    def count(key: str) -> object:
        if key not in _COUNTS:
            parser.at -= 2
            parser.choice(_COUNTS)
        return parser.integer()

    if op.name == "pass.repeat":
        op.attrs.update(parser.dictionary(count, brackets))
    else:
        op.attrs["attrs"] = parser.dictionary(None, brackets)


def _settings_text(printer: Printer, op: Op, template: str) -> str:
    settings = op.get("attrs") or {key: op[key] for key in _COUNTS if key in op.attrs}
    return template % printer.entries(sorted(settings.items())) if settings else ""


def _body_text(printer: Printer, op: Op) -> str:
    return printer.region(op.regions[0], OPS["pass.yield"], lambda step: _step_text(printer, step))


def _step_text(printer: Printer, op: Op) -> str:
    word = op.name.removeprefix("pass.")
    match word:
        case "run":
            text = op["key"]
        case "call":
            text = f"call @{op['callee']}"
        case "fail" | "halt":
            text = f"{word} {printer.attribute(op['message'])}"
        case "if_changed":
            text = "if changed"
        case _:
            text = f"{word} {op.get('anchor') or op.get('predicate') or op.get('mode')}"
    body = f" {_body_text(printer, op)}" if op.regions else ""
    return f"{text}{_settings_text(printer, op, '(%s)')}{body}"

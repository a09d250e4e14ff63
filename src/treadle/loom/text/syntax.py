"""What Loom adds to the generic parser and printer: types, encodings and predicates."""

from __future__ import annotations

import re
from typing import Any

from treadle.ir.core import Type, Value
from treadle.ir.elements import Kind
from treadle.ir.formats import Notation
from treadle.ir.lexer import NAME, is_word, suggestion, token_pattern
from treadle.ir.literals import Word
from treadle.ir.parser import Parser
from treadle.ir.printer import Printer
from treadle.loom.dialects import OPS, REFUSED
from treadle.loom.text.directives import DIRECTIVES
from treadle.loom.types import BUFFER, SCALARS, Encoding, Opaque, Predicate, Shaped
from treadle.support.errors import SourceError, Unsupported
from treadle.support.source import Source, Span
from treadle.support.wording import counted

RANK_LIMIT = 15

# A shaped type is one token up to its element, since `x` parts dimensions only there.
_FORMS = ("vector", "view", "tensor", "tile")
_SHAPE = (
    rf"(?:{'|'.join(_FORMS)})\s*+<(?:\s*+(?:[0-9]++|\[\s*+%{NAME}\s*+\])\s*+x)*+(?:\s*+\w++>?)?"
)
_DIMENSION = re.compile(r"([0-9]+)\s*x|\[\s*(%[^\s\]]*)\s*\]\s*x|(\w+)")

_PLAIN: dict[str, Type] = {**SCALARS, "buffer": BUFFER}
_ROLES = ("layout", "schema", "storage", "transform")
_DENSE = Encoding("encoding.layout.dense")
ARITIES = {
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge", "ult", "ule", "mul", "min", "max"), 2),
    **dict.fromkeys(("pow2", "finite", "not_nan", "not_inf"), 1),
    "range": 3,
}
_FORMATS = (
    "i1 i2 i3 i4 i5 i6 i8 i16 i32 u1 u2 u3 u4 u5 u6 u8 u16 u32 f16 bf16 tf32 f32 f64 bf6 bf8 e8m0 "
    "f4e2m1 f6e2m3 f6e3m2 f8e4m3 f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz"
)
# The role of each family of encodings.
FAMILIES = {
    "encoding.layout.dense": "layout",
    "encoding.layout.strided": "layout",
    "encoding.storage": "storage",
    "transform.hadamard": "transform",
    **{f"encoding.{name}": "schema" for name in ("operand", *_FORMATS.split())},
    **{f"ggml.{name}": "schema" for name in ("q4_0", "q4_k", "q5_k", "q6_k", "q8_0", "q8_1_x4")},
}
# Families that describe something other than data, and the parameter that each writes unnamed.
RECORDS = {
    "target.subgroup.size": "size",
    "func.location.file": "source",
    "func.location.unknown": "",
    "func.location.field": "kind",
    "func.location.fused": "children",
    "func.location.opaque": "source",
    "func.location.tagged": "tag",
}
_MATCHED = ("element_format", "payload_packing", "affine")


def _using(parser: LoomParser) -> dict[str, Value]:
    def item(_: str) -> Value:
        value = parser.value()
        parser.expect(":")
        parser.annotation(value)
        return value

    return parser.dictionary(item)


def _using_text(printer: LoomPrinter, using: dict[str, Value]) -> str:
    entries = [
        f"{key} = {printer.names[value]} : {printer.type(value.type)}"
        for key, value in sorted(using.items())
    ]
    return f"{{{', '.join(entries)}}}"


def _requirements(parser: LoomParser) -> dict[str, str]:
    def item(key: str) -> Any:
        parser.at -= 2
        parser.choice(_MATCHED)
        parser.at += 1
        return parser.word()

    return parser.dictionary(item, "<>")


def _features(parser: LoomParser) -> tuple[str, ...]:
    words = ("sramecc", "-sramecc", "xnack", "-xnack")
    found = parser.sequence("[", lambda: parser.choice(words), "]")
    return tuple(word for word in words if word in found)


KINDS = {
    "predicates": Kind(lambda parser: tuple(parser.sequence("[", parser.predicate, "]"))),
    "encoding": Kind(lambda parser: parser.tagged()),
    "encodings": Kind(lambda parser: tuple(parser.sequence("[", parser.tagged, "]"))),
    "using": Kind(_using, _using_text, "{".__eq__),
    "requirements": Kind(
        _requirements,
        lambda _, found: f"<{', '.join(f'{k} = {found[k]}' for k in _MATCHED if k in found)}>",
    ),
    "features": Kind(_features, lambda _, words: f"[{', '.join(words)}]"),
}
NOTATION = Notation(OPS, _PLAIN, KINDS, DIRECTIVES)


class LoomParser(Parser):
    table = OPS
    notation = NOTATION
    pattern = token_pattern(_SHAPE)
    families = (*FAMILIES, *RECORDS)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._static = dict(_PLAIN)  # Types that are one token and name no value.
        self._dynamic: dict[str, tuple[Shaped, list[tuple[str, Value]]]] = {}

    def unknown_op(self, name: str) -> SourceError:
        dialect, _, rest = name.partition(".")
        if rest in REFUSED.get(dialect, "").split():
            message = f"{name} is not supported: Treadle has no {dialect} dialect"
            return Unsupported(message, self.span(self.at))
        if name == "scalar.select":
            return self.error("PARSE/006", f"unknown op '{name}'; did you mean 'scf.select'?")
        return super().unknown_op(name)

    def type(self) -> Type:
        token = self.tokens[self.at]
        type = self._static.get(token)
        if type is not None:
            self.at += 1
            return type
        if token in self._dynamic and not self.siblings:
            type, named = self._dynamic[token]
            if all(self.values.get(name) is value for name, value in named):
                self.at += 1
                return type
        if "<" in token and token.startswith(_FORMS):
            return self._shaped(token)
        return self._opaque()

    def _shaped(self, token: str) -> Shaped:
        at, opening = self.at, token.index("<")
        form = token[:opening].rstrip()
        start = self.ends[at] - len(token)
        shape: list[int | Value] = []
        element = None
        self.at += 1
        for match in _DIMENSION.finditer(token, opening):
            size, name, word = match.groups()
            span = Span(self.source, *(start + end for end in match.span(match.lastindex or 0)))
            if name:
                shape.append(self._in_type(name, span))
            elif size:
                if len(size) > 19 or int(size) >= 2**63:
                    raise SourceError("PARSE/015", "this dimension does not fit 64 bits", span)
                shape.append(int(size))
            elif (element := SCALARS.get(word)) is None:
                message = f"unknown element type '{word}'{suggestion(word, SCALARS)}"
                raise SourceError("PARSE/007", message, span)
        if element is None:
            raise self.unexpected("a dimension such as 4x or [%n]x, or an element type")
        if form == "vector" and not shape:
            raise self.error("PARSE/003", "a vector needs at least one dimension", at)
        if len(shape) > RANK_LIMIT:
            message = f"found {len(shape)} dimensions; the limit is {RANK_LIMIT}"
            raise self.error("LIMIT/002", message, at)
        type = Shaped(form, shape, element)
        if token[-1] != ">":
            self._qualify(type)
        elif values := type.values():
            self._dynamic[token] = type, [(f"%{value.name}", value) for value in values]
        else:
            self._static[token] = type
        return type

    def _qualify(self, type: Shaped) -> None:
        """Read the layout and alignment that may follow an element type, and the `>`."""
        if type.form != "vector" and self.peek() == "," and self.peek(1) != "align":
            self.at += 1
            if self.peek()[:1] == "%":
                type.layout = self._in_type(self.peek(), self.span(self.at))
                self.at += 1
            elif (layout := self.tagged()) != _DENSE:
                type.layout = layout
        if type.form == "view" and self.accept(","):
            self.expect("align", "(")
            align = self.integer()
            if not 0 < align <= type.element.bytes or align & (align - 1):
                self.at -= 1
                raise self.unexpected(
                    f"a power of two up to the element size, {type.element.bytes}"
                )
            type.align = None if align == type.element.bytes else align
            self.expect(")")
        self.expect(">")

    def _in_type(self, name: str, span: Span) -> Value:
        value = self.siblings.get(name) or self.values.get(name)
        if value is None:
            raise self.undefined(name, span)
        return value

    def _opaque(self) -> Type:
        name = self.peek()
        if name in ("reg", "pool", "group"):
            raise Unsupported(f"the type {name} is not supported", self.span(self.at))
        if name in _FORMS:
            self.at += 1
            raise self.unexpected("'<'")
        if is_word(name) and "." not in name and name != "encoding":
            known = [*_PLAIN, *_FORMS, "encoding"]
            raise self.error("PARSE/007", f"unknown type '{name}'{suggestion(name, known)}")
        self.word("a type")
        if self.peek() != "<":
            return Opaque(name)
        self.descend()
        inner = (lambda: self.choice(_ROLES)) if name == "encoding" else lambda: str(self.type())
        parameters = self.sequence("<", inner, ">")
        self.depth -= 1
        return Opaque(f"{name}<{', '.join(parameters)}>")

    def tagged(self) -> Encoding:
        family = self.named("#", "an encoding such as #encoding.layout.dense")
        if family in self.aliases:
            aliased: Encoding = self.aliases[family][2]
            return aliased
        if family not in self.families:
            near = suggestion(f"#{family}", [f"#{n}" for n in (*self.families, *self.aliases)])
            raise self.error("PARSE/008", f"unknown encoding '#{family}'{near}", self.at - 1)
        parameters: dict[str, Any] = {}

        def parameter() -> None:
            key = RECORDS.get(family) if not parameters and self.peek(1) != "=" else None
            if not key:
                key = self.word("a parameter name")
                if key in parameters:
                    raise self.error("PARSE/020", f"the key '{key}' is given twice", self.at - 1)
                self.expect("=")
            at = self.at
            parameters[key] = self.attribute(Word)
            if "{" in self.tokens[at : self.at]:
                raise self.error("PARSE/003", "a parameter cannot hold a dictionary", at)

        if self.peek() == "<":
            self.descend()
            self.sequence("<", parameter, ">")
            self.depth -= 1
        items = parameters.items()
        return Encoding(family, tuple(items if family in RECORDS else sorted(items)))

    def predicate(self) -> Predicate:
        at = self.at
        name = self.choice(tuple(ARITIES), "PARSE/013")
        arguments = self.sequence("(", self.index, ")")
        if len(arguments) != ARITIES[name]:
            message = (
                f"found {counted(len(arguments), 'argument')}, but {name} takes {ARITIES[name]}"
            )
            raise self.error("PARSE/031", message, at)
        return Predicate(name, tuple(arguments))


class LoomPrinter(Printer):
    notation = NOTATION

    def __init__(self) -> None:
        super().__init__()
        self._static: dict[int, str] = {}  # By identity, which is quicker to hash than a shape.

    def type(self, type: Any) -> str:
        text = self._static.get(id(type))
        if text is not None:
            return text
        if not isinstance(type, Shaped) or not (type.layout or type.values()):
            return self._static.setdefault(id(type), str(type))
        text = "".join(
            [f"[{self.names[n]}]x" if isinstance(n, Value) else f"{n}x" for n in type.shape]
        )
        layout = "" if type.layout is None else f", {self.attribute(type.layout)}"
        align = "" if type.align is None else f", align({type.align})"
        return f"{type.form}<{text}{type.element.name}{layout}{align}>"

    def attribute(self, value: Any) -> str:
        if isinstance(value, Predicate):
            return f"{value.name}({', '.join([self.attribute(item) for item in value.arguments])})"
        if not isinstance(value, Encoding):
            return super().attribute(value)
        if value in self.aliases:
            return f"#{self.aliases[value]}"
        family, parameters = value
        if family not in RECORDS:
            return f"#{family}<{self.entries(parameters, '=')}>" if parameters else f"#{family}"
        return f"#{family}<{self.entries(parameters).removeprefix(f'{RECORDS[family]} = ')}>"

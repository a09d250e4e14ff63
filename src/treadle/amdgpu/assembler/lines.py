"""Source text as statements, and the way back from a statement to what its author wrote."""

from __future__ import annotations

import re
from collections.abc import Iterable

from treadle.support.errors import SourceError, Unsupported
from treadle.support.source import Source, Span

STRING = r'"(?:[^"\\\n]|\\.)*"'
NAME = rf"(?:[A-Za-z_.$][\w.$]*|{STRING})"

# Text from a web page has no-break and zero-width spaces, which count as blanks too.
# Each choice starts with a plain character, which lets the search skip ahead. Quotes are kept.
_BLANKED = re.compile(
    rf"""{STRING}|'(?:[^'\\\n]|\\.)*'|;.*|//(?<!\w://).*|/\*(?s:.*?)(?:\*/|\Z)"""
    "|#(?<!\\S#)(?!alloc|write|execinstr).*|\xa0|\u200b|\ufeff"
)
_PREPROCESSOR = re.compile(r"#(define|include|if|ifdef|ifndef)\b")
_LINE = re.compile(r"\S(?:.*\S)?")
_PIECES = re.compile(rf"{STRING}|'(?:[^'\\]|\\.)'|[][(),]")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]+)|(.))")
_ESCAPED = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}


class Uncommented(Source):
    """A file with its comments blanked out, so that every position is the original's."""

    __slots__ = ("original",)

    def __init__(self, original: Source) -> None:
        self.original = original
        super().__init__(original.path, _BLANKED.sub(self._blank, original.text))

    def lines(self) -> list[Span]:
        """Each line that is not blank, trimmed."""
        spans, end = [], -1
        for line in self.text.split("\n"):
            end += len(line) + 1
            if line := line.lstrip():
                start = end - len(line)
                spans.append(Span(self, start, start + len(line.rstrip())))
        return spans

    def _blank(self, match: re.Match[str]) -> str:
        text = match[0]
        if text[0] in "\"'":
            return text
        if text.startswith("/*") and not text.endswith("*/", 2):
            opening = Span(self.original, match.start(), match.start() + 2)
            raise syntax_error("this comment never ends; close it with */", opening)
        if text[0] == "#" and _PREPROCESSOR.match(text):
            message = "the C preprocessor is not supported; use .set, .macro, .if and .include"
            raise Unsupported(message, Span(self.original, *match.span()))
        return " " * len(text)


class Expanded(Source):
    """One line of a macro's body, with the arguments put in."""

    __slots__ = ("origin",)

    def __init__(self, text: str, origin: Span) -> None:
        super().__init__(origin.source.path, text)
        self.origin: Span = origin.source.origin if isinstance(origin.source, Expanded) else origin


def as_written(span: Span) -> Span:
    """The place in a real file that a statement came from."""
    if isinstance(span.source, Expanded):
        span = span.source.origin
    if isinstance(span.source, Uncommented):
        return Span(span.source.original, span.start, span.end)
    return span


def located(error: SourceError, calls: Iterable[Span]) -> SourceError:
    """The error at its place in a real file, with the macro calls that led there."""
    notes = [*error.notes, *(("expanded from here", call) for call in calls)]
    if error.span and isinstance(error.span.source, Expanded):
        notes.insert(0, (f"the line expands to\n{error.span.excerpt()}", None))
    error.span = error.span and as_written(error.span)
    error.notes = [(text, span and as_written(span)) for text, span in notes]
    return error


def text_of(span: Span) -> str:
    return span.source.text[span.start : span.end]


def trimmed(source: Source, start: int, end: int) -> Span:
    match = _LINE.search(source.text, start, end)
    return Span(source, *match.span()) if match else Span(source, end, end)


def operands(span: Span, least: int = 0, most: int | None = None, form: str = "") -> list[Span]:
    """The parts between commas, outside brackets and quotes. `form` shows the right ones."""
    source, start, end = span
    parts, depth = [], 0
    for match in _PIECES.finditer(source.text, start, end):
        depth += (match[0] in "([") - (match[0] in ")]")
        if match[0] == "," and not depth:
            parts.append(trimmed(source, start, match.start()))
            start = match.end()
    if parts or start < end:
        parts.append(trimmed(source, start, end))
    if len(parts) < least or (most is not None and len(parts) > most):
        raise syntax_error(f"found {len(parts)} operands, wanted {form}", span)
    return parts


def name_of(span: Span) -> str:
    """A symbol's name, which may be quoted."""
    text = text_of(span)
    if not re.fullmatch(NAME, text):
        raise syntax_error(f"found {shown(span)}, wanted a name", span)
    return unquoted(text)


def unquoted(name: str) -> str:
    return unescaped(name[1:-1]).decode(errors="replace") if name.startswith('"') else name


def string_of(span: Span) -> bytes:
    text = text_of(span)
    if not re.fullmatch(STRING, text):
        raise syntax_error(f"found {shown(span)}, wanted a string in double quotes", span)
    return unescaped(text[1:-1])


def unescaped(text: str) -> bytes:
    def character(match: re.Match[bytes]) -> bytes:
        octal, hexadecimal, letter = match.groups()
        if letter:
            return _ESCAPED.get(letter, letter)
        return bytes([(int(octal, 8) if octal else int(hexadecimal, 16)) & 255])

    return _ESCAPE.sub(character, text.encode())


def shown(span: Span) -> str:
    return repr(text_of(span)[:60]) if span.start < span.end else "nothing"


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """The end of a message that names the closest choice, if one is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, list(choices), 1, 0.7)
    hint = f"did you mean {close[0]}?" if close else otherwise
    return f"; {hint}" if hint else ""


def syntax_error(message: str, span: Span) -> SourceError:
    return SourceError("ASM/101", message, span)


def symbol_error(message: str, span: Span, *notes: tuple[str, Span]) -> SourceError:
    return SourceError("ASM/102", message, span, notes)


def range_error(message: str, span: Span) -> SourceError:
    return SourceError("ASM/103", message, span)


def limit_error(message: str, span: Span) -> SourceError:
    return SourceError("ASM/104", message, span)


def metadata_error(message: str, span: Span) -> SourceError:
    return SourceError("ASM/105", message, span)


def contradiction(message: str, span: Span, *notes: tuple[str, Span]) -> SourceError:
    return SourceError("ASM/106", message, span, notes)

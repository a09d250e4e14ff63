"""Tokens, and a cursor over them.

A token is its own text, so its first character tells its class; the empty token ends the file.
The white space and comments before a token are its gap. One regular expression splits the whole
file, and a character that fits no class is a token by itself, which no grammar then accepts.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple, TypeVar

from treadle.support.errors import SourceError
from treadle.support.source import Source, Span
from treadle.support.wording import listed

Item = TypeVar("Item")

NAME = r"[\w$]*+(?:-(?!>)[\w$]*+)*+"
_DOTTED = r"[\w$.]*+(?:-(?!>)[\w$.]*+)*+"
_GAP = r"[ \t\r\n]*+(?://[^\n]*+[ \t\r\n]*+)*+"
_PUNCTUATION = ",:=()[]{}<>|"


def token_pattern(special: str = "(?!)") -> re.Pattern[str]:
    """The expression that splits a file. `special` matches a language's own tokens."""
    return re.compile(
        rf"({_GAP})(%{NAME}|[{re.escape(_PUNCTUATION)}]|->|{special}"
        r"|-?[0-9][\w.]*+(?:(?<=[eEpP])[+-][0-9]+)?"
        rf'|[-@^#\w$]{_DOTTED}|"(?:[^"\\\n]++|\\.)*+"|.|\Z)',
        re.ASCII,
    )


class Trivia(NamedTuple):
    """What stands above an op, a label or a closing brace: a blank line, then comment lines."""

    blank: bool
    comments: tuple[str, ...]


_BLANK = Trivia(True, ())


def comment_lines(gap: str) -> list[str]:
    """The comments of a gap, each in canonical form."""
    texts = [line.lstrip(" \t\r")[2:] for line in gap.split("\n") if "/" in line]
    texts = [text.removeprefix(" ").rstrip("\r") for text in texts]
    return [f"// {text}" if text else "//" for text in texts]


def is_word(token: str) -> bool:
    starts = token[:1].isalpha() or token[:1] in ("_", "$")
    return starts and token.isascii() and "<" not in token


def suggestion(found: str, known: Iterable[str]) -> str:
    """The end of a message that offers the nearest of the `known` spellings, if one is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(found[:100], list(known), 1, 0.7)
    return f"; did you mean '{nearest[0]}'?" if nearest else ""


class Cursor:
    """The tokens of a source. `at` is the number of the next one."""

    def __init__(self, source: Source, pattern: re.Pattern[str]) -> None:
        parts = pattern.split(source.text)  # Nothing, a gap and a token, over and over.
        self.source = source
        self.gaps: list[str] = parts[1::3]
        self.tokens: list[str] = [*parts[2::3], "", "", ""]  # Room to look ahead.
        self.ends = list(accumulate(map(len, parts)))[2::3]
        self.at = 0
        slashes = {bisect(self.ends, match.start()) for match in re.finditer("//", source.text)}
        self._commented = (at for at in sorted(slashes) if "/" in self.gaps[at])
        self.next_comment = next(self._commented, len(self.tokens))

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead]

    def accept(self, token: str) -> bool:
        found = self.tokens[self.at] == token
        self.at += found
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if self.tokens[self.at] != token:
                raise self.unexpected(f"'{token}'")
            self.at += 1

    def named(self, sigil: str, wanted: str) -> str:
        """The name of a token that starts with `sigil`."""
        token = self.tokens[self.at]
        if token[:1] != sigil or len(token) == 1:
            raise self.unexpected(wanted)
        self.at += 1
        return token[1:]

    def word(self, wanted: str = "a word") -> str:
        if not is_word(self.tokens[self.at]):
            raise self.unexpected(wanted)
        self.at += 1
        return self.tokens[self.at - 1]

    def choice(self, words: tuple[str, ...], code: str = "PARSE/017") -> str:
        token = self.tokens[self.at]
        if token not in words:
            wanted = listed(words, "or") + suggestion(token, words)
            raise self.unexpected(wanted, code if is_word(token) else "PARSE/003")
        self.at += 1
        return token

    def sequence(self, opening: str, item: Callable[[], Item], closing: str) -> list[Item]:
        """Any number of items, between brackets and parted by commas."""
        self.expect(opening)
        items: list[Item] = []
        while not self.accept(closing):
            if items and not self.accept(","):
                raise self.unexpected(f"',' or '{closing}'")
            items.append(item())
        return items

    def comments(self, limit: int) -> tuple[str, ...]:
        """Take every comment not yet taken that stands before token number `limit`."""
        lines: list[str] = []
        while self.next_comment <= limit:
            lines += comment_lines(self.gaps[self.next_comment])
            self.next_comment = next(self._commented, len(self.tokens))
        return tuple(lines)

    def trivia(self) -> Trivia | None:
        """Take what stands above the next token."""
        gap = self.gaps[self.at]
        if self.next_comment > self.at:
            return _BLANK if gap.count("\n") > 1 else None
        return Trivia(gap.partition("/")[0].count("\n") > 1, self.comments(self.at))

    def span(self, first: int, last: int | None = None) -> Span:
        start = self.ends[first] - len(self.tokens[first])
        return Span(self.source, start, self.ends[first if last is None else last])

    def error(self, code: str, message: str, at: int | None = None) -> SourceError:
        """An error at token number `at`, or at the next token."""
        return SourceError(code, message, self.span(self.at if at is None else at))

    def unexpected(self, wanted: str, code: str = "PARSE/003") -> SourceError:
        token = self.tokens[self.at]
        if not token:  # Point just past the last token, where there is a line to show.
            end = self.ends[self.at - 1] if self.at else 0
            message = f"found the end of the file, wanted {wanted}"
            return SourceError(code, message, Span(self.source, end, end))
        found = f"'{token}'" if len(token) <= 60 else f"'{token[:60]}...'"
        if token == '"':
            code, found = "PARSE/005", "a string that does not end on its line"
        elif token in ("%", "@", "^", "#"):
            code, found = "PARSE/024", f"{found} with no name after it"
        elif len(token) == 1 and not (is_word(token) or token in _PUNCTUATION + "0123456789"):
            code = "PARSE/025"
            found = f"the character {found}" if token.isprintable() else "the character"
            found += "" if " " < token <= "~" else f" U+{ord(token):04X}"
        return self.error(code, f"found {found}, wanted {wanted}")

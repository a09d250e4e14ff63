"""Finds which bits select modifiers and marks together, and what each of their values prints."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import combinations, permutations

from tools.sass_isa.numbers import bits_of
from tools.sass_isa.oracle import Job, Oracle
from treadle.sass.isa.fields import subsets
from treadle.sass.isa.forms import Choice
from treadle.sass.isa.tokens import Tokens

MOST_BITS = 10  # In one choice. Any further bits stay fixed, and other forms take their values.
NEAR = 3  # Bits that print nothing on their own are tried with those no further off than this.

Span = tuple[int, int]


def merged(groups: Iterable[int]) -> list[int]:
    """The masks, with those that overlap made one."""
    result: list[int] = []
    for group in groups:
        touching = [other for other in result if other & group]
        result = [other for other in result if not other & group]
        result.append(group | sum(touching))
    return sorted(result)


def _names(tokens: Tokens) -> list[str]:
    return ["." + name for name in tokens.modifiers.split(".")[1:]]


def _span(base: list[str], variants: Iterable[list[str]]) -> Span | None:
    """The shortest run of `base` outside which all the variants agree with it."""
    others = [variant for variant in variants if variant != base]
    if not others:
        return None
    shortest = min(map(len, [base, *others]))
    start = end = 0
    while start < shortest and all(other[start] == base[start] for other in others):
        start += 1
    while start + end < shortest and all(other[~end] == base[~end] for other in others):
        end += 1
    return start, len(base) - end


class Chooser:
    """The choices around one word. `groups` are the masks of bits that act together."""

    def __init__(self, oracle: Oracle, word: int, base: Tokens) -> None:
        self.oracle = oracle
        self.word = word
        self.base = base
        self.groups: list[int] = []
        self.asked: list[int] = []
        self.pieces: list[str] = []
        self.choices: list[Choice] = []

    def variant(self, word: int) -> Tokens | None:
        """The word's tokens, if they differ from the base in modifiers and marks alone."""
        tokens = self.oracle[word]
        if tokens and tokens[:2] == self.base[:2] and tokens.numbers == self.base.numbers:
            return tokens
        return None

    def find_groups(self, free: int) -> Job[None]:
        """Group the bits of `free`, whose single flips the oracle knows, by their paired flips."""
        single = {bit: self.variant(self.word ^ bit) for bit in bits_of(free)}
        active = [bit for bit, tokens in single.items() if tokens and tokens != self.base]
        invalid = [bit for bit in single if not self.oracle[self.word ^ bit]]
        pairs = {
            *combinations(active, 2),
            *(
                (min(bit, other), max(bit, other))
                for bit in active + invalid
                for other in single
                if 0 < abs(bit.bit_length() - other.bit_length()) <= NEAR
            ),
        }
        yield self._ask([self.word ^ a ^ b for a, b in sorted(pairs)])
        joint = [
            a | b
            for a, b in sorted(pairs)
            if not self._composes(single[a], single[b], self.variant(self.word ^ a ^ b))
        ]
        self.groups = merged(active + joint)

    def _composes(self, a: Tokens | None, b: Tokens | None, both: Tokens | None) -> bool:
        if not (a and b and both):
            return not both and not (a and b)
        for base, x, y, found in zip(self.base.marks, a.marks, b.marks, both.marks, strict=True):
            if base not in (x, y) or found != (y if x == base else x):
                return False
        names = _names(self.base)
        edits = []
        for tokens in a, b:
            if span := _span(names, [own := _names(tokens)]):
                edits.append((*span, own[span[0] : len(own) - len(names) + span[1]]))
        for order in permutations(edits):
            result, at = [], 0
            for start, end, middle in order:
                result += names[at:start] + middle if at <= start else ["overlap"]
                at = end
            if result + names[at:] == _names(both):
                return True
        return False

    def _ask(self, words: list[int]) -> list[int]:
        self.asked += words
        return words

    def enumerate(self) -> Job[None]:
        """Try every value of every group, and set `pieces` and `choices`."""
        while True:
            self.groups = [sum(list(bits_of(group))[:MOST_BITS]) for group in self.groups]
            values = {group: [self.word ^ flip for flip in subsets(group)] for group in self.groups}
            yield self._ask([word for words in values.values() for word in words])
            tables = {
                group: {word & group: tokens for word in words if (tokens := self.variant(word))}
                for group, words in values.items()
            }
            tables = {group: own for group, own in tables.items() if len({*own.values()}) > 1}
            names = _names(self.base)
            spans = {
                group: _span(names, map(_names, own.values())) for group, own in tables.items()
            }
            places = {group: self._places(own.values()) for group, own in tables.items()}
            clashes = [
                a | b
                for a, b in combinations(tables, 2)
                if {*places[a]} & {*places[b]} or _overlap(spans[a], spans[b])
            ]
            self.groups = merged([*tables, *clashes])
            if not clashes:
                break
        order = yield from self._order({g: span for g, span in spans.items() if span}, tables)
        self._lay_out(order, spans, places, tables)

    def _places(self, variants: Iterable[Tokens]) -> list[int]:
        columns = zip(*(tokens.marks for tokens in variants), strict=True)
        return [place for place, column in enumerate(columns) if len({*column}) > 1]

    def _order(
        self, spans: dict[int, Span], tables: dict[int, dict[int, Tokens]]
    ) -> Job[list[int]]:
        """The groups in the order of their modifiers. Those that insert at one place are tried."""
        longest = {
            group: max(tables[group], key=lambda bits: len(_names(tables[group][bits])))
            for group in spans
        }
        ties = [(a, b) for a, b in permutations(spans, 2) if spans[a] == spans[b]]
        words = [self.word & ~(a | b) | longest[a] | longest[b] for a, b in ties]
        yield words
        later = dict.fromkeys(spans, 0)
        for (a, b), word in zip(ties, words, strict=True):
            own = _names(tables[a][longest[a]])
            end = spans[a][0] + len(own) - len(_names(self.base))
            if (both := self.variant(word)) and _names(both)[:end] == own[:end]:
                later[b] += 1
        return sorted(spans, key=lambda group: (spans[group], later[group]))

    def _lay_out(
        self,
        order: list[int],
        spans: dict[int, Span | None],
        places: dict[int, list[int]],
        tables: dict[int, dict[int, Tokens]],
    ) -> None:
        names, slots, at = _names(self.base), {}, 0
        self.pieces = []
        for group in order:
            start, end = spans[group] or (0, 0)
            self.pieces += ["".join(names[at:start])] * (at < start) + [""]
            slots[group], at = len(self.pieces) - 1, end
        self.pieces += ["".join(names[at:])] * (at < len(names))
        self.choices = []
        for group, table in tables.items():
            options = {}
            for bits, tokens in table.items():
                options[bits] = tuple(tokens.marks[place] for place in places[group])
                if span := spans[group]:
                    own = _names(tokens)
                    middle = "".join(own[span[0] : len(own) - len(names) + span[1]])
                    options[bits] = (middle, *options[bits])
            own_slots = [len(self.pieces) + place for place in places[group]]
            own_slots[:0] = [slots[group]] if group in slots else []
            self.choices.append(Choice(tuple(own_slots), group, options))


def _overlap(a: Span | None, b: Span | None) -> bool:
    return bool(a and b and a[0] < b[1] and b[0] < a[1])

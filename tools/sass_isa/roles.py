"""Finds how many registers each operand of a form reads and writes, and which bits decide that.

The life ranges are the source. They leave out some operands, and cannot be asked about branches:
`_by_rule` and `_mended` cover those. Registers that no operand names are in isa/accesses.py.
"""

from __future__ import annotations

import random
import sys
from collections import Counter
from collections.abc import Generator, Iterable
from itertools import product

from tools.sass_isa.life_ranges import Use, uses
from tools.sass_isa.numbers import bits_of
from treadle.sass.isa.fields import subsets
from treadle.sass.isa.forms import Form, Role
from treadle.sass.isa.instruction import CONSTANT_NUMBER

Widths = tuple[tuple[int, int], ...]  # For each field, the registers read and written.
Known = dict[int, frozenset[Use] | None]

_JUMPS = {"BRX", "BRXU", "JMX", "JMXU", "CALL", "RET"}  # Their registers hold 64-bit addresses.
_FLOW = {*_JUMPS, "BRA", "JMP", "EXIT", "KILL", "BPT", "RTT", "BSSY", "BSYNC", "BREAK", "WARPSYNC"}
_FIRST = {"R": 96, "UR": 48, "P": 0, "UP": 0}  # The first operand of a file has room to be wide.
_STEP = {"R": -16, "UR": -8, "P": 1, "UP": 1}


def find_roles(chip: str, forms: Iterable[Form], known: Known) -> Counter[str]:
    """Set each form's roles. Returns what the life ranges said that the roles do not."""
    notes: Counter[str] = Counter()
    jobs = {form: _Prober(form, known, notes).run() for form in forms}
    while jobs:
        questions = {form: words for form, job in jobs.items() if (words := next(job, None))}
        for wide in False, True:  # Wide operands make every line of their listing long.
            own = [words for form, words in questions.items() if _is_wide(form) == wide]
            new = sorted({word for words in own for word in words if word not in known})
            print(f"{chip}: {len(new)} probes of roles", file=sys.stderr)
            known.update(zip(new, uses(chip, new), strict=True))
        jobs = {form: jobs[form] for form in questions}
    return notes


def is_flow(form: Form) -> bool:
    """Whether the form's words would change the flow of a kernel that is made of probes."""
    return form.mnemonic in _FLOW or form.is_relative


def _is_wide(form: Form) -> bool:
    return form.mnemonic.endswith(("GMMA", "LDTM", "STTM"))


class _Prober:
    def __init__(self, form: Form, known: Known, notes: Counter[str]) -> None:
        self.form = form
        self.known = known
        self.notes = notes
        self.word = form.value
        self.accumulator: int | None = None  # The field that shares the result's registers.
        seen: Counter[str] = Counter()
        for index, field in enumerate(form.fields):
            if field.kind in _FIRST and field.mask and not field.bias:
                number = _FIRST[field.kind] + _STEP[field.kind] * seen[field.kind]
                seen[field.kind] += 1
                if form.mnemonic.endswith("GMMA") and field.runs[0][0] == 64:
                    number, self.accumulator = _FIRST["R"], index
                if (bits := field.place(number)) is not None:
                    self.word = self.word & ~field.mask | bits
        self.units = {choice.mask: list(choice.options) for choice in form.choices}
        self.units |= {
            field.mask: list(subsets(field.mask))
            for field in form.fields
            if field.kind == "I" and 0 < field.mask.bit_count() <= 8
        }

    def run(self) -> Generator[list[int], None, None]:
        form = self.form
        if is_flow(form):
            form.roles = [Role(widths, 0, {}) for widths in _by_rule(form)]
            return
        generator = random.Random(self.word)
        mixed = [self.word]
        for _ in range(5 if len(self.units) > 1 else 0):
            mixed.append(
                sum(map(generator.choice, self.units.values())) | self._without(self.units)
            )
        mixed = [word for word in mixed if form.holds(word)]
        deciding: list[int] = []
        contexts = [self.word]
        while True:
            changed = {
                unit: [(c, w) for c in contexts for w in self._changes(c, unit) if form.holds(w)]
                for unit in self.units
                if unit not in deciding
            }
            yield [self.word, *mixed, *(word for own in changed.values() for _, word in own)]
            deciding += [u for u, own in changed.items() if any(self._differ(*two) for two in own)]
            words = yield from self._combinations(deciding, [*contexts, *mixed[1:2]])
            missed = [word for word in mixed if self._differ(word, words[word & sum(deciding)])]
            if not (missed := [word for word in missed if word not in contexts]):
                break
            contexts += missed[:2]
        found = {word: self._widths(word) for word in {*words.values()}}
        widths = {value: found[word] for value, word in words.items()}
        columns = zip(*_mended(form, widths, self.notes).values(), strict=True)
        form.roles = [_role(sum(deciding), dict(zip(words, own, strict=True))) for own in columns]

    def _combinations(
        self, units: list[int], contexts: list[int]
    ) -> Generator[list[int], None, dict[int, int]]:
        """For each value of these units, a word that was asked and has the same roles.

        Values of a unit that act alike in all the contexts are taken to do so everywhere.
        """
        tried = {
            (unit, value): [context & ~unit | value for context in contexts]
            for unit in units
            for value in self.units[unit]
        }
        if len(units) > 1:
            yield [self.word, *(w for own in tried.values() for w in own if self.form.holds(w))]
        firsts: dict[object, int] = {}
        stand_ins: dict[int, list[tuple[int, int]]] = {unit: [] for unit in units}
        for (unit, value), own in tried.items():
            answers = tuple(map(self.known.get, own))
            kind = (unit, answers if len(units) > 1 and None not in answers else value)
            stand_ins[unit].append((value, firsts.setdefault(kind, value)))
        rest = self._without(units)
        words = {
            sum(value for value, _ in pairs): rest | sum(first for _, first in pairs)
            for pairs in product(*stand_ins.values())
        }
        yield [self.word, *filter(self.form.holds, {*words.values()})]
        return words

    def _without(self, units: Iterable[int]) -> int:
        return self.word & ~sum(units)

    def _changes(self, word: int, unit: int) -> list[int]:
        """Words that differ from `word` in one unit: each flip, and each modifier at least once."""
        values = [
            value for bit in bits_of(unit) if (value := word & unit ^ bit) in self.units[unit]
        ]
        for _, mask, options in self.form.choices:
            if mask == unit:
                values += {
                    n: v for v, own in options.items() for n in ".".join(own).split(".")
                }.values()
        return [word & ~unit | value for value in sorted({*values})]

    def _differ(self, a: int, b: int) -> bool:
        first, second = self.known.get(a), self.known.get(b)
        return first is not None and second is not None and first != second

    def _widths(self, word: int) -> Widths | None:
        if (marks := self.known.get(word)) is None:
            return None
        fields = self.form.fields
        numbers = [field.read(word) for field in fields]
        widths = [[0, 0] for _ in fields]
        for file, number, written in marks:
            below = [
                n for f, n in zip(fields, numbers, strict=True) if f.kind == file and n <= number
            ]
            owners = [
                i
                for i, f in enumerate(fields)
                if f.kind == file and numbers[i] == max(below, default=-1)
            ]
            if self.accumulator in owners:
                owners = [owners[0] if written else owners[-1]]
            if not owners or (file in ("P", "UP") and number != max(below)):
                self.notes[f"{self.form.mnemonic}: implies a {file}"] += 1
                continue
            for owner in owners:
                widths[owner][written] = max(widths[owner][written], number - max(below) + 1)
        if sum(map(sum, widths)) != len(marks):
            self.notes[f"{self.form.mnemonic}: has a gap in a tuple, or an overlap"] += 1
        return tuple((read, written) for read, written in widths)


def _by_rule(form: Form) -> Widths:
    def widths(kind: str) -> tuple[int, int]:
        if kind in ("R", "UR") and form.mnemonic.endswith("LEPC"):
            return 0, 2
        if kind in ("R", "UR") and form.mnemonic in _JUMPS:
            return 2, 0
        return int(kind in CONSTANT_NUMBER), 0

    result = [widths(field.kind) for field in form.fields]
    banks = [index for index, mark in enumerate(_marks_before(form)) if mark.endswith("cx[")]
    return tuple((2, 0) if index in banks else own for index, own in enumerate(result))


def _marks_before(form: Form) -> list[str]:
    marks = iter(form.marks[form.pieces :])
    return [mark for kinds in form.layout for mark in [next(marks) for _ in (*kinds, "")][:-1]]


def _mended(form: Form, found: dict[int, Widths | None], notes: Counter[str]) -> dict[int, Widths]:
    """The widths, with the life ranges' faults mended. An unanswered word gets the widest.

    An operand that is never marked is read. The predicate that makes a load give zeros is marked
    as written too, but ptxas goes on using its value.
    """
    answers = [widths for widths in {*found.values()} if widths is not None]
    if not answers:
        notes[f"{form.mnemonic}: no answer"] += 1
        answers = [_by_rule(form)]
    widest, read_once = [], {}
    for index, field in enumerate(form.fields):
        read, written = (max(widths[index][side] for widths in answers) for side in (0, 1))
        widest.append((read, written))
        if field.kind in CONSTANT_NUMBER and field.mask and not read + written:
            notes[f"{form.mnemonic}: {field.kind} at bit {field.runs[0][0]} is unmarked"] += 1
            read_once[index] = (1, 0)
        elif field.kind in ("P", "UP") and read and written:
            read_once[index] = (1, 0)
    mended = {
        widths: tuple(read_once.get(index, own) for index, own in enumerate(widths or widest))
        for widths in {*found.values()}
    }
    return {value: mended[widths] for value, widths in found.items()}


def _role(mask: int, options: dict[int, tuple[int, int]]) -> Role:
    """The role with these widths, without the bits that make no difference."""
    ((usual, count),) = Counter(options.values()).most_common(1)
    if count == len(options):
        return Role(usual, 0, {})
    for bit in bits_of(mask):
        fewer = {value & ~bit: widths for value, widths in options.items()}
        if all(fewer[value & ~bit] == widths for value, widths in options.items()):
            mask, options = mask & ~bit, fewer
    return Role(usual, mask, {value: own for value, own in options.items() if own != usual})

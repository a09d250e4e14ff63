"""Finds which control codes a form takes, and which operand each reuse flag belongs to."""

from __future__ import annotations

from copy import copy

from tools.sass_isa.oracle import Job, Oracle
from treadle.sass.isa.forms import Form, Scheduling
from treadle.sass.isa.instruction import Control
from treadle.sass.isa.syntax import split

CODES = range(32)


def _flagged(oracle: Oracle, word: int) -> list[int]:
    return [oracle.exact(word, Control(1, 1, reuse=1 << bit)) for bit in range(3)]


def _reused(oracle: Oracle, word: int) -> tuple[tuple[int, int], ...]:
    """Pairs of a reuse bit and the operand that it marks."""
    return tuple(
        (bit, at)
        for bit, probe in enumerate(_flagged(oracle, word))
        for at, operand in enumerate(split((oracle.texts[probe] or "NOP;")[:-1])[3])
        if ".reuse" in operand
    )


def split_by_reuse(oracle: Oracle, form: Form, parts: list[Form]) -> Job[None]:
    """Add to `parts` the form, cut up if a modifier decides which operands can be reused."""
    yield _flagged(oracle, form.value)
    may_vary = form.mnemonic[0] == "H" or _reused(oracle, form.value)
    variants = [
        {bits: word for bits in options if form.holds(word := form.value & ~mask | bits)}
        for _, mask, options in (form.choices if may_vary else ())
    ]
    yield [probe for own in variants for word in own.values() for probe in _flagged(oracle, word)]
    for at, words in enumerate(variants):
        choice = form.choices[at]
        kinds: dict[object, list[int]] = {}
        for bits in sorted(words, key=lambda bits: bits ^ form.value):
            kinds.setdefault(_reused(oracle, words[bits]), []).append(bits)
        if len(kinds) > 1:
            for own in kinds.values():
                part = copy(form)
                part.value, part.choices = words[own[0]], list(form.choices)
                part.choices[at] = choice._replace(options={b: choice.options[b] for b in own})
                yield from split_by_reuse(oracle, part, parts)
            return
    parts.append(form)


def find_scheduling(oracle: Oracle, form: Form) -> Job[None]:
    def word(control: Control) -> int:
        return oracle.exact(form.value, control)

    def coded(reuse: int) -> list[int]:
        return [word(Control(code & 15, code >> 4, reuse=reuse)) for code in CODES]

    def legal(probes: list[int]) -> int:
        return sum(1 << index for index, probe in enumerate(probes) if oracle.texts[probe])

    flags = [word(Control(1, index >> 3, reuse=index & 7)) for index in range(16)]
    # With stall and yield at zero, the semicolon stands apart only if some other code is in force.
    barriers = [word(Control(0, write_barrier=0)), word(Control(0, read_barrier=0))]
    yield [*coded(0), *flags, *barriers]
    reuse = [(bit, sum(map(len, form.layout[:at]))) for bit, at in _reused(oracle, form.value)]
    with_reuse = coded(1 << reuse[0][0]) if reuse else []
    yield with_reuse
    form.scheduling = Scheduling(
        legal(coded(0)),
        legal(with_reuse),
        legal(flags),
        tuple(reuse),
        *((oracle.texts[probe] or "").endswith(" ;") for probe in barriers),
        legal(barriers),
    )

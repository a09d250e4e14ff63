"""Learns the form around one word: flip its bits, fit fields and choices, then fuzz and repair."""

from __future__ import annotations

import random
from collections.abc import Callable
from itertools import combinations

from tools.sass_isa.choices import MOST_BITS, Chooser, merged
from tools.sass_isa.numbers import bits_of, fit, ordinary
from tools.sass_isa.oracle import Job, Oracle
from treadle.sass.isa import floats
from treadle.sass.isa.fields import FILES, FLOAT_KINDS, Field, subsets
from treadle.sass.isa.forms import BODY, GUARD, OPCODE, Form
from treadle.sass.isa.tokens import Tokens

OPERAND_KINDS = 0xE00  # The opcode's bits that choose among registers, immediates and constants.
FREE = BODY & ~(OPCODE | GUARD)
RANDOM_WORDS = 48
REPAIRS = 6  # Rounds of fuzzing, after which a form that still misprints is given up.
SMALL = 4  # Every value of an immediate of so few bits is tried.


class Learner:
    """`pinned` bits stay as the seed has them. Silent bits in `junk` are cleared."""

    def __init__(self, oracle: Oracle, seed: int, pinned: int = 0, junk: int = 0) -> None:
        self.oracle = oracle
        self.seed = self.word = seed
        self.free = FREE & ~pinned
        self.junk = junk
        self.neighbours: list[int] = []  # Words that were tried, among them seeds of other forms.
        self.fields: tuple[Field, ...] = ()
        self.silent = 0
        self.exclusions: list[tuple[int, int]] = []

    @property
    def base(self) -> Tokens:
        tokens = self.oracle[self.word]
        assert tokens
        return tokens

    def find_fields(self) -> Job[None]:
        """Move `word` to ordinary operand values, and fit `fields` to its flips."""
        yield self._flips(self.word)
        for attempt in range(4):
            kinds = [kind for own in self.base.layout for kind in own]
            numbers = list(zip(kinds, self.base.numbers, self._effects(), strict=True))
            steps = [ordinary(kind, self.word, *rest) ^ self.word for kind, *rest in numbers]
            steps = merged(step for step in [*steps, self.word & self.silent & self.junk] if step)
            if not steps or attempt == 3:
                break
            yield [*(self.word ^ step for step in steps), *self._flips(self.word ^ sum(steps))]
            if not self._alike(self.word ^ sum(steps)):
                steps = [step for step in steps if self._alike(self.word ^ step)]
                yield self._flips(self.word ^ sum(steps))
            if not steps or not self._alike(self.word ^ sum(steps)):
                break
            self.word ^= sum(steps)
        self.neighbours += self._flips(self.word)[2:]
        self.fields = tuple(fit(kind, self.word, *rest) for kind, *rest in numbers)

    def _flips(self, word: int) -> list[int]:
        return [word, word & ~GUARD, *(word ^ bit for bit in bits_of(self.free | OPERAND_KINDS))]

    def _alike(self, word: int) -> bool:
        tokens = self.oracle[word]
        return tokens is not None and tokens[:4] == self.base[:4]

    def _effects(self) -> list[dict[int, int]]:
        """For each number, the bits that change it and what to. Sets `silent` too."""
        base = self.base
        effects: list[dict[int, int]] = [{} for _ in base.numbers]
        self.silent = 0
        for bit in bits_of(self.free):
            tokens = self.oracle[self.word ^ bit]
            if tokens == base:
                self.silent |= bit
            elif tokens and tokens[:4] == base[:4]:
                for own, old, new in zip(effects, base.numbers, tokens.numbers, strict=True):
                    if old != new:
                        own[bit] = new
        return effects

    def specials_of_seed(self) -> int:
        """The bits of the fields in which the seed has a value that may print specially."""
        return sum({f.mask for f in self.fields if self.seed & f.mask in self._special_values(f)})

    def complete(self) -> Job[Form | None]:
        """The form, once `find_fields` has run, or None if it cannot be made to print rightly."""
        self.chooser = chooser = Chooser(self.oracle, self.word, self.base)
        yield from chooser.find_groups(self.free & ~self._form().field_mask)
        yield from chooser.enumerate()
        generator = random.Random(self.word)
        for _ in range(REPAIRS):
            form = self._form()
            trials = [word for word in self._trials(form, generator) if form.holds(word)]
            yield trials + self.neighbours
            wrong = [word for word in trials if not self._is_right(form, word)]
            if not wrong:
                self.neighbours += chooser.asked
                return form
            wrong.sort(key=lambda word: sum(bool((word ^ self.word) & u) for u in self._units()))
            groups = chooser.groups
            yield from self._repair(form, wrong[:32])
            if groups != chooser.groups:
                yield from chooser.enumerate()
        return None

    def _form(self) -> Form:
        guarded = self.oracle.texts[self.word & ~GUARD] or ""
        guard = guarded[1 : guarded.index("0")] if guarded[:1] == "@" else ""
        chooser = self.chooser
        form = Form(
            self.base.mnemonic,
            guard,
            self.base.layout,
            0,
            self.word,
            len(chooser.pieces),
            [*chooser.pieces, *self.base.marks],
            self.fields,
            chooser.choices,
            list(self.exclusions),
        )
        self.silent &= ~form.choice_mask
        form.mask = BODY & ~(GUARD | form.choice_mask | form.field_mask | self.silent)
        return form

    def _units(self) -> list[int]:
        fields = merged(field.mask for field in self.fields if field.mask)
        return [*fields, *(choice.mask for choice in self.chooser.choices), *bits_of(self.silent)]

    def _is_right(self, form: Form, word: int) -> bool:
        found, expected = self.oracle[word], form.tokens(word)
        if found == expected or not found or found[:4] != expected[:4]:
            return found == expected
        return all(  # The text drops a NaN's payload.
            a == b or (field.kind in FLOAT_KINDS and floats.spell(a) == floats.spell(b))
            for field, a, b in zip(form.fields, found.numbers, expected.numbers, strict=True)
        )

    def _special_values(self, field: Field) -> list[int]:
        if field.kind in FILES:
            return [field.mask ^ field.inverted] if field.mask else []
        if field.mask.bit_count() <= SMALL:
            return list(subsets(field.mask)) if field.mask else []
        if {"PR", "UPR"} & {*self.base.marks}:  # A mask of all the predicates is not printed.
            return [0, field.mask, field.place(0xFF) or 0]
        return [0, field.mask]

    def _trials(self, form: Form, generator: random.Random) -> list[int]:
        def put(word: int, mask: int, bits: int) -> int:
            return word & ~mask | bits

        def scrambled(special: float) -> int:
            word = self.word ^ generator.getrandbits(128) & (form.field_mask | self.silent)
            for field in self.fields:
                if field.mask and generator.random() < special:
                    word = put(word, field.mask, generator.choice(self._special_values(field)))
            return word

        specials = [(f.mask, bits) for f in self.fields for bits in self._special_values(f)]
        trials = [put(self.word, *special) for special in specials]
        extremes = [(mask, bits) for mask, bits in specials if bits in (0, mask)]
        trials += [put(put(self.word, *a), *b) for a, b in combinations(extremes, 2)]
        owners = [index for index, kinds in enumerate(form.layout) for _ in kinds]
        marked = [index for index, kinds in enumerate(form.layout) for _ in (*kinds, "")]
        for slots, mask, options in form.choices:
            operands = {marked[slot - form.pieces] for slot in slots if slot >= form.pieces}
            for bits in options:
                trials += [put(scrambled(0), mask, bits)]
                trials += [
                    put(put(self.word, mask, bits), field.mask, special)
                    for field, owner in zip(self.fields, owners, strict=True)
                    if owner in operands and len(options) <= 64
                    for special in self._special_values(field)
                ]
        for count in range(RANDOM_WORDS):
            word = scrambled(count % 3 * 0.3)
            for _, mask, options in form.choices:
                word = put(word, mask, generator.choice(list(options)))
            trials.append(word)
        return trials

    def _repair(self, form: Form, wrong: list[int]) -> Job[None]:
        """Find the parts of each word without which it would print rightly, and act on them."""

        def changes(word: int, unit: int) -> list[int]:
            words = [word & ~unit | self.word & unit] if (word ^ self.word) & unit else []
            if not words and unit & form.choice_mask:
                words = [word ^ bit for bit in bits_of(unit)]
            return [word for word in words if form.holds(word)]

        units = self._units()
        tries = {word: {unit: changes(word, unit) for unit in units} for word in wrong}
        yield [other for own in tries.values() for others in own.values() for other in others]
        for word, own in tries.items():
            if any(word & mask == value for mask, value in self.exclusions):
                continue
            mends: Callable[[int], bool] = lambda other: self._is_right(form, other)  # noqa: E731
            culprits = sum(unit for unit, others in own.items() if any(map(mends, others)))
            self.neighbours.append(self.word & ~culprits | word & culprits)
            self._act(form, word, culprits)

    def _act(self, form: Form, word: int, culprits: int) -> None:
        groups = culprits & form.choice_mask
        fields = [field for field in self.fields if field.mask & culprits]
        odd = [field for field in fields if word & field.mask not in self._special_values(field)]
        if quiet := culprits & ~(form.choice_mask | form.field_mask):
            self.silent &= ~quiet
            if groups and not fields and (groups | quiet).bit_count() <= MOST_BITS:
                self.chooser.groups = merged([*self.chooser.groups, groups | quiet])
        elif not culprits:  # Several causes at once: the simpler words will show each.
            return
        elif odd and (word ^ self.word) & groups:
            self.exclusions.append((groups, word & groups))
        elif odd:
            mask = sum({field.mask for field in odd})
            self.exclusions.append((mask, word & mask))
        elif fields:
            self.exclusions.append((culprits, word & culprits))
        elif groups in self.chooser.groups:
            self.exclusions.append((groups, word & groups))
        else:
            self.chooser.groups = merged([*self.chooser.groups, groups])

"""Measures how well the tables agree with nvdisasm on the code of any library."""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from tools.sass_isa.oracle import disassemble
from treadle.sass.isa import (
    Control,
    EncodingError,
    InstructionSet,
    format_instruction,
    instruction_set,
    parse_instruction,
)

FAULTS = ("wrong", "misencoded")
_LAYOUT = re.compile(r"\.reuse|[ ;]|(?<=[\w\]])\|")


def verdicts(chip: str, words: list[int]) -> Iterator[tuple[int, str, str]]:
    """Each word with its verdict and nvdisasm's text.

    A verdict is exact, residue (exact, but not from named fields alone), unknown, wrong (the text
    is not nvdisasm's) or misencoded (the instruction, or its complete text, gives another word).
    """
    isa = instruction_set(chip)
    for word, text in zip(words, disassemble(chip, words), strict=True):
        yield word, _verdict(isa, word, text or ""), text or "(refused)"


def _verdict(isa: InstructionSet, word: int, text: str) -> str:
    instruction = isa.decode(word)
    if instruction is None:
        return "unknown"
    listed = isa.listing(word.to_bytes(16, "little")).partition("*/")[2].strip()
    if listed != text or _LAYOUT.sub("", format_instruction(instruction)) != _LAYOUT.sub("", text):
        return "wrong"
    try:
        again = parse_instruction(format_instruction(instruction, complete=True))
        if again != instruction or isa.encode(again, Control.of(word)) != word:
            return "misencoded"
    except EncodingError:
        return "misencoded"
    isa.accesses(word)
    return "residue" if instruction.residue else "exact"


def report(chip: str, counts: Mapping[int, int], examples: int = 20) -> bool:
    """Print the verdicts, weighted by these counts. Returns whether no word is at fault."""
    tally: Counter[str] = Counter()
    odd: dict[tuple[str, str], tuple[int, int, str]] = {}
    for word, verdict, text in verdicts(chip, list(counts)):
        tally[verdict] += counts[word]
        if verdict != "exact":
            key = verdict, text.split()[text[0] == "@"]
            odd[key] = odd.get(key, (0,))[0] + counts[word], word, text
    share = 100 * (tally["exact"] + tally["residue"]) / tally.total()
    rest = ", ".join(f"{tally[name]} {name}" for name in ("unknown", *FAULTS, "residue"))
    print(f"{chip}: {share:.4f}% of {tally.total()} instructions exact; {rest}")
    ranked = sorted(odd.items(), key=lambda item: (item[0][0] not in FAULTS, -item[1][0]))
    for (verdict, _), (count, word, text) in ranked[:examples]:
        print(f"  {verdict} {count} {word:#034x} {text}")
    return not any(tally[name] for name in FAULTS)


def fuzzed(chip: str, each: int, seed: int) -> Iterable[int]:
    """Random words of every form of a chip, with special values and legal control codes."""
    generator = random.Random(seed)
    for form in instruction_set(chip).table.forms():
        for _ in range(each):
            word = form.value ^ generator.getrandbits(105) & ~form.mask
            for field in form.fields:
                if generator.random() < 0.3:
                    word &= ~field.mask
                    word |= generator.choice((0, field.mask, field.mask & -field.mask))
            for _, mask, options in form.choices:
                word = word & ~mask | generator.choice(list(options))
            control = Control.of(generator.getrandbits(128))
            if not form.scheduling.allows(control):
                control = Control(1, 1, reuse=sum(1 << bit for bit, _ in form.scheduling.reuse))
            if form.holds(word) and form.scheduling.allows(control):
                yield control.applied(word)

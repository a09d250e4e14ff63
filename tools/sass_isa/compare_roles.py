"""Compares the tables' roles with nvdisasm's life ranges, on the words of any library."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tools.sass_isa.life_ranges import uses
from tools.sass_isa.oracle import plain
from tools.sass_isa.roles import is_flow
from treadle.sass.isa import instruction_set

# The life ranges do not mark the predicates that the first four move, and mark the last operand of
# the loads, a predicate that they only read, as written too.
EXPLAINED = "explained: "
_UNMARKED = "UR", 79  # The life ranges have no column for Blackwell's last uniform register.
_MOVES = {"P2R", "R2P", "UP2UR", "UR2UP"}
_LOADS = {"LD", "LDG", "LDGSTS"}


def differences(chip: str, counts: Mapping[int, int]) -> tuple[int, Counter[str], dict[str, str]]:
    """How many instructions were compared, how many of each mnemonic differ, and an example."""
    isa = instruction_set(chip)
    words: Counter[int] = Counter()
    for word, count in counts.items():
        if isa.decode(word) and not is_flow(isa.form(word)):
            words[plain(word)] += count
    differing: Counter[str] = Counter()
    examples = {}
    for word, theirs in zip(words, uses(chip, list(words)), strict=True):
        ours = {
            (access.file, access.number + index, access.written)
            for access in isa.accesses(word)
            for index in range(access.width)
            if (access.file, access.number + index) != _UNMARKED
        }
        if ours != theirs:
            mnemonic, theirs = isa.form(word).mnemonic, theirs or frozenset()
            files = {file for file, _, _ in ours ^ theirs}
            explained = _MOVES if ours > theirs else _LOADS if ours < theirs else ()
            if mnemonic in explained and files <= {"P", "UP"}:
                mnemonic = EXPLAINED + mnemonic
            differing[mnemonic] += words[word]
            only = f"only ours {sorted(ours - theirs)[:4]}, only theirs {sorted(theirs - ours)[:4]}"
            examples[mnemonic] = f"{isa.text(word)}: {only}"
    return words.total(), differing, examples


def report_roles(chip: str, counts: Mapping[int, int]) -> bool:
    """Print the differences. Returns whether all are of the kinds that are explained."""
    total, differing, examples = differences(chip, counts)
    print(f"{chip}: the roles of {differing.total()} of {total} instructions differ")
    for mnemonic, count in differing.most_common():
        print(f"  {count} {mnemonic}, as in {examples[mnemonic]}")
    return all(kind.startswith(EXPLAINED) for kind in differing)

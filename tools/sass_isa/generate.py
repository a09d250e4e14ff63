"""Derives one chip's table, and the seeds from which it can be derived again."""

from __future__ import annotations

import gc
import pickle
import sys
from collections import Counter
from pathlib import Path

from tools.sass_isa.explore import Explorer
from tools.sass_isa.oracle import Oracle, plain, widest
from tools.sass_isa.roles import Known, find_roles
from tools.sass_isa.scheduling import find_scheduling, split_by_reuse
from treadle.sass.isa.forms import OPCODE, Form
from treadle.sass.isa.storage import TABLES, dump
from treadle.sass.isa.syntax import has_aliases
from treadle.support.files import write_atomically

SEEDS = Path(__file__).with_name("seeds")
REACH = 2
# A chip starts from its parent's seeds and, where they hold for it too, its parent's answers.
PARENTS = {"sm_86": "sm_80", "sm_87": "sm_86", "sm_89": "sm_86"}


def generate(chip: str, found: Counter[int], cache: Path) -> None:
    """`found` adds compilers' words, with their counts, to the chip's seeds."""
    gc.disable()  # Millions of answers are kept, and none is garbage.
    cache.mkdir(parents=True, exist_ok=True)
    oracle, known = Oracle(widest(chip), cache / f"{chip}.texts"), _kept_uses(cache, chip)
    words = [*_seeds(chip), *(plain(word) for word, _ in found.most_common())]
    if parent := PARENTS.get(chip):
        same = oracle.inherit(Oracle(widest(parent), cache / f"{parent}.texts"))
        known = {
            w: own for w, own in _kept_uses(cache, parent).items() if w & OPCODE in same
        } | known
    try:
        forms, seeds = _learn(oracle, words)
        notes = find_roles(widest(chip), forms, known)
    finally:
        oracle.save()
        (cache / f"{chip}.uses").write_bytes(pickle.dumps(known))
    write_atomically(TABLES / f"{chip}.txt", dump(forms).encode())
    inherited = {*_seeds(parent)} if parent else {*()}
    lines = [f"{seed:027x}\n" for seed in seeds if seed not in inherited]
    write_atomically(SEEDS / f"{chip}.txt", "".join(lines).encode())
    for note, count in sorted(notes.items()):
        print(f"{chip}: {note} ({count})", file=sys.stderr)
    print(f"{chip}: {len(forms)} forms, {len(seeds)} of them from compilers' words")


def _learn(oracle: Oracle, words: list[int]) -> tuple[list[Form], list[int]]:
    """The forms, those of the first words first, and a seed for each form that these words have."""
    explorer = Explorer(oracle, REACH)
    oracle.ask(words)
    explorer.add(words, 0)
    explorer.run([explorer.sweep()])
    for word in explorer.failed:
        print(f"{oracle.chip}: not learnt: {word:#x} {oracle.texts[word]}", file=sys.stderr)
    firsts: dict[Form, int] = {}
    for word in words:
        if (form := explorer.form_of(word)) and form not in firsts:
            firsts[form] = word
            form.value ^= (form.value ^ word) & form.silent_mask
    for form in explorer.depths:  # Bits that are otherwise silent can stop an alias.
        if has_aliases(form.mnemonic, form.marks_of(form.value)[0]):
            form.mask |= form.silent_mask
    parts: dict[Form, list[Form]] = {form: [] for form in [*firsts, *explorer.depths]}
    oracle.finish(split_by_reuse(oracle, form, own) for form, own in parts.items())
    forms = [part for own in parts.values() for part in own]
    oracle.finish(find_scheduling(oracle, form) for form in forms)
    return forms, [form.value for form in firsts]


def _seeds(chip: str) -> list[int]:
    """A chip's file has only the seeds that its parent lacks."""
    path = SEEDS / f"{chip}.txt"
    own = [int(line, 16) for line in path.read_text().split()] if path.exists() else []
    return [*_seeds(PARENTS[chip]), *own] if chip in PARENTS else own


def _kept_uses(cache: Path, chip: str) -> Known:
    path = cache / f"{chip}.uses"
    return pickle.loads(path.read_bytes()) if path.exists() else {}

"""Uniform registers belong to the whole warp, though its threads may be in different places.

So where a warp may be split, a register that is written there can be spoilt for any thread in the
region. The rewrite may let values share such a register only if they shared one in the original.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from treadle.sass.check.divergence import split_blocks
from treadle.sass.check.meaning import Term
from treadle.sass.check.pairing import Pairing
from treadle.sass.check.uses import Uses
from treadle.sass.dialect import FILE_MASKS, Location, registers_in
from treadle.sass.schedule.code import Code, instruction_of

UNIFORM = FILE_MASKS["UR"] | FILE_MASKS["UP"]
_INDEXES = frozenset(location.index for location in registers_in(UNIFORM))


def check_sharing(uses: Uses) -> None:
    """If the whole function would pass as one region, nothing need be known of divergence."""
    if any(_spoilt(uses, uses.old.order)):
        for region in split_blocks(uses.old):
            for at, location in _spoilt(uses, sorted(region)):
                problem = (
                    f"writes {location.name} while the warp may be split, and other threads need it"
                )
                raise uses.pairing.new.rejection(at, problem)


def check_collectives(pairing: Pairing) -> None:
    """Threads that meet from several collectives may all run one copy, so none may change."""
    old, new = pairing.old, pairing.new
    for at in old.special:
        if "COLLECTIVE" in instruction_of(old.shapes[at]).modifiers and at in old.targets:
            now = pairing.origins.index(at)
            if _inside(old, at) != _inside(new, now):
                raise new.rejection(now, "starts a collective whose instructions have changed")


def _inside(code: Code, at: int) -> list[object]:
    shapes = code.shapes[at + 1 : code.targets[at]]
    return [code.shapes[at].reads, *(s.word for s in shapes if instruction_of(s).mnemonic != "NOP")]


def _spoilt(uses: Uses, blocks: Iterable[int]) -> Iterator[tuple[int, Location]]:
    """The writes in these blocks to registers that stand for anything but one old register."""
    pairing = uses.pairing
    stands_for: dict[Term, set[Term | None]] = {}
    writers: dict[Location, int] = {}
    for start in blocks:
        for old, new in uses.entries.get(start, ()):
            if new in _INDEXES:
                stands_for.setdefault(new, set()).add(old)
        last = start - 1
        for at in pairing.spans[start]:
            shape, origin = pairing.new.shapes[at], pairing.origins[at]
            if (shape.used | shape.defined) & UNIFORM:
                is_in_place = last < origin <= uses.old.ends[start]
                last = origin if is_in_place else last
                for before, now in _counterparts(pairing, at, origin if is_in_place else None):
                    stands_for.setdefault(now.index, set()).add(before)
                writers.update(dict.fromkeys(registers_in(shape.defined & UNIFORM), at))
    for location, at in writers.items():
        olds = stands_for[location.index]
        if len(olds) > 1 or None in olds:
            yield at, location


def _counterparts(
    pairing: Pairing, at: int, origin: int | None
) -> Iterator[tuple[int | None, Location]]:
    """Each uniform register that an instruction names, with the one that it named before."""
    new = pairing.new.shapes[at]
    old = None if origin is None else pairing.old.shapes[origin]
    for olds, news in (
        (old.reads if old else [], new.reads),
        (old.writes if old else [], new.writes),
    ):
        olds, news = ([r for r in side if r.bit & UNIFORM] for side in (olds, news))
        for place, location in enumerate(news):
            yield olds[place].index if len(olds) == len(news) else None, location

"""Finds each block and instruction of the original in the rewrite, and compares their flow.

Where a block now starts is read from the words that lead to it, and all of them must agree.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import lru_cache
from itertools import chain

from treadle.sass.check.declarations import Added, Declaration, Fused, Removed, Replaced
from treadle.sass.check.meaning import Term, copied
from treadle.sass.dialect import Shape
from treadle.sass.dialect.shapes import JUMPS, WORD, shapes_for
from treadle.sass.isa import Immediate
from treadle.sass.isa.forms import OPCODE
from treadle.sass.schedule.code import Code, Rejected, instruction_of, key_of
from treadle.sass.schedule.kinds import is_pure, is_removable

Copies = dict[int, tuple[Term, ...]]  # By instruction, where each of its results comes from.


class Pairing:
    """`twins` maps the rewrite's instructions to the original's, without copies and NOPs.

    `shapes` are the original's, as declared. `spans` has the rewrite's part of each old block.
    """

    def __init__(self, old: Code, new: Code, declared: Iterable[Declaration]) -> None:
        self.old, self.new = old, new
        self.declared: dict[Hashable, list[Declaration]] = {}
        self.shapes = list(old.shapes)
        self._olds = {key: at for at, key in enumerate(old.keys)}
        for each in declared:
            self.declared.setdefault(key_of(each.op), []).append(each)
            if isinstance(each, Replaced) and (at := self._olds.get(key_of(each.op))) is not None:
                self.shapes[at] = shapes_for(old.arch).of(each.instruction)
                if self.shapes[at].flow != old.shapes[at].flow:
                    raise old.rejection(at, "cannot be replaced: control flow would change")
        self.origins = [self._olds.get(key, -1) for key in new.keys]
        self.old_copies, self.new_copies = _copies(old, self.shapes), _copies(new, new.shapes)
        self.twins = {
            at: origin
            for at, origin in enumerate(self.origins)
            if origin >= 0 and at not in self.new_copies and origin not in self.old_copies
        }
        self._news = {origin: at for at, origin in self.twins.items()}
        self._check_presence()
        self.spans = self._spans()
        self._check_order()
        if any(start != span.start for start, span in self.spans.items()):
            self._follow_addresses()

    def origin_of(self, key: Hashable) -> int | None:
        return self._olds.get(key)

    def _says(self, key: Hashable, kind: type) -> bool:
        return any(isinstance(each, kind) for each in self.declared.get(key, ()))

    def _check_presence(self) -> None:
        old, new = self.old, self.new
        for at in sorted(set(range(len(old.keys))) - self._news.keys() - self.old_copies.keys()):
            if not self._says(old.keys[at], Removed):
                raise old.rejection(at, "is gone, but was not declared removed")
            if not is_removable(instruction_of(self.shapes[at])):
                raise old.rejection(at, "cannot be removed: it does more than write registers")
        for at in sorted(set(range(len(new.keys))) - self.twins.keys() - self.new_copies.keys()):
            if new.shapes[at].flow or not self._says(new.keys[at], Added):
                raise new.rejection(at, "is not in the original")
        for at, origin in self.twins.items() if old.relocations or new.relocations else ():
            if new.relocations.get(at) != old.relocations.get(origin):
                raise new.rejection(at, "has another relocation")
            if at in new.relocations and (new.shapes[at].word ^ old.shapes[origin].word) & OPCODE:
                raise new.rejection(at, "must keep its form, since the linker writes into it")
        for each in chain.from_iterable(self.declared.values()) if old.relocations else ():
            source = self._olds.get(key_of(each.product), -1) if isinstance(each, Fused) else -1
            if source in old.relocations:
                raise old.rejection(source, "cannot be fused, since the linker writes into it")

    def _spans(self) -> dict[int, range]:
        old, new = self.old, self.new
        if len(old.symbols) != len(new.symbols):
            raise Rejected(new.name, "it has other subroutines")
        places = {0: 0, len(old.keys): len(new.keys)}
        for before, now in zip(old.symbols, new.symbols, strict=True):
            places[before] = now
        for at in old.special:
            twin = self._news[at]
            olds, news = _leads(old, at), _leads(new, twin)
            one, other = old.shapes[at], new.shapes[twin]
            is_aimed_alike = at in old.targets or one.distance == other.distance
            if len(olds) != len(news) or one.flow != other.flow or not is_aimed_alike:
                raise new.rejection(twin, "no longer goes where it went")
            for before, now in zip(olds, news, strict=True):
                if places.setdefault(before, now) != now:
                    raise new.rejection(twin, "no longer goes where it went")
        spans = {start: range(places[start], places[end + 1]) for start, end in old.ends.items()}
        for start, span in spans.items():
            if span.stop < span.start:
                raise old.rejection(start, "starts a block that is now out of order")
        return spans

    def _check_order(self) -> None:
        new, twins, last = self.new, self.twins, -1
        for start, span in self.spans.items():
            end = self.old.ends[start]
            for at in span:
                origin = twins.get(at)
                if origin is None:
                    continue
                if not start <= origin <= end:
                    raise new.rejection(
                        at, "is now in another block: a branch has gone astray, or it has"
                    )
                if not _is_pure(new.shapes[at]) or not _is_pure(self.shapes[origin]):
                    if origin < last:
                        raise new.rejection(
                            at, f"has changed places with {self.old.describe(last)}"
                        )
                    last = origin

    def _follow_addresses(self) -> None:
        """Code has moved. A MOV of an address must now hold the new one, and none may hide."""
        old = self.old
        places = {origin: at for at, origin in enumerate(self.origins)}
        for at in old.special:
            if old.shapes[at].distance is not None and at not in (*old.targets, *old.relocations):
                raise old.rejection(at, "points outside the function, whose code has moved")
        for call, callee in old.calls.items():
            block = range(old.block_of(call), call + 1)
            counters = [at for at in block if instruction_of(old.shapes[at]).mnemonic == "LEPC"]
            is_found = any(at in old.targets for at in counters)
            is_found |= any(at in old.relocations for at in block[:-1])
            addresses = {at: self._news[at] for at in counters if at not in old.targets}
            addresses[call + 1] = self._news[call] + 1
            for before, now in addresses.items():
                for at in block:
                    if self.old_copies.get(at) == (Immediate(before * WORD),):
                        is_found |= before > call
                        self.old_copies[at] = (("address", before),)
                        if self.new_copies.get(places.get(at, -1)) == (Immediate(now * WORD),):
                            self.new_copies[places[at]] = self.old_copies[at]
            if not is_found or (callee is None and call in old.targets):
                raise old.rejection(call, "uses an address that was not found, and code has moved")


def _leads(code: Code, at: int) -> list[int]:
    """Each place that an instruction makes the start of a block."""
    named = [code.targets[at]] if at in code.targets else []
    return [*named, *code.tables.get(at, ()), *[at + 1] * (code.shapes[at].flow in JUMPS)]


def _copies(code: Code, shapes: list[Shape]) -> Copies:
    found = {at: terms for at, terms in enumerate(map(copied, shapes)) if terms is not None}
    return {at: terms for at, terms in found.items() if at not in code.relocations}


@lru_cache(maxsize=1 << 16)
def _is_pure(shape: Shape) -> bool:
    return is_pure(instruction_of(shape))

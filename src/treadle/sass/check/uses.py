"""Proves that each instruction of a rewrite reads the values that it read in the original.

Both versions of a block are run on terms. Each operand then gives an equation between an old and
a new term, which is true, false, or about the registers at the start of the block. One of those
is carried back along every edge until it is true or false. The method is Rideau and Leroy's, in
"Validating register allocation and spilling" (2010).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from treadle.sass.check import meaning
from treadle.sass.check.declarations import Fused, MadeUniform, Modified, Swapped
from treadle.sass.check.meaning import Meaning, Mismatch, Term
from treadle.sass.check.pairing import Copies, Pairing
from treadle.sass.dialect import REGISTERS, Shape, registers_in
from treadle.sass.dialect.conventions import CALLEE_SAVED
from treadle.sass.dialect.flow import reached
from treadle.sass.schedule.code import Rejected, instruction_of, key_of

RESULT = 1 << 10  # An instruction's results are numbered from its own number, plus 1, times this.
ANYTHING = ("anything",)  # What the rewrite may have where the original's register was never set.

Held = dict[Term, Term]  # The registers that a block writes, with their terms at its end.
Equations = dict[tuple[Term, Term], int]  # Each with an instruction of the rewrite that needs it.


class Uses:
    """`entries` has the equations that hold at the start of each of the original's blocks."""

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self.old = old = pairing.old
        self.entries: dict[int, Equations] = {start: {} for start in old.order}
        self._fresh: dict[int, Equations] = {start: {} for start in old.order}
        self._held: dict[int, tuple[Held, Held]] = {}
        self._written: dict[int, tuple[set[Term], set[Term]]] = {}
        self._before: dict[int, list[int]] = {start: [] for start in old.ends}
        self._callers: dict[int | None, list[int]] = {}
        for start in old.order:
            self._compare(start)
            for successor in old.local[start]:
                self._before[successor].append(start)
            if old.ends[start] in old.calls:
                self._callers.setdefault(old.calls[old.ends[start]], []).append(start)
        self._keep_conventions()
        while any(self._fresh.values()):
            for start in reversed(old.order):
                if fresh := self._fresh[start]:
                    self._fresh[start] = {}
                    self._carry_back(start, fresh)

    def _compare(self, start: int) -> None:
        pairing, new = self.pairing, self.pairing.new
        block, span, twins = (
            range(start, self.old.ends[start] + 1),
            pairing.spans[start],
            pairing.twins,
        )
        old_held, old_reads = _run(pairing.shapes, block, block, pairing.old_copies)
        names = [twins.get(at, len(pairing.shapes) + at) for at in span]
        new_held, new_reads = _run(new.shapes, span, names, pairing.new_copies)
        self._held[start] = old_held, new_held
        known, fresh = self.entries[start], self._fresh[start]
        for at, terms in new_reads.items():
            if (origin := twins.get(at)) is None:
                continue
            pairs: Iterable[tuple[Term, Term]] = zip(old_reads[origin], terms, strict=False)
            shapes = pairing.shapes[origin], new.shapes[at]
            if new.keys[at] in pairing.declared or not self._is_alike(*shapes):
                try:
                    wanted = self._declared(origin, at, old_reads)
                    pairs = meaning.equations(wanted, meaning.meaning(shapes[1], terms))
                except Mismatch as error:
                    raise new.rejection(
                        at, f"{error}; it was {self.old.describe(origin)}"
                    ) from None
            for pair in pairs:
                one, other = pair
                if (one != other or (type(one) is int and one < RESULT)) and pair not in known:
                    self._equate(one, other, at, known, fresh)

    def _is_alike(self, old: Shape, new: Shape) -> bool:
        isa = self.old.isa
        return old is new or meaning.skeleton(isa, old) == meaning.skeleton(isa, new)

    def _declared(self, origin: int, at: int, reads: dict[int, list[Term]]) -> Meaning:
        """What the original's instruction is said to have become."""
        pairing = self.pairing
        wanted = meaning.meaning(pairing.shapes[origin], reads[origin])
        for change in pairing.declared.get(pairing.new.keys[at], ()):
            if isinstance(change, Modified):
                wanted = meaning.modified(wanted, change)
            elif isinstance(change, Swapped):
                wanted = meaning.swapped(wanted, change)
            elif isinstance(change, MadeUniform):
                wanted = meaning.made_uniform(
                    wanted, instruction_of(pairing.new.shapes[at]).mnemonic
                )
            elif isinstance(change, Fused):
                source = pairing.origin_of(key_of(change.product))
                if source is None or source not in reads:
                    raise Mismatch("fuses a product that was not in its block")
                shape = pairing.shapes[source]
                product = meaning.meaning(shape, reads[source])
                for other in pairing.declared.get(key_of(change.product), ()):
                    product = (
                        meaning.modified(product, other) if isinstance(other, Modified) else product
                    )
                results = tuple((source + 1) * RESULT + k for k in range(len(shape.writes)))
                wanted = meaning.fused(wanted, product, results)
        return wanted

    def _equate(self, old: Term, new: Term, user: int, known: Equations, fresh: Equations) -> None:
        """Settles an equation, or leaves it for the start of its block."""
        if _is_register(old):
            new = ANYTHING if isinstance(new, int) and new >= RESULT else new
        elif old == new:
            return
        elif isinstance(old, int) or not _is_register(new):
            raise self._wrong(user, old)
        if (old, new) not in known:
            known[old, new] = fresh[old, new] = user

    def _wrong(self, user: int, old: Term) -> Rejected:
        if _is_register(old):
            source = f"what {REGISTERS[old].name} held on entry or after a call"  # type: ignore[index]
        elif isinstance(old, int):
            source = f"the result of {self.old.describe(old // RESULT - 1)}"
        else:
            source = "an address in the code" if old[0] == "address" else "the same constant"
        return self.pairing.new.rejection(user, f"no longer gets {source}")

    def _require(self, start: int, equations: Equations) -> None:
        """These must hold at the end of a block."""
        (old_held, new_held), known, fresh = (
            self._held[start],
            self.entries[start],
            self._fresh[start],
        )
        for pair, user in equations.items():
            old, new = pair
            if old in old_held or new in new_held:
                self._equate(old_held.get(old, old), new_held.get(new, new), user, known, fresh)
            elif pair not in known:
                known[pair] = fresh[pair] = user

    def _carry_back(self, start: int, equations: Equations) -> None:
        code = self.old
        for before in self._before[start]:
            if code.ends[before] in code.calls:
                self._across_call(before, equations)
            else:
                self._require(before, equations)
        for caller in self._callers.get(start, ()):
            self._require(caller, equations)
        # A kernel starts with nothing in its registers.
        for (old, new), user in equations.items() if start in code.exposed else ():
            if old != new and (start or not code.is_entry or not _is_register(old)):
                raise self._wrong(user, old)

    def _across_call(self, caller: int, equations: Equations) -> None:
        """What a callee cannot touch passes it by, so that its callers' values stay apart."""
        code = self.old
        callee = code.calls[code.ends[caller]]
        if callee is None:
            for pair, user in equations.items():
                touched = (t for t in pair if isinstance(t, int) and not CALLEE_SAVED >> t & 1)
                if pair[0] != pair[1] and any(True for _ in touched):
                    raise self._wrong(user, pair[0])
            return self._require(caller, equations)
        olds, news = self._written.get(callee) or self._written.setdefault(
            callee, self._writes(callee)
        )
        inner = {
            pair: user for pair, user in equations.items() if pair[0] in olds or pair[1] in news
        }
        for last in code.returns[callee]:
            self._require(last, inner)
        if not code.shapes[code.ends[caller]].is_conditional:
            equations = {pair: user for pair, user in equations.items() if pair not in inner}
        return self._require(caller, equations)

    def _writes(self, callee: int) -> tuple[set[Term], set[Term]]:
        blocks = reached([callee], self.old.onward)
        olds, news = (
            set[Term]().union(*(self._held[b][side] for b in blocks if b in self._held))
            for side in (0, 1)
        )
        if not set(blocks).isdisjoint(self._callers.get(None, ())):
            olds = news = set(range(len(REGISTERS)))
        return olds, news

    def _keep_conventions(self) -> None:
        """Code out of sight may read any register, and so must find each where it was."""
        code, new = self.old, self.pairing.new
        named = written = 0
        for shape in set(self.pairing.shapes) if code.departures else ():
            named |= shape.used | shape.defined
        for shape in set(new.shapes) if code.departures else ():
            written |= shape.defined
        for start in self._held.keys() & map(code.block_of, code.departures):
            user = self.pairing.spans[start][-1]
            self._require(start, {(r.index, r.index): user for r in registers_in(named | written)})


def _is_register(term: Term) -> bool:
    return isinstance(term, int) and term < RESULT


def _run(
    shapes: Sequence[Shape], span: range, names: Iterable[int], copies: Copies
) -> tuple[Held, dict[int, list[Term]]]:
    """Also returns the terms that each instruction reads, unless it is a copy."""
    held: Held = {}
    reads, get = {}, held.get
    for at, name in zip(span, names, strict=True):
        shape = shapes[at]
        if at in copies:
            terms = [get(term, term) for term in copies[at]]
            held.update(zip([location.index for location in shape.writes], terms, strict=True))
            continue
        reads[at] = [get(location.index, location.index) for location in shape.uses]
        result = (name + 1) * RESULT
        for location in shape.writes:
            held[location.index] = result
            result += 1
    return held, reads

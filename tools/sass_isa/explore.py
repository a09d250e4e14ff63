"""Grows a chip's forms from seeds: words that compilers emit, a sweep, and their neighbours."""

from __future__ import annotations

import heapq
import random
import sys
from collections import Counter
from collections.abc import Iterable
from itertools import count

from tools.sass_isa.learner import FREE, Learner
from tools.sass_isa.numbers import bits_of
from tools.sass_isa.oracle import Job, Oracle, plain
from treadle.sass.isa.forms import OPCODE, Form

MOST_GUESSES = 3  # Forms of one opcode and layout that no compiler's word asked for.
FEW_JOBS = 24
OPERAND_BITS = (1 << 72) - 1
EXTENDED = 1 << 91  # In effect a thirteenth bit of the opcode.


class Explorer:
    """One form of each opcode and layout is learnt at a time, the least far-fetched first."""

    def __init__(self, oracle: Oracle, reach: int) -> None:
        self.oracle = oracle
        self.reach = reach  # How many steps from a compiler's word a form may lie.
        self.forms: dict[int, list[Form]] = {}
        self.depths: dict[Form, int] = {}
        self.failed: list[int] = []
        self._waiting: dict[object, list[tuple[int, int, int]]] = {}
        self._busy: set[object] = set()
        self._guesses: Counter[object] = Counter()
        self._seen: set[int] = set()
        self._order = count()

    def form_of(self, word: int) -> Form | None:
        return next((form for form in self.forms.get(word & OPCODE, ()) if form.holds(word)), None)

    def add(self, words: Iterable[int], depth: int) -> None:
        """Queue words that the oracle knows."""
        for word in words:
            if word not in self._seen and (tokens := self.oracle[word]):
                self._seen.add(word)
                queue = self._waiting.setdefault((word & (OPCODE | EXTENDED), *tokens[:2]), [])
                heapq.heappush(queue, (depth, next(self._order), word))

    def run(self, jobs: list[Job[None]]) -> None:
        while True:
            # Starting nvdisasm is dear, so a last few guesses are not worth more rounds.
            guessing = len(jobs) >= FEW_JOBS
            for key, queue in self._waiting.items():
                while queue and key not in self._busy:
                    depth, _, word = heapq.heappop(queue)
                    if (
                        not depth or (guessing and self._guesses[key] < MOST_GUESSES)
                    ) and not self.form_of(word):
                        self._guesses[key] += bool(depth)
                        self._busy.add(key)
                        jobs.append(self._learn(key, word, depth))
            if not jobs:
                return
            jobs = self.oracle.step(jobs)
            state = f"{len(self.depths)} forms, {len(jobs)} jobs, {len(self.oracle.texts)} probes"
            print(f"{self.oracle.chip}: {state}", file=sys.stderr)

    def _learn(self, key: object, seed: int, depth: int) -> Job[None]:
        pinned = 0
        for _ in range(2):
            learner = Learner(self.oracle, seed, pinned, OPERAND_BITS if depth else 0)
            yield from learner.find_fields()
            if not self.form_of(learner.word) and (form := (yield from learner.complete())):
                self.forms.setdefault(seed & OPCODE, []).append(form)
                self.depths[form] = depth
                if depth < self.reach:
                    self.add((w for w in learner.neighbours if not form.holds(w)), depth + 1)
            if self.form_of(seed) or not (pinned := learner.specials_of_seed()):
                break
        if not depth and not self.form_of(seed):
            self.failed.append(seed)
        self._busy.remove(key)

    def sweep(self) -> Job[None]:
        """Try every opcode, and mend the words that have reserved values by flipping bits."""
        generator = random.Random(0)
        fills = [0, 7 << 81 | 7 << 87, 0x3F << 81 | 15 << 87 | 4 << 73]
        fills += [generator.getrandbits(19) << 72 for _ in range(3)]
        opcodes = [opcode | high for opcode in range(OPCODE + 1) for high in (0, EXTENDED)]
        words = [plain(opcode | fill) for opcode in opcodes for fill in fills]
        yield words
        best: dict[int, tuple[int, int]] = {}
        for _ in range(4):
            valid = {w & (OPCODE | EXTENDED) for w in words if self.oracle.reserved(w) == 0}
            firsts = {w & (OPCODE | EXTENDED): w for w in reversed(words) if self.oracle[w]}
            self.add(firsts.values(), max(self.reach, 1))
            for word in words:
                if reserved := self.oracle.reserved(word):
                    opcode = word & (OPCODE | EXTENDED)
                    best[opcode] = min(best.get(opcode, (reserved, word)), (reserved, word))
            best = {opcode: found for opcode, found in best.items() if opcode not in valid}
            flips = list(bits_of(FREE & ~EXTENDED))
            words = [word ^ bit for _, word in best.values() for bit in flips]
            yield words

"""Random Loom kernels whose ops come from the op table, in the control flow of `random_kernels`.

An operand is an earlier result, a constant or a loaded edge value. What a device may choose, which
is a NaN's bits, some zeros' signs and a math function's last places, never reaches a later op.
"""

import re
from collections import defaultdict
from functools import cache, lru_cache

import numpy as np
import op_cases
from op_trials import Case, Ledger, draw, split
from random_kernels import BARRIER, TYPES, Generator, Name, type_of

from treadle.devices import Library, device_named
from treadle.loom.dialects import OPS
from treadle.loom.text import parse_text

CHIPS = "gfx1201", "gfx1100"
# The sort "index" is never negative, so the table's indices have a sort of their own.
SORTS = {type: sort for sort, type in TYPES.items()} | {"index": "index/any"}
FRAGMENTS = re.compile(r"vector\.(fragment|mma)")
SEES_BITS = re.compile(r"bitcast|copysign|buffer\.fill")
ROWS = sorted(op_cases.runnable_rows())
LANEWISE = [name for name in ROWS if OPS[name].lanewise]
ROUND = 50  # Each row is due once in this many seeds.


@cache
def lanewise_cases(name, element, width):
    def widened(types):
        return tuple(type.replace("<2x", f"<{width}x") for type in types)

    cases = filter(op_cases.verifies, op_cases.of_row(OPS[name], element))
    return [x._replace(inputs=widened(x.inputs), results=widened(x.results)) for x in cases]


@cache
def by_rows(suite, *arguments):
    """A suite's cases, grouped so that an op with many of them is drawn no more often."""
    groups = defaultdict(list)
    for case in suite(*arguments):
        groups[frozenset(op_cases.rows_in(case.text))].append(case)
    return groups


class TableGenerator(Generator):
    """`source` is the kernel, and `chips` are those that can run it."""

    more_parameters = ", %given: buffer, %out: buffer"

    def __init__(self, seed):
        super().__init__(seed)
        self.chip, self.chips = CHIPS[seed % 2], CHIPS
        self.due = ROWS[seed % ROUND :: ROUND]
        if any(map(FRAGMENTS.search, self.due)):
            self.size, self.items = (64, 1, 1), 64
            self.lanes = 32 if self.chip == "gfx1201" else self.lanes
        self.tiles = self.items % self.lanes == 0 and (self.chip, self.lanes) != ("gfx1201", 64)
        self.elements = self.rng.choices([*op_cases.TYPES, "f32", "f32", "i32", "i64"], k=3)
        self.width = self.rng.choice([1, 2, 2, 3, 4, 4, 5, 8, 16])
        for element in self.elements:
            self.sorts += [self.sort_of(element), self.sort_of(f"vector<{self.width}x{element}>")]
        self.ledger = Ledger(self.lines, max(self.groups * self.items, 32), "given")
        self.support, self.left = set(), False
        self.source = self.text() + "\n".join(sorted(self.support))

    def sort_of(self, type):
        return SORTS.get(type, type)

    # Operands

    def loaded(self, spec, uniform=False):
        type, rng = spec.partition("/")[0], self.rng
        name = self.fresh(self.sort_of(type), uniform)
        values = draw(spec, 600, rng.randrange(99))[rng.sample(range(600), self.ledger.rows)]
        self.ledger.load(name.text[1:], values, type, "%group" if uniform else "%id")
        self.names.append(name)
        return name

    def literal(self, type, number):
        shape, scalar = split(type)
        dialect = "vector" if shape else "index" if type in ("index", "offset") else "scalar"
        if scalar.family == "float":
            number = float(number)
        else:
            number = abs(int(number)) % 2**63 if scalar.name == "offset" else int(number)
        return self.let(self.sort_of(type), f"{dialect}.constant {number} : {type}")

    def pick(self, sort, uniform=False):
        if any(name.sort == sort for name in self.names):
            return super().pick(sort, uniform)
        return self.loaded(type_of(sort))

    def operand(self, spec):
        rng, (type, _, how) = self.rng, spec.partition("/")
        roll, span = rng.random(), re.fullmatch(r"(-?\d+)\.\.(\d+)", how)
        if roll < 0.2 and how not in ("distinct", "sparse"):
            return self.literal(type, rng.choice(draw(spec, 500, 0)[:, 0]))
        if roll < 0.7 and span and type == "index":
            low, high = map(int, span.groups())
            text = f"index.add {self.below(high - low + 1)}, {self.constant(low)} : index"
            return self.let("index/any", text, uniform=False)
        if roll < 0.8 and not how:
            return self.pick(
                rng.choice([type, "index/any"]) if type == "index" else self.sort_of(type)
            )
        return self.loaded(spec, how != "sparse" and rng.random() < 0.3)

    def settled(self, value, test):
        """A float with +0 in place of each element that passes a comparison with zero."""
        type = type_of(value.sort)
        shape, scalar = split(type)
        if scalar.family != "float":
            return value
        zero, found = self.literal(type, 0), self.fresh("mask")
        dialect, select = ("vector", "vector") if shape else ("scalar", "scf")
        arrow = f" -> {type.replace(scalar.name, 'i1')}" * bool(shape)
        self.lines.append(f"{found} = {dialect}.cmpf {test}, {value}, {zero} : {type}{arrow}")
        return self.let(value.sort, f"{select}.select {found}, {zero}, {value} : {type}", value)

    # Statements

    def apply(self, case):
        if self.depth and "sparse" in (case.memory or ""):
            return  # A loop could add enough to a shared cell to round.
        if FRAGMENTS.search(case.text):
            self.chips = (self.chip,)
        operands = [self.operand(spec) for spec in case.inputs]
        if SEES_BITS.search(case.text):
            operands = [self.settled(value, "uno") for value in operands]
        self.count += 1
        self.support.add(case.support)
        results = self.ledger.write(self.count, case, operands)
        if "kernel.barrier" in case.text:
            self.lines.append(BARRIER)
        for text, type in zip(results, case.results, strict=True):
            if case.ulps or self.rng.random() < 0.7:
                self.ledger.keep(text, type, case)
            if not case.ulps:
                name = Name(text, self.sort_of(type), False)
                if case.signed_zeros or split(type)[1].family != "float":
                    self.names.append(name)
                else:
                    self.settled(name, "oeq")

    def choices(self, element):
        """Groups of the cases that may stand here, in suites. One that is repeated is more likely."""
        number = element if element in op_cases.INTEGERS + op_cases.FLOATS else "i64"
        suites = [(op_cases.values, element)] * 6 + [(op_cases.accesses, element)] * 3
        suites += [(op_cases.atomics, number)] * 2 * (number != "i1")
        suites += [(op_cases.buffers,), (op_cases.control,)] * 2 + [(op_cases.packed_dots,)]
        suites += [(op_cases.subgroup, number)] * 2 + [(op_cases.votes, "subgroup")]
        if self.together:
            suites += [(op_cases.workgroup, number)] * 2
            suites += [(op_cases.votes, "workgroup"), (op_cases.barriers,)]
        if self.together and self.tiles and not self.left:
            suites += [(op_cases.exact_matrices, self.lanes, self.chip[:5])] * 2
        return [by_rows(*suite) for suite in suites]

    def cases_of(self, name, element):
        if OPS[name].lanewise:
            return lanewise_cases(name, element, self.width)
        groups = (item for suite in self.choices(element) for item in suite.items())
        return [case for rows, cases in groups if name in rows for case in cases]

    def due_row(self):
        name = self.due.pop()
        for element in self.elements + self.rng.sample(op_cases.TYPES, len(op_cases.TYPES)):
            if cases := self.cases_of(name, element):
                return self.apply(self.rng.choice(cases))
        if self.depth:  # It may need the whole workgroup.
            self.due.insert(0, name)

    def lanewise(self):
        rng, cases = self.rng, []
        while not cases or cases[0].ulps:  # Math compiles slowly, so it waits until it is due.
            cases = self.cases_of(rng.choice(LANEWISE), rng.choice([*self.elements, "i32"]))
        self.apply(rng.choice(cases))

    def other_row(self):
        suite = self.rng.choice(self.choices(self.rng.choice(self.elements)))
        self.apply(self.rng.choice(self.rng.choice(list(suite.values()))))

    def store(self, value=None):
        value = value or self.pick(self.rng.choice(self.sorts))
        if value.sort in TYPES:
            super().store(value)
        else:
            self.ledger.keep(value.text, type_of(value.sort), Case("a value"))

    def leave(self):
        """Those that leave count as arrived, so the rest may still meet."""
        if any(map(FRAGMENTS.search, self.due)):
            return
        together = self.together
        super().leave()
        self.left, self.together = self.left or together != self.together, together

    def share(self):
        if not self.left:
            super().share()

    def weights(self):
        weights = {self.lanewise: 20, self.other_row: 12, self.due_row: 12 * bool(self.due)}
        return super().weights() | weights

    def statements(self, count):
        for _ in range(count):
            super().statements(1)
        while self.due and not self.depth:
            self.due_row()

    # Running

    def outcomes(self, device):
        """What the kernel writes on a device, for each of two divisors."""
        launch = Library(parse_text(self.source, "random.loom"), device).launcher("random")
        outs = {n: np.append(self.ledger.outputs.bytes(), np.uint8(0)) for n in (5, 70)}
        given = np.append(self.ledger.inputs.bytes(), np.uint8(0))
        return [(self.run(launch, n, given, out), out) for n, out in outs.items()]


@lru_cache(1)
def _expected(seed):
    generator = TableGenerator(seed)
    return generator, generator.outcomes(device_named("reference"))


def differences(seed, target):
    """A line for each way in which `cpu`, or the emulator of a chip, differs from `reference`."""
    generator, expected = _expected(seed)
    if target in CHIPS and target not in generator.chips:
        return []
    device = device_named("amdgpu:emulator", target) if target in CHIPS else device_named(target)
    for wanted, got in zip(expected, generator.outcomes(device), strict=True):
        found = generator.ledger.compare([wanted[1], got[1]], target)
        if len(wrong := np.flatnonzero(wanted[0] != got[0])):
            found.append(f"{len(wrong)} words of %a, %b and %c differ, the first at {wrong[0]}")
        if found:
            return found
    return []

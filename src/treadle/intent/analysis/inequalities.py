"""Proves inequalities between polynomials of integers. Nothing here wraps.

An atom is a number that names an unknown; a polynomial's *lead* is its newest atom. A goal is
proved by replacing its lead with a bound from a fact that has the same lead, until intervals settle
it. Each new fact is also resolved against the opposite bounds of its lead, so that what it implies
of older atoms is kept. A proof that runs out of fuel has failed, which is always safe.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import copy
from math import gcd
from typing import Any, Self

Monomial = tuple[int, ...]


class Polynomial:
    """The coefficient of each product of atoms. A product is sorted, newest atom first."""

    __slots__ = ("lead", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {atoms: factor for atoms, factor in terms.items() if factor}
        self.lead = max((atoms[0] for atoms in self.terms if atoms), default=-1)

    @property
    def number(self) -> int | None:
        return self.terms.get((), 0) if self.lead < 0 else None

    def __add__(self, other: Polynomial | int) -> Polynomial:
        terms = dict(self.terms)
        for atoms, factor in ({(): other} if isinstance(other, int) else other.terms).items():
            terms[atoms] = terms.get(atoms, 0) + factor
        return Polynomial(terms)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + -other

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial({atoms: factor * other for atoms, factor in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                atoms = tuple(sorted(left + right, reverse=True))
                terms[atoms] = terms.get(atoms, 0) + a * b
        return Polynomial(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def split(self) -> tuple[Polynomial, Polynomial]:
        """`slope` and `rest`, such that this is `slope * lead + rest`."""
        lead = (self.lead,)
        slope = {atoms[1:]: factor for atoms, factor in self.terms.items() if atoms[:1] == lead}
        rest = {atoms: factor for atoms, factor in self.terms.items() if atoms[:1] != lead}
        return Polynomial(slope), Polynomial(rest)

    def reduced(self) -> Polynomial:
        """The simplest polynomial that is negative for the same integers."""
        common = gcd(*(factor for atoms, factor in self.terms.items() if atoms))
        if common < 2:
            return self
        return Polynomial({atoms: factor // common for atoms, factor in self.terms.items()})


def constant(number: int) -> Polynomial:
    return Polynomial({(): number})


class Inequalities:
    """Facts of the form `polynomial >= 0`. They are `absurd` if they contradict each other.

    An atom with `cases` equals what one of them gives; each first assumes what holds in its case.
    """

    def __init__(self) -> None:
        self.intervals: list[tuple[int, int]] = []
        self.facts: dict[int, tuple[Polynomial, ...]] = {}
        self.cases: dict[int, tuple[Callable[[Any], Polynomial], ...]] = {}
        self.extremes: dict[int, tuple[Polynomial, Polynomial]] = {}  # The atom is one of these.
        self.absurd = False
        self._fuel = [0]

    def fork(self) -> Self:
        """A copy that can learn more. It draws on the same fuel."""
        other = copy(self)
        other.intervals, other.facts = list(self.intervals), dict(self.facts)
        other.cases, other.extremes = dict(self.cases), dict(self.extremes)
        return other

    def refuel(self, steps: int = 600) -> None:
        self._fuel[0] = steps

    def spend(self) -> bool:
        self._fuel[0] -= 1
        return self._fuel[0] > 0

    def atom(self, low: int, high: int) -> Polynomial:
        self.intervals.append((low, high))
        return Polynomial({(len(self.intervals) - 1,): 1})

    def interval(self, polynomial: Polynomial) -> tuple[int, int]:
        least = most = 0
        for atoms, factor in polynomial.terms.items():
            low = high = factor
            for atom in atoms:
                corners = [a * b for a in (low, high) for b in self.intervals[atom]]
                low, high = min(corners), max(corners)
            least, most = least + low, most + high
        return least, most

    def equate(self, a: Polynomial, b: Polynomial) -> None:
        self.assume(a - b)
        self.assume(b - a)

    def assume(self, fact: Polynomial) -> None:
        fact = fact.reduced()
        low, high = self.interval(fact)
        lead, known = fact.lead, self.facts.get(fact.lead, ())
        self.absurd |= high < 0
        if low >= 0 or self.absurd or fact in known:
            return
        self.facts[lead] = (*known, fact)
        slope, rest = fact.split()
        sign = self._sign(slope, 0)
        if not sign or slope.lead == lead or not self.spend():
            return
        low, high = self.intervals[lead]
        if slope.number is not None:
            reach = self.interval(rest)[1] // abs(slope.number)
            self.intervals[lead] = (max(low, -reach), high) if sign > 0 else (low, min(high, reach))
        self.assume(slope * (high if sign > 0 else low) + rest)
        if slope.number is None and sign > 0 and low >= 0 and self.interval(rest)[1] < 0:
            self.assume(Polynomial({(lead,): 1}) - 1)  # A positive product has no factor of 0.
        for other in known:
            other_slope, other_rest = other.split()
            if other_slope.number is not None and other_slope.number * sign < 0:
                self.assume(rest * abs(other_slope.number) + other_rest * slope * sign)
        for one, another in (pair := self.extremes.get(lead, ())) and (pair, pair[::-1]):
            if lead in self.extremes and self.prove(-(slope * one + rest) - 1):
                del self.extremes[lead]
                self.equate(Polynomial({(lead,): 1}), another)

    def prove(self, goal: Polynomial) -> bool:
        """Whether `goal >= 0` certainly holds."""
        goal = goal.reduced()
        low, high = self.interval(goal)
        if low >= 0 or self.absurd:
            return True
        if high < 0 or not self.spend():
            return False
        slope, rest = goal.split()
        if slope.lead == goal.lead:
            return False
        sign = self._sign(slope, 0)
        for fact in reversed(self.facts.get(goal.lead, ())):
            own_slope, own_rest = fact.split()
            if own_slope == slope:
                if self.prove(rest - own_rest):
                    return True
            elif sign and own_slope.lead != goal.lead and self._sign(own_slope, 1) == sign:
                # With c >= 1: if c * (goal + 1) > |slope| * fact, then goal + 1 > 0.
                weaker = ((rest + 1) * own_slope - own_rest * slope) * sign - 1
                if self.prove(weaker):
                    return True
        if sign and self.prove(slope * self.intervals[goal.lead][sign < 0] + rest):
            return True
        cases = self.cases.get(goal.lead, ())
        return bool(cases) and all(self._prove_case(goal, case) for case in cases)

    def _prove_case(self, goal: Polynomial, case: Callable[[Self], Polynomial]) -> bool:
        inner = self.fork()
        del inner.cases[goal.lead]
        value = case(inner)
        inner.equate(Polynomial({(goal.lead,): 1}), value)
        slope, rest = goal.split()
        return inner.prove(slope * value + rest)

    def _sign(self, polynomial: Polynomial, least: int) -> int:
        """1 if it is at least `least`, -1 if its negation is, else 0."""
        if (number := polynomial.number) is not None:
            return (number > 0) - (number < 0)
        return 1 if self.prove(polynomial - least) else -int(self.prove(-polynomial - least))

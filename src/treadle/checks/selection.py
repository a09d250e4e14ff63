"""Choosing the cases, benchmarks and samples of a run from the plans of its files."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from treadle.checks.plan import MAX_SAMPLES, Benchmark, Case, Issue, Plan
from treadle.support.errors import Error


class Selection(NamedTuple):
    """An empty list of names takes everything. `sample` is not held to `limit`."""

    cases: Sequence[str] = ()
    benchmarks: Sequence[str] = ()
    sample: int | None = None
    limit: int = MAX_SAMPLES

    def ordinals(self, size: int) -> range:
        if self.sample is None:
            return range(min(size, self.limit))
        return range(self.sample, min(size, self.sample + 1))

    def cases_of(self, plan: Plan) -> list[Case]:
        return [case for case in plan.cases.values() if _takes(self.cases, case.name)]

    def benchmarks_of(self, plan: Plan) -> list[Benchmark]:
        return [plan.benchmarks[name] for name in self._named(plan) if name in plan.benchmarks]

    def case_issues(self, plan: Plan) -> list[Issue]:
        """The issues of the chosen cases and of their benchmarks."""
        return [issue for issue in plan.issues if _takes(self.cases, issue.case)]

    def benchmark_issues(self, plan: Plan) -> list[Issue]:
        """The issues of the chosen benchmarks' cases and of all the benchmarks of those."""
        cases = {plan.benchmarked[name] for name in self._named(plan)}
        return [issue for issue in plan.issues if issue.case in cases]

    def require_cases(self, plans: Sequence[Plan]) -> None:
        """Raises `Error` unless every name and the sample are found in some plan."""
        _require("check.case", self.cases, [name for plan in plans for name in plan.cases])
        cases = [case for plan in plans for case in self.cases_of(plan)]
        self._require_sample(case for case in cases if case.runnable)

    def require_benchmarks(self, plans: Sequence[Plan]) -> None:
        _require("check.case", self.cases, [name for plan in plans for name in plan.cases])
        known = [
            name
            for plan in plans
            for name, case in plan.benchmarked.items()
            if _takes(self.cases, case)
        ]
        scope = f" of @{', @'.join(self.cases)}" if self.cases else ""
        _require(f"check.benchmark{scope}", self.benchmarks, known)
        self._require_sample(each for plan in plans for each in self.benchmarks_of(plan))

    def _named(self, plan: Plan) -> list[str]:
        return [
            name
            for name in dict.fromkeys(self.benchmarks or plan.benchmarked)
            if name in plan.benchmarked and _takes(self.cases, plan.benchmarked[name])
        ]

    def _require_sample(self, chosen: Iterable[Case | Benchmark]) -> None:
        largest = max(chosen, key=lambda each: each.size, default=None)
        if largest is not None and self.sample is not None and self.sample >= largest.size:
            raise Error(
                f"error: --sample={self.sample} is out of range: "
                f"the samples of @{largest.name} are 0 to {largest.size - 1}"
            )


def _takes(names: Sequence[str], name: str) -> bool:
    return not names or name in names


def _require(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            from difflib import get_close_matches

            nearest = get_close_matches(name, known, n=5, cutoff=0)
            hint = f"; the nearest names are @{', @'.join(nearest)}" if nearest else ""
            raise Error(f"error: no {kind} is named @{name}{hint}")
    if not known:
        raise Error(f"error: the input has no {kind}")

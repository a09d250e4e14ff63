"""A run of benchmarks, as the stream of rows that upstream's JSONL format has.

A work item is one sample of one case, and benchmarks that select the same one share it. It is
verified once, and is timed only if it passes. Every other form of the report is made from the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from treadle.checks.measures import Method, time_sample
from treadle.checks.plan import Benchmark, Case, Plan
from treadle.checks.reports import Report, score
from treadle.checks.runner import Runner
from treadle.checks.selection import Selection
from treadle.support.errors import Error
from treadle.support.timing import percentile, spread_ppm


class Candidate(NamedTuple):
    """Sample `sweep` of the run's `number`th benchmark, which is sample `ordinal` of its case."""

    number: int
    benchmark: Benchmark
    sweep: int
    ordinal: int
    work_item: int

    @property
    def case(self) -> Case:
        return self.benchmark.case

    def identity(self) -> Report:
        """The fields that open every row about this candidate."""
        fields: Report = {
            "candidate_id": f"c{self.number}",
            "candidate_index": self.number,
            "work_item_index": self.work_item,
            "benchmark": self.benchmark.name,
            "case": self.case.name,
            "benchmark_sample_index": self.sweep,
            "case_sample_index": self.ordinal,
        }
        if self.case.parameters:
            fields["sample_id"] = f"s{self.ordinal}"
            fields["sample_index"] = self.ordinal
            fields["sample"] = {
                "sample_ordinal": self.ordinal,
                "parameter_count": len(self.case.parameters),
                "parameters": self.case.values(self.ordinal),
                "parameter_ordinals": self.case.positions(self.ordinal),
            }
        return fields


class Benchmarks:
    """The chosen benchmarks of one file. `summary` counts what the rows have said so far.

    `compiled` gives more fields for a case's `compile` row and its results, such as the paths of
    its artifacts.
    """

    def __init__(
        self,
        plan: Plan,
        selection: Selection,
        method: Method,
        compiled: Callable[[Runner, Case], Report],
    ) -> None:
        self.method = method
        self.compiled = compiled
        self.issues = selection.benchmark_issues(plan)
        self.candidates: list[Candidate] = []
        chosen = selection.benchmarks_of(plan)
        work_items: dict[tuple[str, int], int] = {}
        for number, benchmark in enumerate(chosen):
            for sweep in selection.ordinals(benchmark.size):
                ordinal = benchmark.case_ordinal(sweep)
                item = work_items.setdefault((benchmark.case.name, ordinal), len(work_items))
                self.candidates.append(Candidate(number, benchmark, sweep, ordinal, item))
        self.summary = {
            "planned": {
                "case_count": len(plan.cases),
                "benchmark_count": len(plan.benchmarked),
                "selected_benchmark_count": len(chosen),
                "logical_sample_count": len(self.candidates),
                "work_item_count": len(work_items),
            },
            "failures": {"row_count": len(self.issues), "failed_benchmark_count": 0},
            "correctness": {"sample_count": 0, "failed_sample_count": 0},
        }
        self._verdicts: dict[int, Report] = {}
        self._builds: dict[str, Report] = {}

    @property
    def failed(self) -> bool:
        return any(self.summary["failures"].values())

    def plan(self) -> Iterator[Report]:
        for issue in self.issues:
            report = issue.report()
            yield {
                "row": "failure",
                "stage": "planning",
                "kind": issue.kind,
                "message": report["message"],
                "planning_issue_count": 1,
                "planning_issues": [report],
            }
        for candidate in self.candidates:
            policy = self.method.report(candidate.case)
            planned = {"state": "planned", "measure": policy["measure"], "policy": policy}
            yield {"row": "plan", **candidate.identity(), **planned}

    def run(self, runner: Runner) -> Iterator[Report]:
        results: dict[int, Report] = {}
        for candidate in self.candidates:
            if candidate.work_item not in results:
                yield from self._verify(runner, candidate)
                results[candidate.work_item] = self._time(runner, candidate)
            yield self._result("benchmark", candidate, results[candidate.work_item])

    def compare(self, runner: Runner, interleave: str, repetitions: int) -> Iterator[Report]:
        """Time the candidates in turns, so that drift touches all alike. The first is the base."""
        for candidate in self.candidates:
            yield from self._verify(runner, candidate)
        unfit = [each for each in self.candidates if "state" in self._verdicts[each.work_item]]
        for candidate in unfit:
            yield self._result("benchmark", candidate, self._time(runner, candidate))
        if unfit:
            return
        baseline = self.candidates[0]
        shared = {
            "baseline_candidate_id": "c0",
            "comparison_group": baseline.benchmark.name,
            "method": interleave,
        }
        order = self.candidates * repetitions + [baseline] * (interleave == "ABABA")
        scores: list[list[Report]] = [[] for _ in self.candidates]
        for turn, candidate in enumerate(order):
            result = self._time(runner, candidate)
            yield {
                **self._result("benchmark.repetition", candidate, result),
                **shared,
                "order_index": turn,
                "repetition_index": len(scores[candidate.number]),
                "schedule_token": chr(ord("A") + candidate.number),
            }
            if result["state"] != "ok":
                return
            scores[candidate.number].append(score(result))
        for candidate in self.candidates[1:]:
            ratios = _ratios(scores[0], scores[candidate.number])
            yield {"row": "comparison", **candidate.identity(), **shared, **ratios}

    def _verify(self, runner: Runner, candidate: Candidate) -> Iterator[Report]:
        """Leaves a verdict on the work item, which has a `state` if it must not be timed."""
        case = candidate.case
        if candidate.work_item in self._verdicts:
            return
        verdict: Report = {"policy": self.method.report(case)}
        self._verdicts[candidate.work_item] = verdict
        if case.skip:
            verdict.update(state="skipped", skip_reason=case.skip)
            return
        if case.name not in self._builds:
            try:
                runner.compile(case)
            except Error as error:
                self._builds[case.name] = {}
                state = {"state": "failed", "diagnostics": [runner.issue("compile", error)]}
            else:
                self._builds[case.name] = self.compiled(runner, case)
                state = {"state": "ok", **self._builds[case.name]}
            yield {"row": "compile", **candidate.identity(), **state}
        sample = runner.run(case, candidate.ordinal)
        yield {"row": "sample", **candidate.identity(), "sample_result": sample}
        counts = {"sample_count": 1, "failed_sample_count": int(not sample["passed"])}
        for name, count in counts.items():
            self.summary["correctness"][name] += count
        verdict["correctness"] = {"state": "passed" if sample["passed"] else "failed", **counts}
        verdict.update(self._builds[case.name])
        for fault in (*sample["expectations"]["failures"], *sample.get("issues", ()))[:1]:
            failure = {"stage": "correctness", "kind": fault["kind"], "message": fault["message"]}
            verdict.update(state="failed", failure=failure)

    def _time(self, runner: Runner, candidate: Candidate) -> Report:
        verdict = self._verdicts[candidate.work_item]
        if "state" in verdict:
            return verdict
        try:
            evidence = time_sample(runner, candidate.case, candidate.ordinal, self.method)
        except Error as error:
            return {"state": "failed", **verdict, "failure": runner.issue("measure", error)}
        return {"state": "ok", **verdict, **evidence}

    def _result(self, row: str, candidate: Candidate, result: Report) -> Report:
        self.summary["failures"]["failed_benchmark_count"] += result["state"] == "failed"
        names = {"benchmark": candidate.benchmark.name, "case": candidate.case.name}
        return {"row": row, **candidate.identity(), "benchmark_result": {**names, **result}}


def require_comparable(candidates: Sequence[Candidate], names: Sequence[str]) -> None:
    """Raises `Error` unless each named benchmark is one sample, and all have equal parameters."""
    for name in names:
        count = sum(candidate.benchmark.name == name for candidate in candidates)
        if count != 1:
            raise Error(
                f"error: --compare takes one sample of each benchmark, all from one file, "
                f"but @{name} selects {count}; pin its parameters or give --sample"
            )
    first, *others = [candidate.case.values(candidate.ordinal) for candidate in candidates]
    for name, values in zip(names[1:], others, strict=True):
        if values != first:
            raise Error(
                f"error: --compare needs equal parameters, "
                f"but @{names[0]} has {first} and @{name} has {values}"
            )


def _ratios(baseline: list[Report], candidate: list[Report]) -> Report:
    """Each side's figure is the median over its turns."""
    report: Report = {
        "baseline_repetition_count": len(baseline),
        "candidate_repetition_count": len(candidate),
    }
    for figure in ("p50", "p90"):
        times = [sorted(turn[figure] for turn in side) for side in (baseline, candidate)]
        old, new = (max(percentile(side, 50), 1) for side in times)
        ratio, speedup = round(new / old, 6), round(old / new, 6)
        report |= {
            f"{figure}_ns": {"baseline": old, "candidate": new, "ratio": ratio, "speedup": speedup},
            f"ratio_{figure}": ratio,
            f"speedup_{figure}": speedup,
            f"baseline_{figure}_spread_ppm": spread_ppm(times[0]),
            f"candidate_{figure}_spread_ppm": spread_ppm(times[1]),
        }
    return report

"""The JSON documents of the two runners, with upstream's field names."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from treadle.checks.plan import Case, Issue

Report = dict[str, Any]

_LOGICAL = ("candidate_id", "candidate_index")


def encode(report: Report) -> bytes:
    """One line of strict JSON. Tensor elements, which may be NaN, appear only inside strings."""
    return json.dumps(report, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def correctness(cases: Sequence[Case], samples: list[Report], issues: Sequence[Issue]) -> Report:
    skipped = [{"case": case.name, **case.skip} for case in cases if case.skip]
    return {
        "format": "loom.test.v0",
        "case_count": len(cases),
        "sample_count": len(samples),
        "failed_sample_count": sum(not sample["passed"] for sample in samples),
        "skipped_case_count": len(skipped),
        "planning_issue_count": len(issues),
        "samples": samples,
        "skipped_cases": skipped,
        "planning_issues": [issue.report() for issue in issues],
    }


def snapshot(rows: Iterable[Report]) -> Report:
    """A benchmark run's rows as one document."""
    report: Report = {}
    benchmarks: dict[tuple[int, int], Report] = {}
    work_items: dict[int, Report] = {}
    lists: dict[str, list[Report]] = {}
    for row in rows:
        kind = row["row"]
        fields = _without(row, "row", "run_id")
        result = fields.pop("benchmark_result", {})
        if kind == "run":
            report |= _without(row, "row")
        elif kind == "device":
            report["device"] = fields
        elif kind == "summary":
            report["summary"] = fields["summary"]
        elif kind == "failure":
            lists.setdefault("failures", []).append(fields)
        elif kind == "comparison":
            lists.setdefault("comparisons", []).append(fields)
        elif kind == "sample" and not row["sample_result"]["passed"]:
            lists.setdefault("failed_samples", []).append(fields)
        elif kind == "plan":
            key = row["candidate_index"], row["benchmark_sample_index"]
            benchmarks[key] = _without(fields, "policy", "sample")
            work_items.setdefault(row["work_item_index"], _without(fields, *_LOGICAL))
        elif result:
            key = row["candidate_index"], row["benchmark_sample_index"]
            benchmarks[key]["state"] = result["state"]
            work_items[row["work_item_index"]] |= _without(result, "benchmark")
            if kind == "benchmark.repetition":
                lists.setdefault("repetitions", []).append(fields | result)
    found = {"benchmarks": list(benchmarks.values()), "work_items": list(work_items.values())}
    return report | found | lists


def score(result: Report) -> Report:
    """The distribution that a benchmark's result is judged by."""
    measurement = result["measurement"]
    timing: Report = measurement[measurement["timing_interpretation"]["score"]]
    return timing


def _without(report: Report, *names: str) -> Report:
    return {name: value for name, value in report.items() if name not in names}

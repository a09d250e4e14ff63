"""`treadle test` and `iree-test-loom`: run the check cases of Loom files."""

from __future__ import annotations

import argparse
import sys
from time import perf_counter_ns

from treadle.checks import reports
from treadle.checks.plan import Case
from treadle.checks.reports import Report
from treadle.cli.checking import Input, Session, add_checking, counted, show_failures
from treadle.cli.python_flags import add_python, is_python
from treadle.cli.tool import run_tool, write_output
from treadle.support.timing import readable


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Run every sample of every check.case, and report those that fail."
    add_checking(parser, upstream)
    if not upstream:
        add_python(parser, "test")


def run(args: argparse.Namespace) -> int:
    if is_python(args, args.files):
        from treadle.cli import python_kernels

        return python_kernels.test(args)
    session = Session(args)
    session.selection.require_cases(session.plans)
    as_json = args.upstream or args.json
    start = perf_counter_ns()
    results = []
    for file in session.inputs:
        if session.selection.cases_of(file.plan) or session.selection.case_issues(file.plan):
            results.append(_run_file(session, file, as_json))
            if as_json:
                write_output("-", reports.encode(results[-1]))
    samples, failed, skipped, issues = (
        sum(result[f"{name}_count"] for result in results)
        for name in ("sample", "failed_sample", "skipped_case", "planning_issue")
    )
    if not as_json:
        parts = [
            f"{counted(samples - failed, 'sample')} passed",
            f"{failed} failed" if failed else "",
            f"{counted(skipped, 'case')} skipped" if skipped else "",
            counted(issues, "planning issue") if issues else "",
        ]
        time = readable(perf_counter_ns() - start)
        print(f"\n{', '.join(filter(None, parts))} on {args.device} in {time}")
    return 1 if failed or issues else 0


def main() -> int:
    return run_tool("iree-test-loom", configure, run)


def _run_file(session: Session, file: Input, as_json: bool) -> Report:
    """Beside JSON, people are told only of faults, and on stderr."""
    selection = session.selection
    runner, device = session.open(file)
    cases, issues = selection.cases_of(file.plan), selection.case_issues(file.plan)
    if not as_json:
        print(file.path, flush=True)
    samples = []
    for case in cases:
        ordinals = selection.ordinals(case.size) if case.runnable and not case.skip else ()
        found = [runner.run(case, ordinal) for ordinal in ordinals]
        samples += found
        if not as_json and (found or case.skip or not case.runnable):
            print(f"  {_verdict(case, found)}", flush=True)
        show_failures(found, sys.stderr if as_json else sys.stdout, "" if as_json else "    ")
    for issue in issues:
        print(issue.report()["message"], file=sys.stderr)
    return {**reports.correctness(cases, samples, issues), "source": file.path, "device": device}


def _verdict(case: Case, samples: list[Report]) -> str:
    if case.skip:
        return f"skip  @{case.name}: {case.skip['display_message']}"
    if not case.runnable:
        return f"FAIL  @{case.name}: cannot be planned"
    failed = sum(not sample["passed"] for sample in samples)
    ran = counted(len(samples), "sample")
    if len(samples) < case.size:
        ran += f" (the case has {case.size})"
    if failed:
        return f"FAIL  @{case.name}: {failed} of {ran}"
    if not samples[0]["expectations"]["expectation_count"]:
        ran += ", nothing expected"
    written = dict.fromkeys(path for each in samples for path in each.get("file_outputs", ()))
    return f"ok    @{case.name}: {ran}{'; wrote ' if written else ''}{', '.join(written)}"

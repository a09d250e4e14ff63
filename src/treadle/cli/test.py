"""`treadle test` and `iree-test-loom`: run the check cases of Loom files."""

from __future__ import annotations

import argparse
import sys
from itertools import takewhile
from time import perf_counter_ns

from treadle.checks import reports
from treadle.checks.plan import Case
from treadle.checks.reports import Report
from treadle.cli.checking import Input, Session, add_checking, show_failures
from treadle.cli.progress import Progress
from treadle.cli.python_flags import add_python, is_python
from treadle.cli.tool import run_tool, write_output
from treadle.support.timing import readable
from treadle.support.wording import counted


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
    if not args.allow_empty or args.case or any(plan.cases for plan in session.plans):
        session.selection.require_cases(session.plans)
    as_json = args.upstream or args.json
    start = perf_counter_ns()
    results = []
    cases = [case for plan in session.plans for case in session.selection.cases_of(plan)]
    with Progress(sum(len(_ordinals(session, case)) for case in cases)) as progress:
        for file in session.inputs:
            chosen = session.selection.cases_of(file.plan)
            if not progress.interrupted and (chosen or session.selection.case_issues(file.plan)):
                results.append(_run_file(session, file, as_json, progress))
                if as_json:
                    with progress.aside():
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
            f"{progress.total - progress.done} not run" if progress.interrupted else "",
        ]
        time = readable(perf_counter_ns() - start)
        print(f"\n{', '.join(filter(None, parts))} on {args.device} in {time}")
    return progress.status(bool(failed or issues))


def main() -> int:
    return run_tool("iree-test-loom", configure, run)


def _ordinals(session: Session, case: Case) -> range:
    return session.selection.ordinals(case.size) if case.runnable and not case.skip else range(0)


def _run_file(session: Session, file: Input, as_json: bool, progress: Progress) -> Report:
    """Beside JSON, people are told only of faults, and on stderr."""
    selection = session.selection
    runner, device = session.open(file)
    cases, issues = selection.cases_of(file.plan), selection.case_issues(file.plan)
    if not as_json:
        with progress.aside():
            print(file.path, flush=True)
    samples = []
    for case in takewhile(lambda _: not progress.interrupted, cases):
        runs = (runner.run(case, ordinal) for ordinal in _ordinals(session, case))
        found = list(progress.track(f"@{case.name}", runs))
        samples += found
        with progress.aside():
            if not as_json and (found or case.skip or not case.runnable):
                print(f"  {_verdict(case, found)}", flush=True)
            show_failures(found, sys.stderr if as_json else sys.stdout, "" if as_json else "    ")
    with progress.aside():
        for issue in issues:
            print(issue.report()["message"], file=sys.stderr)
    report = {**reports.correctness(cases, samples, issues), "source": file.path, "device": device}
    return report | progress.mark()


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

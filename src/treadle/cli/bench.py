"""`treadle bench` and `iree-benchmark-loom`: verify benchmarks, then time them."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from time import time_ns
from typing import TYPE_CHECKING, NamedTuple

from treadle.checks.bundle import Bundle, file_counts
from treadle.checks.plan import Case
from treadle.checks.reports import Report, encode, snapshot
from treadle.cli.checking import OUTPUT_FOLDER, Input, Session, add_checking, spare_the_cores
from treadle.cli.options import add_unsupported, at_least, protect_inputs, symbol
from treadle.cli.progress import Progress
from treadle.cli.python_flags import add_python, is_python
from treadle.cli.scores import show_fault, show_row
from treadle.cli.tool import UsageError, run_tool, write_output
from treadle.loom.schedule import launched_kernels
from treadle.support.timing import Policy
from treadle.support.version import __version__

if TYPE_CHECKING:
    from treadle.checks.benchmarks import Benchmarks
    from treadle.checks.measures import Method
    from treadle.checks.runner import Runner

_RING_BYTES = 32 << 20
_MILLISECOND = 1_000_000
_PROFILING = {
    "--profile-final-batch": ("false",),
    "--profile-data": (),
    "--profile-counter": (),
    "--profile-artifacts-dir": (),
    "--compile-only": ("false",),
}


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Verify each check.benchmark, then time it."
    add_checking(parser, upstream)
    if not upstream:
        add_python(parser, "bench")
    add_unsupported(parser, _PROFILING)
    add = parser.add_argument
    add(
        "--benchmark", action="append", default=[], type=symbol, metavar="NAME", help="run this one"
    )
    add("--dry-run", action="store_true", help="plan, and run nothing")

    add = parser.add_argument_group("timing").add_argument
    add(
        "--measure",
        choices=("case_end_to_end", "dispatch_complete", "auto"),
        default="case_end_to_end" if upstream else None,
        help=f"what to time (default {'case_end_to_end' if upstream else 'dispatch_complete'})",
    )
    policy = Policy()
    for flag, least, default, meaning in (
        ("--iterations", 1, policy.batches, "cases to time, or the least number of batches"),
        ("--warmup-iterations", 0, policy.warmup_batches, "how many to run before those"),
        ("--batch-size", 1, 1 if upstream else None, "operations in one timed batch"),
        ("--min-time-ms", 0, policy.time // _MILLISECOND, "the least time to measure for"),
        ("--warmup-time-ms", 0, 0, "the least time to warm up for"),
        ("--max-batches", 1, policy.max_batches, "the most batches to measure"),
        ("--stable-p90-to-p50-ppm", 0, policy.stable_ppm, "the spread that counts as steady"),
        (
            "--input-ring-min-bytes",
            -1,
            _RING_BYTES,
            "rotate copies of the inputs, this much in all",
        ),
        ("--input-ring-count", 0, 0, "or this many copies; 1 keeps the data hot"),
    ):
        shown = "enough for about 1 ms" if default is None else default
        text = f"{meaning} (default {shown})"
        add(flag, type=at_least(least), default=default, metavar="N", help=text)

    add = parser.add_argument_group("comparing").add_argument
    add("--compare", default="", metavar="BASE,OTHER", help="time these benchmarks in turns")
    add("--interleave", choices=("ABABA", "round_robin"), help="the order of the turns")
    add("--repetitions", type=at_least(1), default=2, metavar="N", help="turns each (default 2)")

    add = parser.add_argument_group("output").add_argument
    add("--output", "-o", metavar="FILE", help="write the JSON report here; - is stdout")
    add("--output-format", choices=("snapshot", "jsonl"), help="one document, or a row per event")
    add("--artifact-bundle-dir", metavar="DIR", help="keep the report and a manifest here")
    add(
        "--artifact-bundle-policy",
        choices=("minimal", "debug", "full"),
        default="minimal",
        help="debug and full also keep objects and listings",
    )
    add(
        "--compile-report",
        choices=("none", "summary", "details"),
        default="none",
        help="report on each kernel",
    )
    add(
        "--artifact-manifest",
        choices=("none", "summary", "details", "analysis"),
        default="none",
        help="keep a description of each object's entries",
    )


def run(args: argparse.Namespace) -> int:
    if is_python(args, args.files):
        spare_the_cores()
        from treadle.cli import python_kernels

        return python_kernels.bench(args, _method(args))
    compared = [symbol(name.strip()) for name in args.compare.split(",") if name.strip()]
    _check_flags(args, compared)
    session = Session(args)
    inputs = [file.path for file in session.inputs]
    protect_inputs([*inputs, *args.library, *args.config_file], [args.output])
    names = compared or list(filter(None, args.benchmark))
    selection = session.selection._replace(benchmarks=names)
    named = names or selection.cases
    if not args.allow_empty or named or any(plan.benchmarked for plan in session.plans):
        selection.require_benchmarks(session.plans)

    from treadle.checks.benchmarks import Benchmarks, require_comparable

    method = _method(args)
    bundle = Bundle(args.artifact_bundle_dir) if args.artifact_bundle_dir else None
    compiled = partial(_artifacts, args, bundle)
    runs = []
    for file in session.inputs:
        benchmarks = Benchmarks(file.plan, selection, method, compiled)
        if benchmarks.candidates or benchmarks.issues:
            runs.append(_Run(session, file, benchmarks, bundle, bool(compared)))
            if compared and not benchmarks.issues:
                require_comparable(benchmarks.candidates, compared)
    total = sum(len(each.benchmarks.candidates) for each in runs)
    if compared:
        total = total * args.repetitions + (args.interleave == "ABABA")
    with Progress(total, ticking=False) as progress:
        _report(args, runs, bundle, progress)
    return progress.status(any(each.benchmarks.failed for each in runs))


def main() -> int:
    return run_tool("iree-benchmark-loom", configure, run)


def _method(args: argparse.Namespace) -> Method:
    from treadle.checks.measures import Method

    policy = Policy(
        batches=args.iterations,
        time=args.min_time_ms * _MILLISECOND,
        warmup_batches=args.warmup_iterations,
        warmup_time=args.warmup_time_ms * _MILLISECOND,
        max_batches=args.max_batches,
        stable_ppm=args.stable_p90_to_p50_ppm,
    )
    return Method(
        "case_end_to_end" if args.measure == "auto" else args.measure,
        policy,
        args.batch_size,
        _RING_BYTES if args.input_ring_min_bytes < 0 else args.input_ring_min_bytes,
        args.input_ring_count,
    )


def _check_flags(args: argparse.Namespace, compared: list[str]) -> None:
    if args.compare:
        if args.benchmark:
            raise UsageError("--compare chooses the benchmarks, so leave out --benchmark")
        if len(set(compared)) != len(compared) or len(compared) < 2:
            raise UsageError("--compare takes two or more different benchmarks")
        if args.interleave == "ABABA" and len(compared) > 2:
            raise UsageError("--interleave=ABABA takes two benchmarks; use round_robin for more")
        args.interleave = args.interleave or ("ABABA" if len(compared) == 2 else "round_robin")
    if args.artifact_manifest != "none" and not _keeps_artifacts(args):
        raise UsageError(
            "--artifact-manifest needs --artifact-bundle-dir and the debug or full policy"
        )
    if args.artifact_bundle_dir and not args.upstream and len(args.files) > 1:
        raise UsageError("--artifact-bundle-dir takes one input file")


class _Run(NamedTuple):
    session: Session
    file: Input
    benchmarks: Benchmarks
    bundle: Bundle | None
    comparing: bool

    def rows(self, progress: Progress) -> Iterator[Report]:
        args, benchmarks, bundle = self.session.args, self.benchmarks, self.bundle
        runner = device = None
        if not args.dry_run:
            outputs = bundle.path("outputs") if bundle else OUTPUT_FOLDER
            runner, device = self.session.open(self.file, outputs)
        yield {
            "row": "run",
            "tool": "iree-benchmark-loom",
            "version": __version__,
            "source": self.file.path,
            "output_format": args.output_format or "snapshot",
            "dry_run": args.dry_run,
        }
        yield from benchmarks.plan()
        if runner is not None and device is not None:
            yield {"row": "device", **device}
            if not self.comparing:
                yield from progress.until_interrupted(benchmarks.run(runner))
            elif not benchmarks.issues:
                turns = benchmarks.compare(runner, args.interleave, args.repetitions)
                yield from progress.until_interrupted(turns)
        files = bundle.files if bundle else {}
        files.update(runner.files if runner else {})
        artifacts = {"bundle_enabled": bundle is not None, **file_counts(files)}
        summary = {**benchmarks.summary, "artifacts": artifacts, **progress.mark()}
        yield {"row": "summary", "summary": summary}


def _report(
    args: argparse.Namespace, runs: list[_Run], bundle: Bundle | None, progress: Progress
) -> None:
    """JSONL goes to stdout row by row. A file is replaced whole, after each result."""
    streaming = args.output_format == "jsonl"
    kept_in_bundle = bundle and bundle.path("results.jsonl" if streaming else "results.json")
    output = args.output or kept_in_bundle or "-"
    asked = args.upstream or args.output or args.output_format
    to_stdout = (output == "-" and asked) or (not args.upstream and args.json)
    growing = output != "-" and (os.path.isfile(output) or not os.path.exists(output))
    show = show_fault if args.upstream or to_stdout else partial(show_row, dry_run=args.dry_run)
    lines: list[bytes] = []
    for each in takewhile(lambda _: not progress.interrupted, runs):
        run_id = f"r{time_ns():x}-{os.getpid():x}"
        rows = []
        for row in progress.rows(each.rows(progress)):
            rows.append({"row": row["row"], "run_id": run_id, **row})
            show(row)
            if streaming or row["row"] == "summary":
                lines.append(encode(rows[-1] if streaming else snapshot(rows)))
                if to_stdout:
                    write_output("-", lines[-1])
                    sys.stdout.flush()
                if growing and "benchmark_result" in row:
                    write_output(output, b"".join(lines))
        if output != "-":
            write_output(output, b"".join(lines))
        if bundle:
            bundle.files |= {each.file.path: "source", output: "results"}
            document = snapshot(rows)
            kept = {name: document.get(name) for name in ("tool", "run_id", "source", "device")}
            policy = args.artifact_bundle_policy
            bundle.write_manifest({**kept, "policy": policy, "command_line": args.command_line})


def _keeps_artifacts(args: argparse.Namespace) -> bool:
    return bool(args.artifact_bundle_dir) and args.artifact_bundle_policy != "minimal"


def _artifacts(
    args: argparse.Namespace, bundle: Bundle | None, runner: Runner, case: Case
) -> Report:
    """The compile report of a case's kernels, and the paths of what a bundle keeps of them."""
    wanted = args.compile_report != "none" or _keeps_artifacts(args)
    if not wanted or runner.device == "reference":
        return {}
    module = runner.library.module
    if not (names := launched_kernels(module, module.symbols()[case.name])):
        return {}
    from treadle.checks.builds import build_for

    build = build_for([runner.library.kernel(name) for name in names], runner.library.chip or "cpu")
    fields = {}
    if args.compile_report != "none":
        fields["compile_report"] = build.report(args.compile_report)
    if bundle and _keeps_artifacts(args):
        kept = {"target_artifact": (build.suffix, build.stage("object"))}
        kept["target_listing"] = ".s", build.stage("asm")
        kept["compile_report"] = (
            ".json",
            encode(fields.get("compile_report") or build.report("summary")),
        )
        if args.artifact_manifest != "none":
            kept["artifact_manifest"] = ".json", encode(build.manifest(args.artifact_manifest))
        for kind, (suffix, data) in kept.items():
            fields |= bundle.keep(kind, case.name + suffix, data)
    return fields

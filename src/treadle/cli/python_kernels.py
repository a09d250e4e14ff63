"""`treadle test`, `bench` and `compile` for `FILE.py:KERNEL`."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from textwrap import indent
from typing import Any

from treadle.checks import reports
from treadle.checks.measures import Method
from treadle.checks.python.data import Data
from treadle.checks.python.files import function_at, kernel_at, split
from treadle.checks.python.shapes import LAYOUTS, Sample, Shapes
from treadle.checks.python.subject import Choices, Subject
from treadle.checks.reports import Report, encode
from treadle.cli.checking import assignments, describe_failure, show_failures
from treadle.cli.options import protect_inputs, refuse_unsupported
from treadle.cli.progress import Progress
from treadle.cli.python_flags import shapes, values
from treadle.cli.scores import show_fault, show_row
from treadle.cli.tool import UsageError, write_output
from treadle.codegen.target import target_named
from treadle.devices import device_named
from treadle.intent.interface import compile, winners
from treadle.intent.interface.binding import Signature
from treadle.intent.providers import provider_of
from treadle.support.errors import Error
from treadle.support.version import __version__
from treadle.support.wording import counted, listed


def test(args: argparse.Namespace) -> int:
    status = 0
    for spec, subject in _subjects(args):
        planned = [s for shape in shapes(args.shape) for s in subject.shapes(shape).awkward()]
        if args.sample >= len(planned):
            raise Error(f"error: {spec} has only the samples 0 to {len(planned) - 1}")
        ordinals = range(len(planned))[: args.max_samples_per_case]
        chosen = ordinals if args.sample < 0 else [args.sample]
        runs = (_check(args, spec, subject, planned[ordinal], ordinal) for ordinal in chosen)
        with Progress(len(chosen)) as progress:
            found = list(progress.track(spec, runs))
        # An index into nothing is never valid, and NumPy has no maximum of nothing.
        skipped = [s for s in found if s["refused"] and 0 in s["parameters"].values()]
        skipped *= len(skipped) < len(found)
        samples = [sample for sample in found if sample not in skipped]
        report = reports.correctness([], samples, []) | {
            "case_count": 1,
            "skipped_samples": skipped,
            **progress.mark(),
        }
        failed = report["failed_sample_count"]
        status |= bool(failed)
        if args.json:
            write_output("-", encode({**report, "source": spec, "device": _device(subject)}))
        else:
            ran = f"{failed} of " * bool(failed) + counted(len(samples), "sample")
            witness = f"{subject.compiled.target} against {args.against or 'reference'}"
            print(f"{'FAIL' if failed else 'ok':6}{spec}: {ran} on {witness}")
            for sample in skipped[:1]:
                print(f"  skipped {counted(len(skipped), 'sample')} with an empty axis, such as")
                reason = sample["issues"][0]["message"].partition("\n")[0]
                print(indent(f"{assignments(sample['parameters'])}: {reason}", "    "))
        show_failures(samples, sys.stderr if args.json else sys.stdout, "" if args.json else "  ")
        if progress.interrupted:
            return progress.status(bool(status))
    return status


def bench(args: argparse.Namespace, method: Method) -> int:
    if args.measure not in (None, "dispatch_complete"):
        raise UsageError("a Python kernel has only --measure=dispatch_complete")
    protect_inputs(_inputs(args, args.files), [args.output])
    saves = args.tune and args.output
    kept = winners.read(args.output) if saves and os.path.exists(args.output) else []
    if saves and args.output == "-":
        raise UsageError("--tune saves its winners in a file, so give --output a name")
    output = None if saves else args.output
    to_stdout = args.json or output == "-" or (args.output_format and not output)
    status, lines = 0, []
    for spec, subject in _subjects(args):
        rows = []
        with Progress(len(shapes(args.shape)), ticking=False) as progress:
            made = progress.until_interrupted(_bench_rows(args, spec, subject, method))
            for row in progress.rows(made):
                rows.append(row)
                show_fault(row) if to_stdout else show_row(row, dry_run=False)
        failed = sum(row.get("benchmark_result", {}).get("state") == "failed" for row in rows)
        summary = {"failures": {"failed_benchmark_count": failed}, **progress.mark()}
        rows.append({"row": "summary", "summary": summary})
        status |= bool(failed)
        documents = rows if args.output_format == "jsonl" else [reports.snapshot(rows)]
        lines.append(b"".join(map(encode, documents)))
        if to_stdout:
            write_output("-", lines[-1])
        if output and output != "-":
            write_output(output, b"".join(lines))
        if saves:
            winners.write(args.output, kept := kept + subject.compiled.tuning.used)
        if progress.interrupted:
            return progress.status(bool(status))
    return status


def build(args: argparse.Namespace) -> int:
    refuse_unsupported(args)
    provider, kernel = provider_of(args.target), kernel_at(args.file)
    translation = kernel.translation(values("--constexpr", args.constexpr))
    signature = Signature(translation.name, translation.op, {})
    Data(signature, given := values("--arg", args.arg))
    samples = [Shapes(signature, shape).typical() for shape in shapes(args.shape)]
    stages = provider.stages(translation, args.target)
    if args.shape:
        stages.specialize(samples[0].sizes, {**translation.defaults, **given})
    stage = args.stage or list(stages.STAGES)[-1]
    if stage not in stages.STAGES:
        known = listed(stages.STAGES)
        raise UsageError(f"for {args.target}, a Python kernel has the stages {known}")
    made = getattr(stages, stages.STAGES[stage])
    data = made if stage == "object" else made.encode()
    output = args.output or (translation.name + stages.suffix if stage == "object" else "-")
    if stage == "object" and output == "-" and (args.json or sys.stdout.isatty()):
        raise UsageError("an object is not text, so give --output")
    companions = stages.companions() if stage == "object" and output != "-" else {}
    protect_inputs(_inputs(args, [args.file]), [output + ending for ending in ("", *companions)])
    for ending, companion in companions.items():
        write_output(output + ending, companion)
    if output != "-" or not args.json:
        write_output(output, data)
    if args.json:
        report = {"source": args.file, "kernel": translation.name, "target": stages.target}
        result = {"text": data.decode()} if output == "-" else {"output": output}
        write_output("-", encode({**report, "stage": stage, "bytes": len(data), **result}))
    return 0


def _inputs(args: argparse.Namespace, specs: list[str]) -> list[str]:
    modules = [split(spec)[0] for spec in [*specs, getattr(args, "against", None) or ""]]
    return modules + [path for path in values("--arg", args.arg).values() if isinstance(path, str)]


def _subjects(args: argparse.Namespace) -> Iterator[tuple[str, Subject]]:
    refuse_unsupported(args)
    target = device_named(args.device).name
    if args.target and target != "cpu":
        raise UsageError(f"--target is for the device cpu, not {target}")
    for spec in dict.fromkeys(args.files):
        kernel = kernel_at(spec)
        constexprs = values("--constexpr", args.constexpr)
        against = function_at(args.against) if args.against else None
        choices = Choices(values("--arg", args.arg), against, args.rtol, args.atol)
        tuning = {"tune": getattr(args, "tune", False), "tuning": args.tuning}
        compiled = compile(kernel, target=args.target or target, constexprs=constexprs, **tuning)
        compiled.runner.describe()  # A missing device is one error, and not one for each sample.
        yield spec, Subject(compiled, choices)


def _device(subject: Subject) -> dict[str, Any]:
    target, fields = subject.compiled.target, subject.compiled.runner.describe()
    if target.startswith("cpu"):
        fields["vector_bits"] = target_named(target).vector_bits
    return fields if target == "reference" else {**fields, "target": target}


def _check(
    args: argparse.Namespace, spec: str, subject: Subject, sample: Sample, ordinal: int
) -> Report:
    report = subject.check(sample, ordinal)
    if not report["passed"]:
        names = ("device", "target", "against", "rtol", "atol", "tuning")
        flags = [(name, getattr(args, name)) for name in names]
        flags += [(name, each) for name in ("constexpr", "arg") for each in getattr(args, name)]
        words = [f"--{name}={value}" for name, value in flags if value not in (None, "")]
        sizes = ",".join(f"{name}={size}" for name, size in sample.sizes.items())
        words += [f"--shape={sizes}"] * bool(sizes) + [f"--sample={LAYOUTS.index(sample.layout)}"]
        report["repeat_command"] = shlex.join(["treadle", "test", spec, *words])
    return report


def _bench_rows(
    args: argparse.Namespace, spec: str, subject: Subject, method: Method
) -> Iterator[Report]:
    planned = [(shape, subject.shapes(shape).typical()) for shape in shapes(args.shape)]
    name = subject.signature.name
    yield {"row": "run", "tool": "treadle bench", "version": __version__, "source": spec}
    yield {"row": "device", **_device(subject)}
    for index, (shape, sample) in enumerate(planned):
        identity = {
            **dict.fromkeys(
                ("candidate_index", "benchmark_sample_index", "work_item_index"), index
            ),
            **dict.fromkeys(("benchmark", "case"), name),
            "sample": {"parameters": sample.sizes},
        }
        yield {"row": "plan", **identity, "state": "planned"}
        # The interpreter is slow, so it verifies a small shape; a function, the one that is timed.
        relations = {name: rule for name, rule in shape.items() if not rule.isdigit()}
        small = sample if args.against else subject.shapes(relations).awkward()[0]
        verdict = _check(args, spec, subject if small == sample else subject.untuned(), small, 0)
        result = _measured(args, subject, verdict, sample, method)
        yield {"row": "benchmark", **identity, "benchmark_result": result}


def _measured(
    args: argparse.Namespace, subject: Subject, verdict: Report, sample: Sample, method: Method
) -> Report:
    if verdict["refused"] and not args.against:
        print(f"warning: not verified, since {describe_failure(verdict)}", file=sys.stderr)
        result: Report = {"correctness": {"state": "skipped"}}
    else:
        result = {"correctness": {"state": "passed" if verdict["passed"] else "failed"}}
    try:
        if result["correctness"]["state"] == "failed":
            raise Error(describe_failure(verdict))
        return {"state": "ok", **result, **subject.time(sample, method)}
    except Error as error:
        return {"state": "failed", **result, "failure": {"stage": "measure", "message": str(error)}}

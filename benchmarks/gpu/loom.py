"""The Loom examples' own cases and benchmarks, through `treadle test` and `treadle bench`."""

import io
import json
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout

from benchmarks.gpu.jobs import Job
from benchmarks.gpu.machine import ROOT, Machine
from benchmarks.gpu.rows import SKIPPED, Row
from treadle.support.timing import readable

EXAMPLES = ROOT / "examples"


def lack_of_llvm() -> str:
    """An llvmlite before 0.48 cannot read Treadle's LLVM text."""
    import llvmlite

    number = tuple(map(int, llvmlite.__version__.split(".")[:2]))
    return f"needs llvmlite 0.48 or later, not {llvmlite.__version__}" * (number < (0, 48))


def checks(machine: Machine) -> Iterator[Job | Row]:
    for path in sorted(EXAMPLES.glob("*.loom")):
        is_for_gfx11 = "amdgpu.target<gfx11" in path.read_text()
        if reason := lack_of_llvm():
            yield Row(path.name, SKIPPED, reason)
        elif is_for_gfx11 and not machine.chip.startswith(("sm_", "gfx11")):
            yield Row(path.name, SKIPPED, "needs gfx11's fragment layouts")
        else:
            yield Job(path.name, "loom:check", (path.name,), seconds=90)


def timings(machine: Machine, passed: set[str]) -> Iterator[Job]:
    for name in sorted(passed):
        yield Job(f"{name} timed", "loom:time", (name,), seconds=30)


def check(machine: Machine, name: str) -> Iterator[Row]:
    """Benchmarks are cases too, so this compiles what they launch."""
    report = json.loads(run_treadle("test", *_on_card(machine, name), "--json"))
    if report["skipped_case_count"] or not report["sample_count"]:
        raise RuntimeError(f"cases were skipped: {report['skipped_cases']}")
    yield Row(name, note=f"{report['sample_count']} samples")


def time(machine: Machine, name: str) -> Iterator[Row]:
    from treadle.checks.reports import score

    brief = ["--min-time-ms=0", "--iterations=1", "--batch-size=1", "--input-ring-count=1"]
    # Twice an H100's L2 cache.
    options = brief if machine.is_tiny else [f"--input-ring-min-bytes={100 << 20}"]
    text = run_treadle("bench", *_on_card(machine, name), "--output-format=jsonl", *options)
    for row in map(json.loads, text.splitlines()):
        if result := row.get("benchmark_result"):
            times = score(result)
            yield Row(f"{name} @{row['benchmark']}", note=readable(times["p50"]), figures=times)


def run_treadle(*argv: str) -> bytes:
    """What the command prints. An expectation that fails is a wrong answer."""
    from treadle.cli.main import main

    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        status = main(argv)
    printed, said = out.buffer.getvalue(), err.buffer.getvalue().decode()
    if status:
        kind = AssertionError if b'"passed":false' in printed else RuntimeError
        raise kind(said or printed.decode())
    return printed


def _on_card(machine: Machine, name: str) -> list[str]:
    return [str(EXAMPLES / name), f"--device={'cuda' if machine.is_nvidia else 'amdgpu:hardware'}"]

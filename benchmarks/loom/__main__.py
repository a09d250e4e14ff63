"""Times the examples beside OpenCL on PoCL, and saxpy beside C intrinsics.

The contestants take turns, on the same cores, for several rounds, and each keeps its best time.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from shutil import which

from rich.console import Console
from rich.progress import track

from benchmarks.loom.cases import BESIDE_C, BESIDE_POCL, CASES
from benchmarks.loom.report import Row, report
from treadle.codegen.target import host_target
from treadle.cpu.runtime.workers import thread_count

HERE = Path(__file__).parent
POCL, C = "PoCL", "C intrinsics"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.loom", description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", metavar="WORD", help="run only the cases whose names hold a WORD")
    add("--pocl", default="build/pocl/bin/python", help="a Python with pyopencl and PoCL")
    add(
        "--out", type=Path, default=Path("build/bench/loom"), help="a folder for the JSON and chart"
    )
    add("--rounds", type=int, default=3, help="turns that each contestant gets")
    add("--seconds", type=float, default=0.4, help="the length of a turn")
    options = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"no case matches; they are {', '.join(CASES)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if names & BESIDE_POCL.keys() and not which(options.pocl):
        parser.error(f"{options.pocl} is missing; install conda-forge's pocl-cpu and pyopencl")
    options.out.mkdir(parents=True, exist_ok=True)
    if names & BESIDE_C.keys():
        _run(["cc", "-O3", "-march=native", "-pthread", HERE / "saxpy.c", "-o", _program(options)])
    rows = []
    for name in track(names, "Timing", console=Console(stderr=True), auto_refresh=False):
        rows += _measure(name, options)
    report(rows, {"cpu": host_target().cpu, "threads": thread_count()}, options.out)
    print(f"Wrote results.json and results.svg in {options.out}", file=sys.stderr)


def _program(options: argparse.Namespace) -> Path:
    return options.out.absolute() / "saxpy"


def _measure(name: str, options: argparse.Namespace) -> list[Row]:
    module, turn = ["-m", "benchmarks.loom.contestants"], [name, options.seconds]
    commands = [("Treadle", [sys.executable, *module, "treadle", *turn])]
    if name in BESIDE_POCL:
        commands.append((POCL, [os.path.abspath(which(options.pocl)), *module, "pocl", *turn]))
    if name in BESIDE_C:
        for threads in {1, thread_count()}:
            commands.append((C, [_program(options), BESIDE_C[name], threads, options.seconds]))
    best: dict[str, float] = {}
    for who, command in commands * options.rounds:
        best[who] = min(float(_run(command)), best.get(who, float("inf")))
    ours = best.pop("Treadle")
    return [Row(name, peer, ours, seconds) for peer, seconds in best.items()]


def _run(command: list[object]) -> str:
    words = [str(word) for word in command]
    settings = {"POCL_CPU_MAX_CU_COUNT": str(thread_count()), "OPENBLAS_NUM_THREADS": "1"}
    if not which(words[0]):
        sys.exit(f"error: {words[0]} is not installed")
    result = subprocess.run(
        words, cwd=HERE.parent.parent, env=os.environ | settings, capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{result.stderr}error: {' '.join(words)} ended with status {result.returncode}")
    return result.stdout


if __name__ == "__main__":
    main()

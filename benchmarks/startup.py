"""Times each example's first call, with an empty cache and with a warm one, and a tiny call.

Each first call is in a new process, and is timed from just after the example's file is imported.
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial
from importlib import import_module
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.problems import EXAMPLES
from benchmarks.timing import best_time

COLUMNS = "empty cache", "warm cache", "new shape", "tiny call"


def in_this_process(name: str) -> list[float]:
    """Seconds for the first call, for the first at another shape, and for a call on tiny arrays."""
    example = EXAMPLES[name]
    kernel = getattr(import_module(f"examples.{example.module}"), name)
    small, times = example.sizes[0], []
    for size in small, tuple(extent + 1 for extent in small):
        arguments = example.arguments(size)
        began = perf_counter()
        kernel(*arguments)
        times.append(perf_counter() - began)
    return [*times, best_time(partial(kernel, *example.arguments((2,) * len(small))), 0.02)]


def measure(name: str) -> list[float]:
    from benchmarks.processes import ROOT, environment

    with TemporaryDirectory() as cache:
        settings = environment() | {"TREADLE_CACHE_DIR": cache}
        settings["GLIBC_TUNABLES"] = os.environ.get("GLIBC_TUNABLES", "")
        command = [sys.executable, "-m", "benchmarks.startup", "--here", name]
        runs = [
            subprocess.run(command, cwd=ROOT, env=settings, stdout=subprocess.PIPE) for _ in "ew"
        ]
    if any(run.returncode for run in runs):
        sys.exit(f"error: {name} failed")
    empty, warm = (json.loads(run.stdout) for run in runs)
    return [empty[0], warm[0], *map(min, empty[1:], warm[1:])]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.startup", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXAMPLE", help="only these examples")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(in_this_process(options.here)))
        return
    if unknown := [name for name in options.names if name not in EXAMPLES]:
        parser.error(f"{unknown[0]!r} is not among {', '.join(EXAMPLES)}")
    from treadle.support.timing import readable  # Late, so that a timed process has no head start.

    print(" " * 18 + "".join(f"{column:>13}" for column in COLUMNS))
    for name in options.names or EXAMPLES:
        print(f"{name:18}" + "".join(f"{readable(t * 1e9):>13}" for t in measure(name)), flush=True)


if __name__ == "__main__":
    main()

"""Differential fuzzing: random kernels must give the results of `reference` on every target.

    PYTHONPATH=tests python -m tools.fuzz_kernels {loom,python} --seconds=600 [--first=SEED]

A seed always gives the same kernel and data. Each fault is printed with how to repeat it.
"""

import argparse
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from importlib.util import find_spec

import op_cases
import python_trials
import table_kernels
from gpu_evaluator import TINY, Evaluator
from isolation import Fault, Isolated
from weft_target import WEFT

TRITON = "triton:gfx1201"
PROGRAMS = {"program": {}, "program:general": {"general": True}, "program:tiny": {"config": TINY}}
LIFETIME = 100  # Kernels for one process, which keeps all the code that it compiles.


class Loom:
    """Targets are `cpu` and the chips of the emulator."""

    def __init__(self, options):
        self.undrawn = op_cases.runnable_rows()

    def targets(self, seed):
        return ["cpu", *table_kernels.TableGenerator(seed).chips]

    def case(self, seed):
        self.undrawn -= op_cases.rows_in(table_kernels.TableGenerator(seed).source)
        return seed

    def trial(self, seed, target):
        lines = table_kernels.differences(seed, target)
        return Fault("a wrong result", "\n".join(lines)) if lines else None

    def reproducer(self, seed, fault, attempt):
        return table_kernels.TableGenerator(seed).source

    def remarks(self):
        return [f"rows never drawn: {' '.join(sorted(self.undrawn)) or 'none'}"]


class Python:
    """Targets are those of `treadle.compile`, and the GPU program on its NumPy evaluator."""

    def __init__(self, options):
        self.edges = not options.whole

    def targets(self, seed):
        slow = [TRITON] if seed % 8 == 0 and find_spec("triton") else []
        return ["cpu", list(PROGRAMS)[seed % 3], *slow]

    def case(self, seed):
        return python_trials.Case(seed, edges=self.edges)

    def trial(self, case, target):
        target = Evaluator(**PROGRAMS[target]) if target in PROGRAMS else target
        return python_trials.difference(case, WEFT if target == "weft" else target)

    def reproducer(self, case, fault, attempt):
        if fault.kind != "a hang":
            case, fault = python_trials.shrunk(case, fault, attempt)
        return f"shrunk: {fault.text}\nsizes: {case.sizes}\n{case.generator().source()}"

    def remarks(self):
        return []


def fuzz(options):
    """Prints each fault and then a summary. Gives the number of faults."""
    language = {"loom": Loom, "python": Python}[options.language](options)
    start, runs, faults = time.monotonic(), Counter(), 0
    with closing(Isolated(language.trial)) as trial:
        for seed in range(options.first, options.first + options.count):
            if time.monotonic() - start > options.seconds:
                break
            if seed % LIFETIME == 0:
                trial.close()
            case = language.case(seed)
            for target in options.target or language.targets(seed):
                runs[target] += 1
                if fault := trial(case, target):
                    faults += 1
                    command = f"{options.language}{' --whole' * options.whole} --first={seed}"
                    print(f"FAULT {command} --count=1 --target={target}: {fault.kind}")
                    print(fault.text, flush=True)
                    if not options.brief:
                        print(language.reproducer(case, fault, lambda x, on=target: trial(x, on)))
    kernels = ", ".join(f"{count} on {target}" for target, count in runs.items())
    print(f"{faults} faults in {time.monotonic() - start:.0f} s; kernels: {kernels}")
    print(*language.remarks(), sep="\n")
    return faults


def options_of(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("language", choices=["loom", "python"])
    parser.add_argument("--seconds", type=float, default=600, help="by the clock; by default 600")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=10**9, help="the most seeds")
    targets = f"for loom, cpu or a chip; for python, a target, weft or one of {', '.join(PROGRAMS)}"
    parser.add_argument("--target", action="append", help=f"in place of the usual ones: {targets}")
    parser.add_argument("--whole", action="store_true", help="Python's floats are whole numbers")
    parser.add_argument("--brief", action="store_true", help="neither shrink nor print a source")
    return parser.parse_args(arguments)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:
        sys.exit(bool(fuzz(options_of())))

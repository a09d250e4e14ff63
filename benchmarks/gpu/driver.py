"""Checks side by side, then timings one at a time, then the targets."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from time import monotonic

from benchmarks.gpu.jobs import Job, Lane
from benchmarks.gpu.machine import ROOT, Machine, present
from benchmarks.gpu.rows import FAILED, OK, SKIPPED, WRONG, Row, Table, row_for
from treadle.support.errors import Error

PARTS = "intercept", "python", "sass", "loom"  # The longest job starts first.
_CACHES = "TREADLE_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
_CHECKING_SHARE = 0.6  # Of the run's time, at most.


def main(argv: list[str] | None = None, machine: Machine | None = None) -> int:
    args = _arguments(argv)
    try:
        machine = machine or present()
    except (Error, ModuleNotFoundError) as error:
        reason = "treadle doctor says why" if isinstance(error, Error) else error
        print(f"error: no GPU can be used here: {reason}", file=sys.stderr)
        return 1
    out = Path(os.environ.get("OUT") or ROOT / "build/gpu").absolute()
    out.mkdir(parents=True, exist_ok=True)
    (out / "gpu.log").write_text("")
    for name in _CACHES:
        os.environ.setdefault(name, str(ROOT / "build/gpu" / name.lower()))
    # Each core has a job already.
    os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", OMP_NUM_THREADS="1")
    print(", ".join(f"{name} {value}" for name, value in machine.facts().items()), flush=True)
    table = Table(out / "gpu.json", machine.facts())
    with tempfile.TemporaryDirectory() as scratch:
        machine.scratch = Path(scratch)
        _Run(machine, table, out / "gpu.log", args).all()
    print(f"\n{table.summary()}")
    return int(bool(table.faults()) or all(row.status == SKIPPED for row in table.rows))


def _arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)} (default all)")
    add("--only", action="append", metavar="GLOB", help="run the checks of this name")
    add("--jobs", type=int, metavar="N", help="checks at once (default: by cores and memory)")
    add("--seconds", type=float, default=560, help="the limit of the whole run (default 560)")
    args = parser.parse_args(argv)
    for name in set(args.parts) - set(PARTS):
        parser.error(f"there is no part {name}, only {', '.join(PARTS)}")
    if args.jobs is not None and args.jobs < 1:
        parser.error("--jobs must be 1 or more")
    return args


class _Run:
    def __init__(self, machine: Machine, table: Table, log: Path, args: argparse.Namespace) -> None:
        self._machine, self._table, self._log, self._args = machine, table, log, args
        self._parts = [name for name in PARTS if name in (args.parts or PARTS)]
        self._passed: dict[str, set[str]] = {name: set() for name in self._parts}

    def all(self) -> None:
        machine, args, began = self._machine, self._args, monotonic()
        checks = [
            (part, job)
            for part in self._parts
            for job in self._ask(part, "checks", machine)
            if any(fnmatchcase(job.name, glob) for glob in args.only or ["*"])
        ]
        self._run(checks, args.jobs or machine.lanes(), began + _CHECKING_SHARE * args.seconds)
        timings = [
            (part, job)
            for part in self._parts
            for job in self._ask(part, "timings", machine, self._passed[part])
        ]
        self._run(timings, 1, began + args.seconds)
        for part in self._parts:
            for row in self._ask(part, "verdicts", [x for x in self._table.rows if x.part == part]):
                self._table.add(part, row)

    def _ask(self, part: str, function: str, *arguments: object) -> list:
        """All that a part's function yields before it fails, if it has that function."""
        found = []
        try:
            module = import_module(f"{__package__}.{part}")
            found.extend(getattr(module, function, lambda *_: ())(*arguments))
        except Exception as error:
            self._table.add(part, row_for(function, error))
        return found

    def _run(self, jobs: list[tuple[str, Job | Row]], count: int, deadline: float) -> None:
        """A `Row` stands for a job that cannot run here."""
        lanes, idle = [Lane(self._machine, self._log) for _ in range(count)], SimpleQueue()
        for lane in lanes:
            idle.put(lane)

        def run(part: str, job: Job | Row) -> None:
            lane, statuses = idle.get(), set()
            try:
                for row in [job] if isinstance(job, Row) else lane.run(part, job, deadline):
                    self._table.add(part, row)
                    statuses.add(row.status)
            finally:
                idle.put(lane)
            if OK in statuses and not statuses & {WRONG, FAILED}:
                self._passed[part].add(job.name)

        pool = ThreadPoolExecutor(count)
        try:
            for future in [pool.submit(run, *each) for each in jobs]:
                future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for lane in lanes:
                lane.close()

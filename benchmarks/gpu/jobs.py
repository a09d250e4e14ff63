"""Jobs in processes that may fault or hang. A process serves one part, until a job goes wrong."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from time import monotonic
from types import ModuleType
from typing import NamedTuple

from benchmarks.gpu.machine import ROOT, Machine
from benchmarks.gpu.rows import FAILED, WRONG, Row, row_for


class Job(NamedTuple):
    """`work` is `module:function` in this package. It takes the machine first, and yields rows."""

    name: str
    work: str
    arguments: tuple = ()
    seconds: float = 150


class Lane:
    """Runs one job at a time. What jobs print goes to `log`."""

    def __init__(self, machine: Machine, log: Path) -> None:
        self._machine, self._log = machine, log
        self._process = self._part = None

    def run(self, part: str, job: Job, deadline: float) -> Iterator[Row]:
        seconds = min(job.seconds * self._machine.patience, deadline - monotonic())
        if seconds <= 0:
            yield Row(job.name, FAILED, "the run's time was up before it started")
            return
        end, is_sound = monotonic() + seconds, True
        if part != self._part:
            self._start(part)
        try:
            self._line.send(job)
            while row := self._next(end):
                is_sound &= row.status not in (WRONG, FAILED)
                yield row
        except TimeoutError:
            is_sound = False
            yield Row(job.name, FAILED, f"it was stopped after {seconds:.0f} s")
        except (EOFError, ConnectionError):
            is_sound = False
            self._process.join(5)
            yield Row(job.name, FAILED, f"its process ended with status {self._process.exitcode}")
        if not is_sound:
            self.close()  # After a fault, the driver refuses all work of that process.

    def close(self) -> None:
        process, self._process, self._part = self._process, None, None
        if process:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()  # It may have no group of its own yet.
            process.join(10)

    def _next(self, end: float) -> Row | None:
        if not self._line.poll(max(end - monotonic(), 0)):
            raise TimeoutError
        return self._line.recv()

    def _start(self, part: str) -> None:
        self.close()
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._line, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(theirs, self._machine, part, self._log))
            process.start()
        self._process, self._part = process, part


def _serve(line, machine: Machine, part: str, log: Path) -> None:
    os.setsid()
    file = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    for stream in 1, 2:
        os.dup2(file, stream)
    # Some wheels install a package of this name, which would win over a plain folder.
    sys.modules["examples"] = examples = ModuleType("examples")
    examples.__path__ = [str(ROOT / "examples")]
    machine.enter(part)
    with suppress(EOFError):
        while True:
            job = line.recv()
            try:
                for row in resolve_name(f"{__package__}.{job.work}")(machine, *job.arguments):
                    line.send(row)
            except BaseException as error:  # pytest's failures are no `Exception`s.
                line.send(row_for(job.name, error))
            line.send(None)

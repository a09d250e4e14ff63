"""Kernels in LLVM text that report what the CPU runtime does with them."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from treadle.cpu.program import Program, Site
from treadle.cpu.runtime import entries
from treadle.cpu.runtime.loader import load
from treadle.ir.core import Module
from treadle.loom.arguments import Parameter
from treadle.loom.types import INDEX
from treadle.support.source import Source, Span

SPAN = Span(Source("probe.loom", "first\nsecond\n"), 6, 12)

# Task i sleeps for costs[i] microseconds, or fails if that is negative. It then adds one to
# log[i, 0], and writes its thread, its turn among all tasks, and whether the GIL is held.
_TASKS = """
@turns = internal global i64 0
declare i32 @usleep(i32)
declare i64 @pthread_self()
declare i32 @PyGILState_Check()

define {i64, i64} @plan(ptr %status, i64 %n, ptr %costs, i64 %a, ptr %log, i64 %b) {
  %refused = icmp eq i64 %n, -7
  %site = select i1 %refused, i64 2, i64 0
  %exhausted = icmp eq i64 %n, -8
  %word = select i1 %exhausted, i64 -1, i64 %site
  store i64 %word, ptr %status
  %plan = insertvalue {i64, i64} {i64 0, i64 1}, i64 %n, 0
  ret {i64, i64} %plan
}

define void @run(ptr %status, i64 %n, ptr %costs, i64 %a, ptr %log, i64 %b, i64 %one,
                 i64 %first, i64 %last) {
entry:
  br label %task
task:
  %i = phi i64 [%first, %entry], [%next, %record]
  %at = getelementptr i64, ptr %costs, i64 %i
  %cost = load i64, ptr %at
  %bad = icmp slt i64 %cost, 0
  br i1 %bad, label %fail, label %good
good:
  %free = icmp eq i64 %cost, 0
  br i1 %free, label %record, label %sleep
sleep:
  %short = trunc i64 %cost to i32
  call i32 @usleep(i32 %short)
  br label %record
record:
  %row = getelementptr [4 x i64], ptr %log, i64 %i
  atomicrmw add ptr %row, i64 %one monotonic
  %thread = call i64 @pthread_self()
  %p1 = getelementptr i64, ptr %row, i64 1
  store i64 %thread, ptr %p1
  %turn = atomicrmw add ptr @turns, i64 1 monotonic
  %p2 = getelementptr i64, ptr %row, i64 2
  store i64 %turn, ptr %p2
  %held = call i32 @PyGILState_Check()
  %p3 = getelementptr i64, ptr %row, i64 3
  store i32 %held, ptr %p3
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %last
  br i1 %more, label %task, label %done
fail:
  store i64 1, ptr %status
  %detail = getelementptr i64, ptr %status, i64 7
  store i64 %i, ptr %detail
  ret void
done:
  ret void
}
"""


def load_text(text, parameters, extras=0, sites=()):
    program = Program("probe", Module(), parameters, extras, list(sites))
    with mock.patch.object(entries, "emit", return_value=text):
        return load(repr((text, parameters)), lambda: program, [None, SPAN])


def tasks_kernel():
    parameters = [Parameter("n", INDEX), Parameter("costs", None), Parameter("log", None, True)]
    sites = [Site("PROBE/001", "task {6} failed", 1), Site("PROBE/002", "no plan", 0)]
    return load_text(_TASKS, parameters, 1, sites)


def launch(kernel, costs):
    """The columns of the log: times run, thread, turn, GIL held."""
    log = np.zeros((len(costs), 4), np.int64)
    kernel(len(costs), np.array(costs, np.int64), log)
    return log.T


def in_process(script, threads, monkeypatch):
    """What a script prints, run with this module's names in a process with its own pool."""
    monkeypatch.setenv("TREADLE_NUM_THREADS", str(threads))
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", f"from probes import *\n{script}"],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()

"""The native code around a `main`, and behind its `wave.parallel`.

A call is timed as a whole, and the next one of its size class goes by that: after a brief one all
tasks run in place with no look at the clock, and after a long one the GIL is released at the start.
"""

from __future__ import annotations

from enum import IntEnum

from treadle.codegen.services import FIRST, PARALLEL, SCRATCH, STOPPED
from treadle.cpu.runtime import pool
from treadle.cpu.runtime.layout import COST_SCALE, STATUS_WORDS, Row
from treadle.cpu.runtime.native import Function, Unit, Word
from treadle.cpu.runtime.pool import LONG, SHARE, Job
from treadle.cpu.runtime.system import now


class _Call(IntEnum):
    """What follows the status words and the services."""

    JOB = FIRST + 1
    SIZE_CLASS = FIRST + 2
    BRIEF = FIRST + 3


def define(unit: Unit) -> None:
    unit.define(call_main)
    unit.define(_parallel)


def call_main(code: Function, row: Word, words: Word, size_class: Word) -> None:
    """Gives None, or null with an exception set."""
    status, job, times = code.stack(max(_Call) + 1), pool.begin(code), row[Row.TIMES]
    began, last = job[Job.POLLED], times[size_class]
    pool.clear_status(status, job)
    status[SCRATCH], status[PARALLEL] = code.address("scratch"), code.address("_parallel")
    status[_Call.JOB], status[_Call.SIZE_CLASS] = job, size_class
    status[_Call.BRIEF] = (last > 0) & (last < SHARE)
    with code.when(last.equals(0) | (last > LONG)):
        code.call("release_gil", job)
    row[Row.MAIN].invoke(status, words)
    times[size_class] = code.select(status[0], 0, (now(code) - began).max(1))
    code.call("trim_arenas")
    pool.finish(code, job)
    code.give(code.call("conclude", status, row[Row.FAIL]))


def _parallel(
    code: Function, status: Word, costs: Word, task: Word, captures: Word, count: Word
) -> None:
    code.require(count > 0)
    with code.when(count.equals(1) | status[_Call.BRIEF]):
        code.give(task.invoke(status, captures, 0, count))
    memory, job = costs + status[_Call.SIZE_CLASS] * 8, status[_Call.JOB]
    cost = memory[0]
    with code.when((cost > 0) & (count.scaled(cost, COST_SCALE) < SHARE)):
        memory[0] = cost + (cost >> 2) + 1  # A cost that is not measured grows until it is.
        code.give(task.invoke(status, captures, 0, count))
    job[Job.RUN], job[Job.ARGUMENTS], time = task, captures, now(code)
    code.call("launch", memory, job, count, time)
    with code.when(job[Job.LIMIT].equals(count) & (time - job[Job.POLLED] > LONG)):
        code.call("attend", job, time)
    with code.when(job[Job.LIMIT] < count):
        code.call("memcpy", status, job + 8 * Job.STATUS, 8 * STATUS_WORDS)
        with code.when(job[Job.LIMIT].equals(pool.INTERRUPTED)):
            status[0] = STOPPED

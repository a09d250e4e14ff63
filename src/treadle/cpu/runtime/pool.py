"""The native code that spreads a launch's tasks over threads.

A launch starts on the caller's thread, and calls in the workers as soon as what remains is worth
it, going by the last launch's cost per task and then by its own. Thread i always gets the i-th
equal share, so it finds its data in its own cache. A thread that has finished takes ranges from
the front of the others' shares.

The caller offers the job to each worker through that worker's slot. At the end it withdraws every
offer that was not taken, so it waits only for workers that joined, and the job can live on its
stack. A failure lowers the job's limit to the failed range, and the tasks below the limit still
run, so the failure reported is always that of the lowest task.
"""

from __future__ import annotations

from enum import IntEnum

from treadle.codegen.services import FIRST, SCRATCH, STOP
from treadle.cpu.runtime import arenas, interrupts
from treadle.cpu.runtime.layout import COST_SCALE, LINE, STATUS_WORDS, Pool
from treadle.cpu.runtime.native import Function, Unit, Word
from treadle.cpu.runtime.system import now, pause, prefetch, sleep_while, wake

# Times in nanoseconds.
SHARE = 1_200  # The least work that pays for handing it to a spinning worker.
_BRIEF = 10_000  # A share so short that a look at another thread's slot adds much to it.
_WAKE = 60_000  # The least work that pays for waking sleeping workers.
_SPIN = 200_000  # How long a thread spins before it sleeps.
_RANGE = 40_000  # The aim for one call of `run`: brief enough to balance and to interrupt.
LONG = 200_000  # How long a launch may hold the GIL.
_POLL = 100_000_000  # Between looks at signals, each of which has to win the GIL back.
_UNKNOWN_COST = 1_000_000 * COST_SCALE  # A first launch is taken to be long.

INTERRUPTED = -1  # As a job's limit: a signal handler raised an exception.
_FE_DFL_ENV = -1


class Job(IntEnum):
    """One launch. The fields that every thread reads come first."""

    RUN = 0
    ARGUMENTS = 1
    LIMIT = 2  # No range starts at or past it. Below the number of tasks after a failure.
    THREADS = 3
    FIRST_RANGE = 4  # In tasks.
    LARGEST_RANGE = 5
    STOP = 6  # The address of the stop word.
    POLLED = 7  # When the call began, or last looked at signals.
    THREAD_STATE = 8  # Python's, once the GIL is released.
    LOCK = 9  # Guards STATUS and changes of LIMIT.
    OWN_STOP = 10
    STATUS = 11  # The first of the status words of the lowest failure.


JOB_WORDS = Job.STATUS + FIRST + 1


class _Slot(IntEnum):
    STATE = 0
    JOB = 1
    NEXT = 2  # The tasks from NEXT up to END are this thread's, unless another gets there first.
    END = 3
    BUSY = 4  # How long the worker spent on the last job.
    ARGUMENTS = 5  # The job's, so that the worker can fetch both at once.
    BRIEF = 6  # Whether the job should be over too soon for a worker to gain by stealing.


class _State(IntEnum):
    IDLE = 0
    ASLEEP = 1
    OFFERED = 2
    WORKING = 3
    AWAITED = 4  # Working, and the caller is asleep until it has finished.


def define(unit: Unit) -> None:
    unit.record("pool", len(Pool))
    for body in (launch, _attempt, _fail, attend, release_gil, _spread, _work, _spin, worker):
        unit.define(body)


def begin(code: Function) -> Word:
    """The job for all the launches of a call, which holds the GIL now and again after `finish`."""
    # Workers read it, so it is padded to keep it apart from the rest of the caller's stack.
    job = code.stack(JOB_WORDS + LINE // 4) + LINE
    job[Job.LOCK] = job[Job.THREAD_STATE] = 0
    time = job[Job.POLLED] = now(code)
    job[Job.STOP] = interrupts.stop_word(code, time, job + 8 * Job.OWN_STOP)
    return job


def clear_status(status: Word, job: Word, first: Word | int = 0) -> None:
    for at in range(STATUS_WORDS):
        status[at] = 0
    status[STOP], status[FIRST] = job[Job.STOP], first


def finish(code: Function, job: Word) -> None:
    with code.when(job[Job.THREAD_STATE]):
        code.call("PyEval_RestoreThread", job[Job.THREAD_STATE])


def launch(code: Function, memory: Word, job: Word, tasks: Word, began: Word) -> None:
    """Runs the tasks of a job whose RUN and ARGUMENTS are set. `memory` keeps the cost of one."""
    job[Job.LIMIT], last = tasks, memory[0]
    cost, clock = code.variable(code.select(last, last, _UNKNOWN_COST)), code.variable(began)
    done, busy = code.variable(0), code.variable(0)
    # An eighth goes first, in case the tasks cost far more than they did last time.
    size = code.variable((tasks >> 3) + 1)
    with code.loop():
        remaining = tasks - done
        work = remaining.scaled(cost, COST_SCALE)
        with code.when(work > 2 * SHARE):
            with code.when(work > LONG):
                code.call("release_gil", job)
            spent = code.call("_spread", job, done, remaining, work)
            busy.set(busy + spent)
            with code.when(spent):
                done.set(tasks)
            code.leave_if(spent)
            size.set(size.min(remaining.scaled(_RANGE, work) + 1))
        size.set(size.min(remaining))
        code.call("_attempt", job, done, done + size)
        ended = now(code)
        elapsed = (ended - clock).max(1)
        busy.set(busy + elapsed)
        done.set(done + size)
        code.leave_if(done >= job[Job.LIMIT])
        cost.set(elapsed.scaled(COST_SCALE, size))
        size.set(size.min(1 << 56) * 16)
        clock.set(ended)
        with code.when(ended - job[Job.POLLED] > LONG):
            code.call("attend", job, ended)
            code.leave_if(job[Job.LIMIT] < tasks)
    with code.when(job[Job.LIMIT].equals(tasks)):
        memory[0] = busy.scaled(COST_SCALE, tasks).max(1)


def _attempt(code: Function, job: Word, first: Word, last: Word) -> None:
    status = code.stack(FIRST + 1)
    status[SCRATCH] = code.address("scratch")
    clear_status(status, job, first)
    job[Job.RUN].invoke(status, job[Job.ARGUMENTS], first, last)
    with code.when(status[0]):
        code.call("_fail", job, first, status)


def _fail(code: Function, job: Word, first: Word, status: Word) -> None:
    with code.loop():
        code.leave_if(job.swap_if(Job.LOCK, 0, 1))
        code.call("sched_yield")
    with code.when(job.update(Job.LIMIT, "min", first) > first):
        code.call("memcpy", job + 8 * Job.STATUS, status, 8 * STATUS_WORDS)
    job.release(Job.LOCK, 0)
    job[Job.STOP].update(0, "min", first)  # Later tasks may be waiting for these.


def attend(code: Function, job: Word, time: Word) -> None:
    """What the caller owes Python between the ranges of a launch that has run long."""
    code.call("release_gil", job)
    with code.when(interrupts.is_main(code) & (time - job[Job.POLLED] > _POLL)):
        job[Job.POLLED] = time
        code.call("PyEval_RestoreThread", job[Job.THREAD_STATE])
        # A handler may call a kernel, which must not get this call's scratch or its stop word.
        with arenas.set_aside(code), interrupts.set_aside(code):
            raised = code.call("PyErr_CheckSignals") << 32
        with code.when(raised):
            job.update(Job.LIMIT, "min", INTERRUPTED)
            interrupts.stop(code)
        job[Job.THREAD_STATE] = code.call("PyEval_SaveThread")


def release_gil(code: Function, job: Word) -> None:
    with code.when(job[Job.THREAD_STATE].equals(0)):
        job[Job.THREAD_STATE] = code.call("PyEval_SaveThread")


def _spread(code: Function, job: Word, first: Word, tasks: Word, work: Word) -> None:
    """Runs `tasks` tasks with the workers and gives the time of all threads, or declines with 0."""
    pool = code.address("pool")
    most = pool[Pool.THREADS].min(tasks)
    with code.when(most < 2):
        code.give(0)
    # Sleepers are woken for a short launch only when it is one of a quick series.
    time, wanted = now(code), pool.acquire(Pool.WANTED)
    pool.release(Pool.WANTED, time)
    with code.when((work < _WAKE) & (time - wanted > _SPIN)):
        code.give(0)
    with code.when(pool.update(Pool.TAKEN, "xchg", 1)):
        code.give(0)
    # Powers of two, so that noise in the estimate seldom moves a share to another thread.
    doubled = code.variable(2)
    with code.loop():
        code.leave_if((doubled >= most) | (doubled * 2 * SHARE > work))
        doubled.set(doubled * 2)
    threads = doubled.min(most)
    share = tasks // threads
    longer = tasks - share * threads
    # A brief share goes in two halves, so only a worker that is very late loses cached data.
    largest = tasks.scaled(_BRIEF // 2, work).max(share >> 4).min(share >> 1) + 1
    job[Job.THREADS], job[Job.LARGEST_RANGE] = threads, largest
    job[Job.FIRST_RANGE] = largest.min(tasks.scaled(_RANGE, work) + 1)
    slots = pool[Pool.SLOTS]
    with code.each(0, threads) as index:
        slot, start = slots + index * LINE, first + index * share + index.min(longer)
        slot[_Slot.JOB], slot[_Slot.ARGUMENTS] = job, job[Job.ARGUMENTS]
        slot[_Slot.BUSY], slot[_Slot.BRIEF] = 0, (work < threads * _BRIEF) & (index > 0)
        slot[_Slot.NEXT], slot[_Slot.END] = start, start + share + (index < longer)
    with code.each(1, threads) as index:
        slot = slots + index * LINE
        with code.when(slot.update(_Slot.STATE, "xchg", _State.OFFERED).equals(_State.ASLEEP)):
            wake(code, slot)
    busy = code.variable(code.call("_work", job, slots, 0))
    with code.each(1, threads) as index:
        slot = slots + index * LINE
        _dismiss(code, job, slot)
        busy.set(busy + slot[_Slot.BUSY])
    pool.release(Pool.WANTED, now(code))
    pool.release(Pool.TAKEN, 0)
    code.give(busy.max(1))


def _dismiss(code: Function, job: Word, slot: Word) -> None:
    """Withdraws the offer in a slot, or waits for the worker that took it."""
    with code.when(slot.acquire(_Slot.STATE).equals(_State.OFFERED)):
        slot.swap_if(_Slot.STATE, _State.OFFERED, _State.IDLE)
    with code.when(code.call("_spin", slot, _State.WORKING, _State.AWAITED)):
        code.call("release_gil", job)
        sleep_while(code, slot, _State.AWAITED)


def _work(code: Function, job: Word, slots: Word, own: Word) -> None:
    """Does this thread's share, then what is left of the others'. Gives the time spent."""
    began, threads = now(code), job[Job.THREADS]
    size, clock = code.variable(job[Job.FIRST_RANGE]), code.variable(began)
    with code.each(own, own + threads) as turn:
        slot = slots + code.select(turn < threads, turn, turn - threads) * LINE
        with code.loop():
            first, end = slot.acquire(_Slot.NEXT), slot[_Slot.END]
            code.leave_if(first >= end.min(job.acquire(Job.LIMIT)))
            taken = size.min(end - first)
            with code.when(slot.swap_if(_Slot.NEXT, first, first + taken)):
                code.call("_attempt", job, first, first + taken)
                ended = now(code)
                fitting = taken.scaled(_RANGE, (ended - clock).max(1)) + 1
                size.set(fitting.min(size * 4).min(job[Job.LARGEST_RANGE]))
                clock.set(ended)
                with code.when(own.equals(0)), code.when(ended - job[Job.POLLED] > LONG):
                    code.call("attend", job, ended)
        code.leave_if(turn.equals(own) & slot[_Slot.BRIEF] & (clock - began < _BRIEF))
    code.give((clock - began).max(0))


def _spin(code: Function, slot: Word, state: Word, sleeping: Word) -> None:
    """Waits for a slot to leave `state`. If that takes long, sets it to `sleeping` and gives 1."""
    began = now(code)
    with code.loop():
        code.leave_if(slot.acquire(_Slot.STATE).differs(state))
        with code.when(now(code) - began > _SPIN):
            code.give(slot.swap_if(_Slot.STATE, state, sleeping))
        pause(code)


def worker(code: Function, own: Word) -> None:
    """The whole life of a worker thread, which never touches Python."""
    code.call("fesetenv", _FE_DFL_ENV)
    slots = code.address("pool")[Pool.SLOTS]
    slot = slots + own * LINE
    with code.loop():
        with code.when(code.call("_spin", slot, _State.IDLE, _State.ASLEEP)):
            sleep_while(code, slot, _State.ASLEEP)
        # Each line that the caller wrote is a slow trip between caches, so overlap the trips.
        arguments = slot.acquire(_Slot.ARGUMENTS)
        for address in slot.acquire(_Slot.JOB), arguments, arguments + 64:
            prefetch(code, address)
        with code.when(slot.swap_if(_Slot.STATE, _State.OFFERED, _State.WORKING)):
            slot[_Slot.BUSY] = code.call("_work", slot[_Slot.JOB], slots, own)
            with code.when(slot.update(_Slot.STATE, "xchg", _State.IDLE).equals(_State.AWAITED)):
                wake(code, slot)
            code.call("trim_arenas")

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from probes import SPAN, in_process, launch, tasks_kernel

from treadle.cpu.runtime.workers import thread_count
from treadle.support.errors import Error, KernelError

parallel = pytest.mark.skipif(thread_count() < 2, reason="needs two threads")


def test_every_task_runs_once():
    kernel = tasks_kernel()
    for tasks in [1, 0, 2, 3, 7, 64, 1, 1009, 100_003, 5] * 20:
        assert (launch(kernel, [0] * tasks)[0] == 1).all()


@parallel
def test_a_first_launch_is_parallel_and_releases_the_gil():
    _, threads, _, held = launch(tasks_kernel(), [100_000] * 2)
    assert threads[0] == threading.get_ident() != threads[1]
    assert not held.any()


def test_small_launches_stay_with_the_caller_and_keep_the_gil():
    kernel = tasks_kernel()
    logs = [launch(kernel, [0] * 4) for _ in range(100)]
    assert sum((log[1] == threading.get_ident()).all() and log[3].all() for log in logs) > 50


@parallel
def test_a_jump_in_cost_goes_parallel_within_the_launch():
    kernel = tasks_kernel()
    for _ in range(10):
        launch(kernel, [0] * 16)
    _, threads, _, held = launch(kernel, [10_000] * 16)
    assert len(set(threads)) > 1
    assert not held[-1]


@parallel
def test_uneven_tasks_are_stolen_in_order():
    _, threads, turns, _ = launch(tasks_kernel(), [5000] * 32 + [0] * 32 * thread_count())
    assert len(set(threads[:32])) > 1
    for thread in set(threads[:32]):
        assert (np.diff(turns[:32][threads[:32] == thread]) > 0).all()


def test_the_lowest_failure_is_reported():
    kernel = tasks_kernel()
    for _ in range(10):
        with pytest.raises(KernelError) as caught:
            launch(kernel, [100] * 30 + [-1] * 70)
        error = caught.value
        assert (error.code, error.message, error.span) == ("PROBE/001", "task 30 failed", SPAN)
    assert launch(kernel, [0] * 100)[0].all()


def test_a_failure_stops_the_launch():
    costs, log = np.full(100_000, 1000), np.zeros((100_000, 4), np.int64)
    costs[0] = -1
    with pytest.raises(KernelError):
        tasks_kernel()(len(costs), costs, log)
    assert log[:, 0].mean() < 0.5


def test_plan_can_fail():
    kernel, empty = tasks_kernel(), np.zeros(0)
    with pytest.raises(KernelError, match="no plan"):
        kernel(-7, empty, empty)
    with pytest.raises(Error, match="out of memory"):
        kernel(-8, empty, empty)


def test_calls_from_several_threads():
    kernel = tasks_kernel()

    def call(number):
        return (launch(kernel, [number % 2] * 5 + [0] * (number * 37 % 3000))[0] == 1).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(call, range(400)))


def test_shares_stay_with_their_threads_and_workers_take_no_signals(monkeypatch):
    script = """
kernel = tasks_kernel()
owners = {tuple(launch(kernel, [100_000] * 5)[1]) for _ in range(3)}
print(len(owners), len(set(owners.pop())))
print(all((launch(kernel, [0] * n)[0] == 1).all() for n in range(0, 3000, 7)))
states = [path.read_text() for path in Path("/proc/self/task").glob("*/status")]
masks = [int(text.split("SigBlk:")[1].split()[0], 16) for text in states if "treadle" in text]
print([mask & 2 for mask in masks])
"""
    assert in_process(script, 5, monkeypatch) == "1 5\nTrue\n[2, 2, 2, 2]"


def test_fork_during_a_launch_and_exit_during_another(monkeypatch):
    script = """
import os, threading, time
kernel = tasks_kernel()
threading.Thread(target=launch, args=(kernel, [10_000] * 100_000), daemon=True).start()
time.sleep(0.05)
if os.fork() == 0:
    runs, threads, _, _ = launch(kernel, [100_000] * 2)
    print(runs.tolist(), len(set(threads)), launch(tasks_kernel(), [0])[0].tolist())
else:
    print(os.wait()[1])
"""
    assert in_process(script, 2, monkeypatch) == "[1, 1] 2 [1]\n0"


@pytest.mark.parametrize("threads", [1, 3])
def test_interrupt(monkeypatch, threads):
    script = """
import os, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
kernel = tasks_kernel()
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    launch(kernel, [10_000] * 100_000)
except KeyboardInterrupt:
    print(launch(kernel, [0] * 9)[0].sum())
"""
    assert in_process(script, threads, monkeypatch) == "9"


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "99999"])
def test_a_bad_thread_count(monkeypatch, setting):
    monkeypatch.setenv("TREADLE_NUM_THREADS", setting)
    with pytest.raises(Error, match=f"TREADLE_NUM_THREADS must be .* '{setting}'"):
        thread_count()


def test_affinity_sets_the_thread_count(monkeypatch):
    monkeypatch.delenv("TREADLE_NUM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {3})
    assert thread_count() == 1

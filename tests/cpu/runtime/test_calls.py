import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from entry_probes import is_mapped, run_tasks, scratch_kernel
from probes import SPAN, in_process

from treadle.cpu.runtime import arenas
from treadle.cpu.runtime.workers import thread_count
from treadle.support.errors import Error, KernelError

IMPORT = "from entry_probes import *\nimport os, signal, threading\nkernel = scratch_kernel()\n"


@pytest.fixture(scope="module")
def kernel():
    return scratch_kernel()


def test_every_task_of_every_launch_runs_once(kernel):
    for tasks in [1, 0, 2, 3, 7, 64, 1009, 50_003] * 10:
        assert (run_tasks(kernel, [0] * tasks, launches=3)[0] == 3).all()


def test_scratch_is_aligned_separate_and_kept(kernel):
    _, shared, own = run_tasks(kernel, [0], 1 << 20, 1 << 20)[:, 0]
    assert shared % 64 == own % 64 == 0
    assert abs(shared - own) >= 1 << 20
    assert run_tasks(kernel, [0], 8, 8)[:, 0].tolist() == [1, shared, own]


@pytest.mark.skipif(thread_count() < 2, reason="needs two threads")
def test_long_tasks_get_threads_with_scratch_of_their_own_and_small_ones_do_not(kernel):
    assert any(len(set(run_tasks(kernel, [2_000_000] * 8)[2])) > 1 for _ in range(20))
    assert sum(len(set(run_tasks(kernel, [0] * 8)[2])) == 1 for _ in range(100)) > 50
    assert any(len(set(run_tasks(kernel, [2_000_000] * 8)[2])) > 1 for _ in range(40))


def test_huge_scratch_is_given_back(kernel):
    _, shared, own = run_tasks(kernel, [0], arenas.KEPT * 2, arenas.KEPT * 2)[:, 0]
    assert not is_mapped(shared) and not is_mapped(own)


@pytest.mark.parametrize("size", [-1, 1 << 59, 2**63 - 1])
@pytest.mark.parametrize("where", ["main", "task"])
def test_out_of_memory(kernel, where, size):
    with pytest.raises(Error, match="probe ran out of memory"):
        run_tasks(kernel, [0] * 5, **{where: size})
    assert run_tasks(kernel, [0] * 5)[0].all()


@pytest.mark.parametrize("steps", [[-1], [0, 0, -1, -1], [10_000] * 30 + [-1] * 70])
def test_the_lowest_failure_is_reported(kernel, steps):
    for _ in range(5):
        run_tasks(kernel, [0] * len(steps))
        with pytest.raises(KernelError, match=f"task {steps.index(-1)} failed") as caught:
            run_tasks(kernel, steps, launches=2)
        assert caught.value.span == SPAN


def test_a_long_serial_call_releases_the_gil(kernel):
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.001):
            ticks.append(time.perf_counter())

    run_tasks(kernel, [1_000_000])
    (thread := threading.Thread(target=tick)).start()
    start = time.perf_counter()
    run_tasks(kernel, [400_000_000])
    end = time.perf_counter()
    done.set()
    thread.join()
    assert sum(start < moment < end for moment in ticks) > 3


def test_calls_from_several_threads(kernel):
    def call(number):
        return (run_tasks(kernel, [number % 50] * (number * 37 % 3000), launches=2)[0] == 2).all()

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(call, range(300)))


def test_scratch_ends_with_its_thread_and_stays_behind_in_a_fork(monkeypatch):
    script = """
import time
seen = []
thread = threading.Thread(target=lambda: seen.extend(run_tasks(kernel, [0], 1 << 24, 1 << 24)[1:, 0]))
thread.start()
thread.join()
deadline = time.time() + 20
while any(map(is_mapped, seen)) and time.time() < deadline:
    time.sleep(0.01)
print(list(map(is_mapped, seen)), flush=True)
shared = run_tasks(kernel, [0], 1 << 24)[1, 0] + (1 << 23)
if os.fork() == 0:
    print(is_mapped(shared), run_tasks(kernel, [100_000] * 4)[0].tolist())
else:
    print(os.wait()[1], is_mapped(shared))
"""
    expected = "[False, False]\nFalse [1, 1, 1, 1]\n0 True"
    assert in_process(IMPORT + script, 2, monkeypatch) == expected


@pytest.mark.parametrize("work", ["[1_000_000] * 100_000", "[50] * 8, launches=10**10"])
def test_a_signal_handler_may_call_a_kernel_and_interrupt(monkeypatch, work):
    script = f"""
outer = run_tasks(kernel, [0])[1, 0]
def handler(*_):
    print(run_tasks(kernel, [0])[1, 0] != outer)
    raise KeyboardInterrupt
signal.signal(signal.SIGINT, handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    run_tasks(kernel, {work})
except KeyboardInterrupt:
    print(run_tasks(kernel, [0])[1, 0] == outer)
"""
    assert in_process(IMPORT + script, 2, monkeypatch) == "True\nTrue"

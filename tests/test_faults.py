"""Kills, Ctrl-C, crowds and broken cache folders: nothing is lost and nothing hangs.

Each script runs in a process of its own. None waits for a time; they wait for each other.
"""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import SCALE

WAIT = """\
// Each workgroup says that it has begun, and then waits for flags[1].
kernel.def @wait(%groups: index) {
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%groups, %c1, %c1) workgroup_size(%c1, %c1, %c1) : index
} launch(%flags: buffer) {
  %origin = index.constant 0 : offset
  %c0 = scalar.constant 0 : i32
  %c1 = scalar.constant 1 : i32
  %words = buffer.view %flags[%origin] : buffer -> view<2xi32>
  view.atomic.store %c1, %words[0] {ordering = release, scope = system} : i32, view<2xi32>
  scf.while() {
    %flag = view.atomic.load %words[1] {ordering = acquire, scope = system} : view<2xi32> -> i32
    %unset = scalar.cmpi eq, %flag, %c0 : i32
    scf.condition %unset : i1
  } do() {
    scf.yield
  }
  kernel.return
}
"""

PRELUDE = """\
import mmap, os, resource, signal, sys, threading, time
import numpy as np
import treadle
import treadle.language as I

signal.signal(signal.SIGINT, signal.default_int_handler)
SELF = os.getpid()

def scaled():
    data = np.arange(100, dtype=np.float32)
    treadle.load("scale.loom")["scale"][100](100, 0.5, data)
    return data.sum()

def once_begun(flags, action):
    if os.fork() == 0:  # No thread would do, since a kernel may hold the GIL.
        while not flags[0] and os.getppid() == SELF:
            time.sleep(0.001)
        action()
        os._exit(0)

def ctrl_c():
    os.kill(SELF, signal.SIGINT)

def shared_flags():
    return np.frombuffer(mmap.mmap(-1, 8), np.int32)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TREADLE_NUM_THREADS", "3")
    Path("scale.loom").write_text(SCALE)
    Path("wait.loom").write_text(WAIT)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def start(script):
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + script]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=200)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output.split()


def test_ctrl_c_stops_work_that_never_ends_and_the_kernel_still_runs():
    script = """
@treadle.kernel
def spin(flags: I.InOut[I.i32, (2,)], steps: I.index, out: I.Out[I.f32, (1,)]):
    I.atomic.store(flags, 0, 1)
    x = I.cast(0.3, I.f32)
    for _ in range(steps):
        x = 3.9 * x * (1.0 - x)
    out[0] = x

wait, out = treadle.load("wait.loom")["wait"], np.zeros(1, np.float32)
for call in wait[1], wait[50], lambda flags: spin(flags, 2**60 * int(1 - flags[1]), out):
    call(np.array([0, 1], np.int32))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # As a notebook does for each cell.
    time.sleep(0.01)
    once_begun(flags := shared_flags(), ctrl_c)
    try:
        call(flags)
    except KeyboardInterrupt:
        call(flags := np.array([0, 1], np.int32))
        print(flags[0])
"""
    assert finish(start(script)) == ["1"] * 3


def test_ctrl_c_spares_other_threads_and_programs_that_handle_it():
    script = """
wait = treadle.load("wait.loom")["wait"][1]
scaled()
flags = shared_flags()
other = threading.Thread(target=lambda: print(wait(flags)))
once_begun(flags, ctrl_c)
try:
    other.start()
    while True:
        time.sleep(0.001)
except KeyboardInterrupt:
    flags[1] = 1
    other.join()

signal.signal(signal.SIGINT, lambda *_: print("handled"))
time.sleep(0.01)
once_begun(flags := shared_flags(), lambda: (ctrl_c(), flags.fill(1)))
print(wait(flags))
"""
    assert sorted(finish(start(script))) == ["None", "None", "handled"]


@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_ctrl_c_ends_a_command_with_its_status(device):
    endless = """\
  %many = index.constant 1000000000000000 : index
  %c1 = index.constant 1 : index
  %c0 = index.constant 0 : index
  scf.for %turn = [%c0 to %many step %c1] {
    scf.if %inside {
      view.atomic.reduce<addf> %shift, %items[%c0] {ordering = relaxed, scope = system} : f32, view<[%count]xf32>
    }
  }
  kernel.return"""
    Path("scale.loom").write_text(SCALE.replace("  kernel.return", endless))
    script = f"""
from treadle.checks import tensors
from treadle.cli.main import main

def shared(shape, dtype):  # The case's first tensor, which the kernel starts by changing.
    tensors.allocate = allocate
    once_begun(flags := shared_flags(), ctrl_c)
    return flags[:1].view(dtype)

allocate, tensors.allocate = tensors.allocate, shared
sys.exit(main(["test", "scale.loom", "--sample=0", "--device={device}"]))
"""
    finish(start(script), 130)


def test_a_failed_workgroup_frees_those_that_wait_for_it():
    fails = """\
  %group = kernel.workgroup.id<x> : index
  %zero = index.constant 0 : index
  %later = index.cmp ne, %group, %zero : index
  scf.if %later {
    view.atomic.store %c1, %words[0] {ordering = release, scope = system} : i32, view<2xi32>
  }
  %awaited = scf.select %later, %one, %zero : index
"""
    store = WAIT[WAIT.index("  view.atomic.store") : WAIT.index("  scf.while")]
    text = WAIT.replace(store, "  %one = index.constant 1 : index\n" + fails)
    text = text.replace("%words[1]", "%words[%awaited]")
    Path("wait.loom").write_text(
        text.replace("  kernel.return", "  kernel.assert %later : i1\n  kernel.return")
    )
    script = """
try:
    treadle.load("wait.loom")["wait"][3](np.zeros(2, np.int32))
except treadle.Error as error:
    print(error.code)
"""
    assert finish(start(script)) == ["RUN/003"]


def test_a_kill_while_an_entry_is_written_and_then_eight_processes_on_that_cache(cache):
    killed = "os.replace = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\nscaled()"
    finish(start(killed), -signal.SIGKILL)
    assert [path.name[:9] for path in cache.glob("*/*/*")] == [".treadle-"]
    crowd = [start("print(scaled())") for _ in range(8)]
    assert [finish(process) for process in crowd] == [["9950.0"]] * 8
    warm = "print(scaled(), 'treadle.codegen.emit' in sys.modules)"
    assert finish(start(warm)) == ["9950.0", "False"]


def test_no_file_can_be_written_anywhere(cache):
    script = """
from treadle.cli.main import main
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print(scaled(), main(["compile", "scale.loom", "--target=amdgpu:gfx1201", "-o", os.devnull]))
sys.stderr = open(os.devnull, "w")
print(main(["format", "scale.loom", "--output=wait.loom"]))
"""
    assert finish(start(script)) == ["9950.0", "0", "1"]
    assert Path("wait.loom").read_text() == WAIT
    assert not [*cache.glob("*/*/*"), *Path().glob(".treadle-*")]


def test_forks_while_other_threads_compile_and_launch(cache):
    script = """
from treadle.cli.main import main

def work():
    status = main(["compile", "scale.loom", "--target=amdgpu:gfx1201", "-o", os.devnull])
    return status or scaled() != 9950

def keep_working():
    while not done.is_set():
        results.append(work())

results, done, children = [work()], threading.Event(), []
threads = [threading.Thread(target=keep_working) for _ in range(3)]
for thread in threads:
    thread.start()
for _ in range(3):
    if (child := os.fork()) == 0:
        sys.exit(int(work()))
    children.append(child)
done.set()
for thread in threads:
    thread.join()
print(any(results), work(), *(os.waitpid(child, 0)[1] for child in children))
"""
    assert finish(start(script)) == ["False", "False", "0", "0", "0"]


def test_scratch_that_memory_cannot_hold_names_the_kernel():
    script = """
@treadle.kernel
def hoard(n: I.index, at: I.In[I.index, (1,)], out: I.Out[I.f32, (1,)]):
    heap = I.buffer((n,), I.f32, init=0.0)
    heap[at[0]] = 1.0
    out[0] = heap[0]

try:
    hoard.run(2**46, np.zeros(1, np.int64))
except treadle.Error as error:
    print(error)
"""
    said = " ".join(finish(start(script)))
    assert "error: hoard ran out of memory" in said and "def hoard(" in said

"""LLVM runs in a process of its own, which may die."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import treadle
from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.compiler.build import target_of
from treadle.gpu.worker import worker

TARGET = target_of(CHIPS["gfx1201"])
UNSELECTABLE = """
define amdgpu_kernel void @k(ptr addrspace(1) %p, double %x) {
  %y = call double @llvm.sin(double %x)
  store double %y, ptr addrspace(1) %p
  ret void
}"""


def round_trip(name):
    text = f"define amdgpu_kernel void @{name}() {{ ret void }}"
    return f"{name}:".encode() in worker().run("asm", text, TARGET)


def test_an_abort_is_an_error_and_the_next_request_works():
    with pytest.raises(treadle.Error, match=r"LLVM could not compile for amdgpu:gfx1201: .*fsin"):
        worker().run("object", UNSELECTABLE, TARGET)
    assert round_trip("after")


def test_threads_share_one_process_and_get_their_own_answers():
    process = worker().start()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(round_trip, [f"kernel{n}" for n in range(12)]))
    assert worker().start() is process


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_has_its_own():
    process = worker().start()
    if (child := os.fork()) == 0:
        try:
            fine = round_trip("child") and worker().start() is not process
            worker().stop()
            os._exit(not fine)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert round_trip("parent")
    assert worker().start() is process

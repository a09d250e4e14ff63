import ctypes
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from cuda_stand_in import ILLEGAL_ADDRESS, OnCard, StandIn

from treadle import Error
from treadle.cuda.driver import card_at, card_index, stream_for, tensor_of
from treadle.cuda.ptxas import assemble

conformance = pytest.mark.conformance
ONE = 1, 1, 1
PTX = b""".version 8.0
.target sm_80
.address_size 64
.visible .entry k(.param .u64 x, .param .u16 n, .param .f64 a) .maxntid 128 { ret; }
"""


@cache
def cubin(chip="sm_90"):
    return assemble(PTX, chip)


@pytest.fixture
def driver(tmp_path):
    with StandIn(tmp_path) as stand_in:
        yield stand_in


@conformance
def test_facts(driver):
    card = card_at()
    assert (card.index, card.product, card.chip) == (0, "Stand-in", "sm_90")
    assert (card.attribute("MULTIPROCESSOR_COUNT"), card.shared_limit) == (132, 227 << 10)
    with card_at(1).current():
        assert card_at().index == 1
    with pytest.raises(Error, match="there is no NVIDIA GPU 2; this machine has 2"):
        card_at(2)


@conformance
def test_a_launch_reaches_the_driver(driver):
    function = card_at().function(cubin(), "k", "Qhd")
    function.launch((5, 6, 7), (8, 4, 2), (1 << 40, -2, 0.5), shared=100_000, stream=0x7000)
    (launch,) = driver.records("launch")
    assert (launch.name, launch.grid, launch.block) == ("k", [5, 6, 7], [8, 4, 2])
    assert (launch.image, launch.shared, launch.stream) == (cubin(), 100_000, 0x7000)
    assert b"".join(launch.parameters) == struct.pack("<Qhd", 1 << 40, -2, 0.5)
    card_at().function(cubin(), "k")
    assert len(driver.records("load")) == 1


@conformance
def test_threads_keep_their_own_arguments_and_their_own_card(driver):
    function = card_at(1).function(cubin(), "k", "Qhd")

    def launch(number):
        driver.library.cuCtxSetCurrent(ctypes.c_void_p(card_at(0).context))
        function.launch((number, 1, 1), ONE, (number, 0, 0.0))
        return card_at().index

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(launch, range(1, 200))) == {0}
    launches = driver.records("launch")
    assert len(launches) == 199 and {each.card for each in launches} == {1}
    assert all(each.grid[0] == int.from_bytes(each.parameters[0], "little") for each in launches)


@conformance
def test_failures_are_errors(driver):
    card = card_at()
    function = card.function(cubin(), "k", "Qhd")
    for message, attempt in {
        "the code is for another chip": lambda: card.function(cubin("sm_80"), "k"),
        "CUDA_ERROR_NOT_FOUND": lambda: card.function(cubin(), "other"),
        r"have \[8, 2, 8\] bytes, not \[8, 4\]": lambda: card.function(cubin(), "k", "Qi"),
        "needs 300000 bytes of shared": lambda: function.launch(ONE, ONE, (0, 0, 0), 300_000),
        "cannot take": lambda: function.launch(ONE, ONE, (0, 1 << 20, 0)),
        "launch of k failed": lambda: function.launch(ONE, (256, 1, 1), (0, 0, 0)),
    }.items():
        with pytest.raises(Error, match=message):
            attempt()
    assert not driver.records("launch")


@conformance
def test_staging_keeps_overlaps_and_alignment(driver):
    whole = np.zeros(1024, "u1")
    whole = whole[-whole.ctypes.data % 64 :]
    fixed = np.ones(4, "u1")
    fixed.flags.writeable = False
    with card_at().staged([whole[3:100], whole[64:128], fixed, whole[:0]]) as addresses:
        assert addresses[1] - addresses[0] == 61 and addresses[1] % 64 == addresses[3] == 0
        assert ctypes.string_at(addresses[2], 4) == fixed.tobytes()
        ctypes.memset(addresses[1], 7, 64)
        ctypes.memset(addresses[2], 7, 4)
        assert not whole.any()
    assert whole.sum() == whole[64:128].sum() == 7 * 64 and (fixed == 1).all()
    assert driver.allocations.value == 0


@conformance
def test_a_fault_leaves_host_arrays_alone(driver):
    x = np.zeros(4, "u1")
    with pytest.raises(Error, match="left its buffers"), card_at().staged([x]) as (address,):
        ctypes.memset(address, 7, 4)
        driver.status.value = ILLEGAL_ADDRESS
    assert not x.any() and driver.allocations.value == 0


@conformance
def test_events_surround_the_work(driver):
    done = []
    assert card_at().time(lambda: done.append(sum(range(10_000)))) > 0 and done


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        ("cuda", "pip install 'treadle[cuda]'"),
        pytest.param("none", "no NVIDIA GPU can be used", marks=conformance),
    ],
)
def test_no_driver_is_one_line(hidden, message):
    code = f"""import os, sys, treadle
os.environ["CUDA_VISIBLE_DEVICES"], sys.modules["{hidden}"] = "", None
from treadle.cuda.driver import card_at
try: card_at()
except treadle.Error as error: print(error)"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    (line,) = run.stdout.splitlines()
    assert line.startswith("error: ") and message in line


def test_dlpack_arrays_are_described_in_place():
    x = np.zeros((4, 6), "f2")
    given = OnCard(x[1:, ::2], 1)
    assert (card_index(given), card_index(x), card_index(3)) == (1, None, None)
    assert stream_for([given], 1) is None
    tensor = tensor_of("x", given)
    assert tensor[:6] == (x.ctypes.data + 12, (3, 3), (6, 2), x.dtype, 1, True)
    assert not tensor.is_contiguous and given.streams == [1]
    x.flags.writeable = False
    tensor = tensor_of("x", OnCard(x[:1]), 0x7000)
    assert tensor.is_contiguous and tensor.nbytes == 12 and not tensor.writeable


@conformance
def test_torch_tensors_are_described_in_place():
    import torch

    x = torch.zeros(4, 6, dtype=torch.bfloat16).T
    tensor = tensor_of("x", x, 0)
    assert tensor[:3] == (x.data_ptr(), (6, 4), (1, 6)) and tensor.dtype.name == "bfloat16"
    assert card_index(x) is None

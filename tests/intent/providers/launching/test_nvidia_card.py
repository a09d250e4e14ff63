"""What reaches NVIDIA's driver. Its stand-in checks each launch against the cubin, and runs none."""

import struct
from ctypes import c_int

import numpy as np
import pytest
from call_kernels import scale
from commands import run
from cuda_stand_in import OnCard, StandIn
from triton_target import STREAM, card_tensors, triton_is_installed  # noqa: F401

import treadle
from examples.products import matmul_f16

pytestmark = pytest.mark.conformance

X = np.ones((5, 12), np.float32)


@pytest.fixture
def driver(tmp_path):
    with StandIn(tmp_path) as stand_in, card_tensors() as stand_in.tensor:
        stand_in.waits = c_int.in_dll(stand_in.library, "standInWaits")
        stand_in.waits.value = 0
        yield stand_in


def test_the_long_way_and_the_quick_way_launch_alike(driver):
    kernel, x, y = treadle.compile(scale, target="triton"), driver.tensor(X), driver.tensor(X)
    for _ in range(3):
        kernel(x, y, 0.1)
    first, _, last = driver.records("launch")
    assert first == last and (first.name, first.stream, driver.waits.value) == ("scale", STREAM, 0)
    addresses = [struct.pack("<Q", each.data_ptr()) for each in (x, y)]
    assert {*addresses, struct.pack("<f", 0.1)} <= set(first.parameters)
    assert first.parameters[-2:] == [bytes(8)] * 2


def test_descriptors_get_their_scratch_and_shared_memory(driver, monkeypatch):
    monkeypatch.setattr("treadle.intent.gpu.aggregates._BRIEF", 0)
    a = driver.tensor(np.ones((512, 512), np.float16))
    treadle.compile(matmul_f16, target="triton").run(a, a)
    [launch] = driver.records("launch")
    assert launch.shared > 48 << 10 and launch.parameters[-2] != bytes(8)


def test_another_librarys_arrays_are_waited_for(driver):
    kernel, x, y = treadle.compile(scale, target="triton"), OnCard(X, 1), OnCard(X.copy(), 1)
    kernel(x, y, 2.0)
    [launch] = driver.records("launch")
    assert (launch.card, launch.stream, x.streams, driver.waits.value) == (1, 0, [1], 1)
    with pytest.raises(treadle.Error, match="'x' is on CUDA GPU 1, but 'y' is on CUDA GPU 0"):
        kernel(x, OnCard(X.copy()), 2.0)
    with pytest.raises(treadle.Error, match="pass the output in a plain call"):
        kernel.run(x, 2.0)
    odd = np.ndarray(X.shape, X.dtype, np.zeros(X.nbytes + 4, np.uint8), 1)
    with pytest.raises(treadle.Error, match="'x' must have its elements aligned to 4 bytes"):
        kernel(OnCard(odd, 1), y, 2.0)


def test_a_deployed_cubin(driver, request, tmp_path):
    spec, path = request.config.rootpath / "tests/call_kernels.py:scale", tmp_path / "k.cubin"
    assert run(f"treadle compile '{spec}' --target=triton:sm_90 -o '{path}'").status == 0
    kernel = treadle.load(path)["scale"]
    kernel.run(driver.tensor(X), 2.0), kernel.run(X, 2.0)
    launches = driver.records("launch")
    assert [(each.image, each.stream) for each in launches] == [
        (path.read_bytes(), stream) for stream in (STREAM, 0)
    ]
    assert driver.allocations.value == 0

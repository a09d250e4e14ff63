"""`amdgpu:hardware` against the stand-in, and what plain `amdgpu` picks."""

import amd_kernels
import numpy as np
import pytest
from amd_texts import AXPY, EXAMPLES
from hip_stand_in import NO_DEVICE, StandIn, build_library

import treadle
from treadle.amdgpu.hip import library
from treadle.devices import device_named


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("hip"))


@pytest.fixture
def hip(path, monkeypatch, tmp_path):
    monkeypatch.setattr(library, "NAMES", [path])
    monkeypatch.setattr(library, "PCI_DEVICES", tmp_path)
    stand_in = StandIn(path)
    yield stand_in
    stand_in.close()


def plug_in(folder, vendor, kind):
    (slot := folder / f"0000:{vendor}:{kind}").mkdir()
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "class").write_text(f"{kind}\n")


def axpy():
    return treadle.load(EXAMPLES / "axpy.s", device="amdgpu:hardware")["axpy"]


def test_a_launch_copies_in_and_out_and_frees(hip, capsys):
    x, y, kernel = np.arange(300, dtype="f4"), np.ones(600, "f4"), axpy()
    for _ in range(2):
        kernel.launch(2, x, y[::2], 300, grid=2)
    assert (y[::2] == 4 * x + 1).all() and (y[1::2] == 1).all()
    assert (hip.memory, len(hip.modules), capsys.readouterr().err) == ({}, 1, "")


def test_overlapping_arrays_share_memory_on_the_card(hip):
    y = np.arange(64, dtype="f4")
    axpy().launch(1, y, y[32:], 32, grid=1)
    assert y.tolist() == [*range(32), *range(32, 96, 2)]


def test_an_array_on_the_card_is_not_copied(hip):
    class OnCard:
        def __init__(self, address):
            self.__cuda_array_interface__ = {"data": (address, False), "strides": None}

        def __dlpack_device__(self):
            return 10, 0

    y = np.ones(8, "f4")
    hip.memory[1 << 40] = y.view("u1")
    axpy().launch(3, np.ones(8, "f4"), OnCard(1 << 40), 8, grid=1)
    assert (y == 4).all()


def test_a_fault_is_reported_and_changes_nothing(hip):
    y = np.ones(8, "f4")
    with pytest.raises(treadle.Error, match="hipDeviceSynchronize failed with hipErrorLaunchF"):
        axpy().launch(1, y, y, 256, grid=1)
    assert (y == 1).all()


def test_code_must_be_for_the_card(hip, tmp_path):
    hip.target = "gfx1200"
    with pytest.raises(treadle.Error, match="no code for gfx1200, only for gfx1201"):
        axpy()
    (tmp_path / "k.s").write_text(AXPY.replace("gfx1201", "gfx12-generic"))
    treadle.load(tmp_path / "k.s")["axpy"].launch(2, y := np.ones(4, "f4"), y, 4, grid=1)
    assert (y == 3).all()


def test_loom_kernels_are_compiled_for_the_card(hip):
    hip.target = "gfx1100"
    x, y = np.arange(300, dtype="f4"), np.ones(300, "f4")
    treadle.load(EXAMPLES / "saxpy.loom", device="amdgpu")["saxpy_f32"][300](300, 2.0, x, y)
    assert (y == 2 * x + 1).all() and hip.modules[0].chip.name == "gfx1100"


def test_plain_amdgpu_is_the_card_if_there_is_one(hip):
    report = device_named("amdgpu").describe()
    assert (report["device_uri"], report["emulated"]) == ("amdgpu:hardware", False)
    assert (report["processor"], report["product"]) == ("gfx1201", "Stand-in")
    assert device_named("amdgpu:emulator").describe()["emulated"] is True


@pytest.mark.parametrize("problem", ["hipErrorNoDevice", "cannot be loaded"])
def test_no_card_is_the_emulator_but_a_broken_driver_is_an_error(
    hip, problem, tmp_path, monkeypatch
):
    hip.status = NO_DEVICE
    if problem == "cannot be loaded":
        monkeypatch.setattr(library, "NAMES", [str(tmp_path / "missing.so")])
    plug_in(tmp_path, "0x10de", "0x030000")
    plug_in(tmp_path, "0x1002", "0x040300")
    assert device_named("amdgpu").name == "amdgpu:emulator"
    with pytest.raises(treadle.Error, match=f"no AMD GPU can be used: .*{problem}"):
        device_named("amdgpu:hardware")
    plug_in(tmp_path, "0x1002", "0x030000")
    with pytest.raises(treadle.Error, match=f"has an AMD GPU, but .*{problem}"):
        device_named("amdgpu")


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["coordinates", "dynamic_reverse", "by_struct", "masked_add"])
def test_compiled_kernels(hip, name):
    build = amd_kernels.build(name)
    amd_kernels.check(build, treadle.load(build.code_object, device="amdgpu:hardware")[name].launch)
    assert hip.modules

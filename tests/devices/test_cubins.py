"""`treadle.load` and `treadle run` on cubins."""

import json
import struct
from pathlib import Path

import numpy as np
import pytest
from commands import run
from cuda_stand_in import OnCard, StandIn
from cuda_threads import running_card
from sass_witnesses import run_tool

import treadle

pytestmark = pytest.mark.conformance
ROOT = Path(__file__).parents[2]


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running_card(tmp_path) as stand_in:
        flags = (
            "--target=cuda:sm_90 --artifact-manifest=summary --compile-report-output=report.json"
        )
        assert run(f"treadle compile '{ROOT}/examples/saxpy.loom' {flags}").status == 0
        yield stand_in


def test_a_compiled_cubin_loads_and_runs(driver):
    x, y = np.arange(600, dtype="f4").reshape(2, 300)
    wanted = 2 * x + y
    treadle.load("saxpy.cubin")["saxpy_f32"].launch(300, 2.0, x, y, grid=2)
    np.testing.assert_array_equal(y, wanted)
    (function,) = json.loads(Path("saxpy.cubin.manifest.json").read_text())["functions"]
    places = [(each["name"], each["offset"], each["size"]) for each in function["parameters"]]
    assert places == [("n", 0, 8), ("a", 8, 4), ("x", 16, 8), ("y", 24, 8)]
    assert json.loads(Path("report.json").read_text())["entries"][0]["register_count"] < 16


def test_the_command_runs_it(driver):
    np.save("x.npy", np.arange(5, dtype="f4"))
    outcome = run("treadle run saxpy.cubin saxpy_f32 5 0.5 in:x.npy out:y.npy:f32:5")
    assert outcome.status == 0, outcome.err
    assert np.load("y.npy").tolist() == [0, 0.5, 1, 1.5, 2]


def test_a_wrong_launch_is_refused(driver):
    kernels, x = treadle.load("saxpy.cubin"), np.zeros(8, "f4")
    launch = kernels["saxpy_f32"].launch
    for message, attempt in {
        r"takes 4 arguments \(8 bytes, 4 bytes": lambda: launch(1, grid=1),
        r"requires a block of \(256, 1, 1\)": lambda: launch(1, 1.0, x, x, grid=1, block=64),
        "grid of .* is too large": lambda: launch(1, 1.0, x, x, grid=(1, 70000)),
        "'3' of saxpy_f32 must start on a multiple of 16": lambda: launch(1, 1.0, OnCard(x[1:]), x, grid=1),
        "'2' must be a value that fits 4 bytes": lambda: launch(1, x, x, x, grid=1),
        r"does float arithmetic on it \(FFMA\); write 2.0": lambda: launch(1, 2, x, x, grid=1),
        "does integer arithmetic on it": lambda: launch(8.0, 2.0, x, x, grid=1),
        "did you mean 'saxpy_f32'": lambda: kernels["saxpy"],
        "runs on cuda, not on cpu": lambda: treadle.load("saxpy.cubin", device="cpu"),
    }.items():  # fmt: skip
        with pytest.raises(treadle.Error, match=message):
            attempt()
    assert not driver.records("launch")


def test_a_fatbin_gives_the_code_that_the_card_runs(tmp_path):
    path = tmp_path / "peers.fatbin"
    chips = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
    run_tool("nvcc", "-fatbin", *chips, ROOT / "tests/cuda/compiler/peers.cu", "-o", path)
    with StandIn(tmp_path, "sm_86") as driver:
        treadle.load(path)["saxpy_f32"].launch(7, 1.5, None, 64, grid=3, block=32, shared=8)
        (launch,) = driver.records("launch")
    assert b"".join(launch.parameters) == struct.pack("<qfQQ", 7, 1.5, 0, 64)
    assert (launch.grid, launch.block, launch.shared) == ([3, 1, 1], [32, 1, 1], 8)
    with StandIn(None, "sm_120"), pytest.raises(treadle.Error, match="code is for sm_80, sm_90"):
        treadle.load(path)

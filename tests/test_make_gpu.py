"""`make gpu`, rehearsed with no card. See `gpu_rehearsal` for what stands in for one."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from time import monotonic
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_stand_in import StandIn
from example_trials import middling, small
from gpu_rehearsal import Rehearsal, bare_machine
from sass_witnesses import tool
from witnesses import require, share

from benchmarks.gpu import python, sass
from benchmarks.gpu.driver import main
from benchmarks.gpu.jobs import Job, Lane
from benchmarks.gpu.machine import ROOT
from benchmarks.gpu.rows import Row, row_for
from benchmarks.problems import EXAMPLES


def test_with_no_card_it_says_so_in_one_line_and_fails():
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
    command = sys.executable, "-m", "benchmarks.gpu"
    done = subprocess.run(command, cwd=ROOT, env=os.environ | hidden, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr == b"error: no GPU can be used here: treadle doctor says why\n"


def test_a_job_that_dies_or_hangs_costs_only_its_own_row(tmp_path):
    lane, job = Lane(Rehearsal("sm_90", "", 0), tmp_path / "log"), Job("j", "loom:timings", ((),))
    try:
        (died,) = lane.run("death", job, monotonic() + 600)
        (hung,) = lane.run("hang", job._replace(seconds=0.01), monotonic() + 600)
        (late,) = lane.run("hang", job, monotonic())
    finally:
        lane.close()
    assert (died.status, died.note) == ("FAILED", "its process ended with status 7")
    assert (hung.status, hung.note) == ("FAILED", "it was stopped after 0 s")
    assert (late.status, late.note) == ("FAILED", "the run's time was up before it started")


def test_only_another_partys_package_is_an_excuse():
    assert row_for("", ModuleNotFoundError(name="lz4")).note == "needs lz4"
    for name in "treadle.gone", "pitfalls":
        assert row_for("", ModuleNotFoundError(name=name)).status == "FAILED"


def test_the_targets_are_judged_on_every_example():
    assert set(python.LARGE) == set(EXAMPLES)
    times = {"triton": 100, "torch": 89, "torch.compile": 100}
    rows = [Row("", figures={"example": x, "card": times, "bytes": 270}) for x in EXAMPLES]
    rows.append(Row("copy", figures={"card": 10, "bytes": 29}))
    assert [row.status for row in python.verdicts(rows)] == ["met", "missed", "met"]
    assert [row.status for row in python.verdicts(rows[1:])] == ["missed"] * 3


@pytest.mark.parametrize(
    ("was", "now", "passes"),
    [
        (1, 1, set(sass.PIPELINES)),
        (0, -0.0, {"ffma-deftz", "fma-fuse"}),
        (0, 1e-40, {"ffma-deftz", "fma-fuse"}),
        (1, 1 + 2**-23, {"fma-fuse"}),
        (1, 1.001, set()),
        (1, np.nan, set()),
    ],
)
def test_a_pass_may_change_only_what_it_says(was, now, passes):
    wanted, found = ([np.float32([2, each])] for each in (was, now))
    assert {x for x in sass.PIPELINES if not sass.difference(found, wanted, x)} == passes


@pytest.fixture
def rehearse(tmp_path, monkeypatch):
    require(find_spec("torch") and find_spec("triton") and shutil.which("cc"), "PyTorch and Triton")
    monkeypatch.setenv("PATH", f"{tool('nvcc').parent}:{os.environ['PATH']}")

    def run(*argv, **settings):
        with bare_machine(tmp_path) as machine:
            vars(machine).update(settings)
            status = main(["--seconds=7200", *argv], machine)
        rows = json.loads((tmp_path / "gpu.json").read_text())["rows"]
        return status, {row["name"]: SimpleNamespace(**row) for row in rows}

    return run


@pytest.mark.conformance
def test_a_share_of_each_part(rehearse):
    names = (
        "pytorch",
        "rms_norm *",
        "call graph *",
        "pitfall no_rows *",
        "nvcc centre",
        "saxpy.loom",
    )
    status, rows = rehearse(*(f"--only={name}" for name in (*names, "cutile")))
    assert status == 0
    for name in "pytorch reallocated", "nvcc centre scalar-to-uniform", "saxpy.loom @saxpy_64k":
        assert rows[name].status == "ok"
    assert set(rows["rms_norm timed"].figures["card"]) == {"triton", *python.PEERS}
    assert rows["cutile"].note == "needs cuda-tile"
    assert rows["none slower than torch.compile"].status == "missed"


@pytest.mark.conformance
def test_a_card_that_computes_nothing_fails_the_run_and_is_not_timed(tmp_path):
    require(find_spec("cuda") and shutil.which("make"), "cuda-bindings and make")
    command = (
        "make",
        "gpu",
        f"PYTHON={sys.executable}",
        "ARGS=--only=saxpy.loom --only='loom softmax'",
    )
    settings = StandIn().environment | {"OUT": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=settings, capture_output=True)
    report = json.loads((tmp_path / "gpu.json").read_text())
    assert done.returncode and report["machine"]["chip"] == "sm_90"
    assert [row["status"] for row in report["rows"]] == ["WRONG"] * 2


@pytest.mark.conformance
@pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))
def test_pytorchs_answers_are_numpys_and_a_wrong_element_shows(example):
    require(find_spec("torch"), "PyTorch")
    import torch

    with torch.enable_grad():  # The contestant turns it off.
        from benchmarks.gpu import contest
    for size in small(example), middling(example):
        found = contest.answer(example, contest.arguments(Rehearsal("", "", 0), example, size))
        for ours, theirs in zip(found, example.answer(example.arguments(size)), strict=True):
            np.testing.assert_allclose(ours.flatten(), theirs.flatten(), rtol=1e-6, atol=1e-9)
            spoilt = ours.flatten().clone()
            spoilt[-1] = np.nan if size == small(example) else 2 * abs(spoilt[-1]) + 1
            with pytest.raises(AssertionError, match=f"1 of {len(spoilt)} elements"):
                contest.require_close(example, spoilt, ours, "")


@pytest.mark.conformance
@pytest.mark.whole_library
def test_all_of_it(rehearse):
    assert rehearse(traces=True)[0] == 0


@pytest.mark.conformance
@pytest.mark.parametrize("name", share(python.WRITTEN_BY_HAND, "rms_norm"))
def test_triton_by_hand_compiles_for_an_h100(name, tmp_path, monkeypatch):
    require(find_spec("torch") and find_spec("triton"), "PyTorch and Triton")
    import torch
    import triton

    from benchmarks.gpu import by_hand

    h100 = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", h100)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    *outer, last = python.LARGE[name]
    given = EXAMPLES[name].arguments((*(min(each, 128) for each in outer), min(last, 4096)))
    values = [torch.from_numpy(x) if isinstance(x, np.ndarray) else x for x in given]
    for launch in by_hand.versions(name, values, "sm_90"):
        code = launch.kernel.warmup(*launch.arguments, grid=launch.grid, **launch.options())
        assert code.metadata.shared <= 227 << 10
        assert ("wgmma" in code.asm["ptx"]) == name.endswith("f16")

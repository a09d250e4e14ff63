import json
from pathlib import Path

import numpy as np
import pytest
from commands import run

SOURCE = """\
import numpy as np
import treadle
import treadle.language as I

print("loading")

class Way(I.Enum):
    UP = 1
    DOWN = 2

@treadle.kernel
def shift(x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("N",)], by: I.f32, WAY: I.Constexpr[Way] = Way.UP):
    every = I.domain(0, x.shape[0])
    if WAY == Way.UP:
        y[every] = x[every] + by
    else:
        y[every] = x[every] - by

@treadle.kernel
def sums(starts: I.In[I.i32, ("G1",)], x: I.In[I.f32, ("T",)], y: I.Out[I.f32, ("G",)]):
    every = I.domain(0, x.shape[0])
    for g in I.parallel(I.domain(0, y.shape[0])):
        part = every[I.cast(starts[g], I.index):I.cast(starts[g + 1], I.index)]
        y[g] = I.reduce.sum(x[part], axis=0)

@treadle.kernel
def far(at: I.In[I.i32, ("N",)], x: I.In[I.f32, ("T",)], y: I.Out[I.f32, ("N",)]):
    for i in I.parallel(I.domain(0, y.shape[0])):
        y[i] = x[I.cast(at[i], I.index) - 5000]

def up(x, by):
    return x.astype(np.float64) + by

def in_place(x, y, by, WAY):
    y[...] = x + by if WAY == Way.UP else x - by

def broken(x, by):
    return x.nothing
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SOURCE)


def test_awkward_shapes_and_strides_against_the_reference():
    report = run("treadle test k.py:shift --json").json
    assert (report["failed_sample_count"], report["source"]) == (0, "k.py:shift")
    tried = [sample["parameters"] for sample in report["samples"]]
    assert {0, 1, 37, 1031} <= {each["N"] for each in tried}
    assert {"strided", "reversed", "unaligned"} <= {each["layout"] for each in tried}


def test_offsets_are_made_up_well():
    outcome = run("treadle test k.py:sums")
    assert outcome.status == 0, outcome.out


def test_against_a_function():
    assert run("treadle test k.py:shift --against k.py:up --arg by=2").status == 0
    assert run("treadle test k.py:shift --against k.py:in_place --constexpr WAY=DOWN").status == 0
    outcome = run("treadle test k.py:shift --against k.py:up --constexpr WAY=DOWN --json")
    assert outcome.status == 1 and "'y': 37 of 37 elements differ" in outcome.err
    failed = outcome.json["samples"][-1]
    [again] = run(failed["repeat_command"] + " --json").json["samples"]
    assert (again["parameters"], again["expectations"]) == (
        failed["parameters"],
        failed["expectations"],
    )
    outcome = run("treadle test k.py:shift --against k.py:broken")
    assert outcome.status == 1 and "k.py:38: error: AttributeError" in outcome.out


def test_indices_that_cannot_be_guessed():
    outcome = run("treadle test k.py:far")
    assert outcome.status == 1 and "--arg at=FILE.npy" in outcome.out
    np.save("at.npy", np.array([5000, 5002], np.int32))
    report = run("treadle test k.py:far --arg at=at.npy --shape T=N+1 --json").json
    assert report["failed_sample_count"] == 0
    assert report["samples"][0]["parameters"] == {"N": 2, "T": 3, "layout": "row-major"}


def test_bench_tunes_saves_and_reuses():
    quick = "treadle bench k.py:shift --min-time-ms=1 --input-ring-count=2"
    assert "@shift (N = 100):" in run(f"{quick} --shape N=100 --tune -o w.json").out
    assert run(f"{quick} --shape N=3 --shape N=1000 --tune -o w.json").status == 0
    saved = json.loads(Path("w.json").read_text())["winners"]
    assert [(w["kernel"], w["constexprs"], w["sizes"]) for w in saved] == [
        ("shift", {"WAY": "UP"}, {"N": size}) for size in (256, 4, 1024)
    ]
    [item] = run(f"{quick} --shape N=100 --tuning w.json --json").json["work_items"]
    assert item["correctness"]["state"] == "passed"
    assert item["measurement"]["operation_timing_ns"]["p50"] > 0
    assert run(f"{quick} --against k.py:up --constexpr WAY=DOWN --shape N=9").status == 1
    Path("notes.txt").write_text("mine")
    assert (
        run(f"{quick} --tune -o notes.txt").status == 1 and Path("notes.txt").read_text() == "mine"
    )


def test_compile():
    assert "kir.kernel" in run("treadle compile k.py:shift --stage=kir --shape N=4").out
    assert run("treadle compile k.py:shift --stage=program --json").json["text"]
    assert "define" in run("treadle compile k.py:shift --stage=llvm").out
    assert "fadd" in run("treadle compile k.py:shift --stage=asm --target=cpu:aarch64").out
    assert run("treadle compile k.py:shift").status == 0
    assert Path("shift.o").read_bytes()[:4] == b"\x7fELF"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("test k.py", 1, "name a kernel, as in k.py:KERNEL; the file has shift, sums, far"),
        ("test k.py:up", 1, "no kernel is named 'up'"),
        ("test k.py::up", 1, "k.py: error: no kernel is named 'up'"),
        ("test k.py:shift --against k.py:far", 1, "'far' is a kernel"),
        ("test k.py:shift --device=amdgpu", 1, "the target is such as triton:gfx1201"),
        ("compile k.py:shift --target=sm_80", 1, "the target is such as triton:sm_80"),
        ("format k.py", 1, "wanted Loom text or bytecode, found Python"),
        ("test none.py:shift", 1, "cannot read the file"),
        ("test k.py:shift --shape M=3", 1, "shift has no dimension M; it has N"),
        ("test k.py:shift --shape N=N+1", 1, "must be a whole number"),
        ("bench k.py:shift --shape N=1-2", 1, "N cannot be -1"),
        ("test k.py:shift --shape 3", 2, "wanted NAME=VALUE"),
        ("test k.py:shift --arg y=1", 1, "shift has no input 'y'"),
        ("test k.py:shift --arg by=much", 1, "'by' must be a number"),
        ("test k.py:shift --arg x=none.npy", 1, "argument 'x': cannot read none.npy"),
        ("test k.py:shift --constexpr WAY=LEFT", 1, "(UP, DOWN)"),
        ("test k.py:shift --case=a", 2, "--case is only for Loom files"),
        ("test k.loom --shape N=1", 2, "--shape is only for Python kernels"),
        ("compile k.py:shift --target=cuda:sm_90", 1, "unknown target 'cuda:sm_90'"),
        ("compile k.py:shift --stage=kir -o k.py", 2, "k.py is an input"),
    ],
)
def test_mistakes(command, status, message):
    outcome = run(f"treadle {command}")
    assert (outcome.status, outcome.out) == (status, "") and message in outcome.err


@pytest.mark.parametrize(
    ("body", "relation"),
    [
        ("y[:] = x[:len(y)] + x[2:len(y) + 2]", lambda n: max(n - 2, 0)),
        ("y[:len(x)] = x; y[len(x):2 * len(x)] = x", lambda n: 2 * n),
        ("y[1:len(y) + 1] = 0.0", None),
    ],
)
def test_the_size_of_an_output_is_found(body, relation):
    head = 'def window(x: I.In[I.f32, ("N",)], y: I.Out[I.f32, ("M",)]):'
    Path("w.py").write_text(f"{SOURCE}\n@treadle.kernel\n{head}\n    {body}\n")
    outcome = run("treadle test w.py:window --json")
    assert outcome.status == (relation is None)
    sizes = [sample["parameters"] for sample in outcome.json["samples"]]
    assert not relation or all(each["M"] == relation(each["N"]) for each in sizes if each["N"])


def test_a_file_in_a_package_imports_its_neighbours():
    Path("my_kernels").mkdir()
    Path("my_kernels/__init__.py").touch()
    Path("my_kernels/base.py").write_text(SOURCE)
    Path("my_kernels/top.py").write_text("import my_kernels.base\nfrom .base import shift\n")
    assert run("treadle compile my_kernels/top.py --stage=kir").status == 0


def test_a_relation_is_suggested_and_floats_may_be_positive():
    head = 'def pairs(x: I.In[I.f32, ("P",)], y: I.InOut[I.i32, ("D",)]):'
    body = "y[:] = I.cast(I.sqrt(I.reshape(I.join(x, x), ('D',))), I.i32)"
    Path("w.py").write_text(f"{SOURCE}\n@treadle.kernel\n{head}\n    {body}\n")
    outcome = run("treadle test w.py:pairs")
    assert outcome.status == 1 and "as in --shape D=2*P" in outcome.out
    assert run("treadle test w.py:pairs --shape D=2*P").status == 0

"""A Python kernel's object, called as C calls it."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from commands import SCALE, run
from python_sources import kernel_of
from witnesses import require

import treadle
from treadle.codegen.jit import Library

ROOT = Path(__file__).parents[3]
WORD, ADDRESS = ctypes.c_int64, ctypes.c_void_p
WORK = ctypes.CFUNCTYPE(None, ADDRESS, WORD, WORD)
PARALLEL = ctypes.CFUNCTYPE(None, ADDRESS, WORK, ADDRESS, WORD)


@pytest.fixture(scope="module")
def lookup():
    parameters = 'x: I.In[I.f32, ("N", 2)], at: I.In[I.i32, ("M",)], default: I.f32, '
    parameters += 'y: I.Out[I.f32, ("M",)]'
    return treadle.generate(kernel_of(parameters, "y[:] = x[at[:], 1] * default"))


@pytest.fixture(scope="module")
def call(lookup):
    library = Library(lookup.object, ["kernel_call"])
    types = ADDRESS, ADDRESS, WORD, WORD, ADDRESS, WORD, ADDRESS, ctypes.c_double, ADDRESS

    def call(at, pool=None, rows=5):
        x, y = np.arange(15, dtype="f4").reshape(5, 3), np.zeros(len(at), "f4")
        status, entry = np.full(8, 99), ctypes.CFUNCTYPE(WORD, *types)(library["kernel_call"])
        arrays = x.ctypes.data, 3, at.ctypes.data, 0.5, y.ctypes.data
        assert entry(status.ctypes.data, pool, rows, len(at), *arrays) == status[0]
        return status.tolist(), y

    return call


def failure(lookup, status):
    return re.search(rf"^// +{status[0]}  (.*)", lookup.header, re.M)[1]


def test_a_call_needs_no_runtime(call):
    status, y = call(np.int32([4, 0, 2]))
    assert (status, y.tolist()) == ([0] * 8, [6.5, 0.5, 3.5])


def test_a_pool_gets_the_tasks_and_their_failures_come_back(lookup, call):
    contexts = []

    @PARALLEL
    def parallel(context, work, job, count):
        contexts.append(context)
        for task in reversed(range(count)):
            work(job, task, task + 1)

    pool = (ADDRESS * 3)(4, ctypes.cast(parallel, ADDRESS), 42)
    at = np.arange(100_000, dtype="i4") % 5
    status, y = call(at, pool)
    assert contexts == [42] and not any(status)
    np.testing.assert_array_equal(y, (3 * at + 1) / 2)
    at[50_000] = 7
    status, _ = call(at, pool)
    assert status[1:3] == [7, 5]
    assert failure(lookup, status).startswith("index status[1] is out of bounds for axis 0 of `x`")


def test_a_negative_dimension_is_refused(lookup, call):
    status, y = call(np.int32([0]), rows=-1)
    assert failure(lookup, status) == "a dimension is negative" and not y.any()


def test_a_name_that_c_cannot_spell_is_refused(tmp_path):
    (path := tmp_path / "k.loom").write_text(SCALE.replace("scale_f32", "scale.f32"))
    outcome = run(f"treadle compile {path} --stage=header")
    assert outcome.status and "C cannot name the function 'scale.f32_plan'" in outcome.err


@pytest.mark.conformance
@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_manuals_program(tmp_path, language):
    require(shutil.which("clang-22"), "clang-22")
    program = re.findall(r"```c\n(.*?)```", (ROOT / "docs/riscv.md").read_text(), re.S)[-1]
    (tmp_path / "main.c").write_text(program)
    for stage, name in ("object", "softmax.o"), ("header", "softmax.h"):
        command = f"treadle compile {ROOT}/examples/rows.py:softmax --stage={stage}"
        assert run(f"{command} -o {tmp_path / name}").status == 0
    command = ["clang-22", "-Werror", "softmax.o", "-x", language, "main.c", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"]) == b"0.50 0.73 0.00\n"

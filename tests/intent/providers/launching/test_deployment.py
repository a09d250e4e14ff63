"""Artifacts with their launch descriptions, run on the emulator."""

import json
import subprocess
import sys

import numpy as np
import pytest
from commands import run
from triton_target import EMULATED, triton_is_installed  # noqa: F401

import treadle

pytestmark = pytest.mark.conformance

KERNELS = """\
import treadle
import treadle.language as I


@treadle.kernel
def shifted(
    x: I.In[I.f32, ("R", "C")], at: I.In[I.i32, ("R",)], y: I.Out[I.f32, ("R", "D")], by: I.f32 = 0.5
):
    for r in I.parallel(I.domain(0, x.shape[0])):
        y[r, :] = x[r, 1 : y.shape[1] + 1] + I.reduce.sum(x[r, :], axis=0) * by + x[r, at[r]]
"""


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(KERNELS)

    def build(flags=""):
        assert run(f"treadle compile k.py:shifted --target={EMULATED} {flags}").status == 0
        return treadle.load("shifted.hsaco")["shifted"]

    return build


def arrays(rows, columns):
    x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns) % 8
    return x, np.ones(rows, np.int32), np.empty((rows, columns - 4), np.float32)


def check(kernel, x, at, y):
    kernel(x, at, y)
    np.testing.assert_array_equal(y, x[:, 1:-3] + x.sum(1, keepdims=True) / 2 + x[:, 1:2])


def test_it_serves_any_size_and_refuses_other_layouts(build):
    kernel = build()
    for size in (0, 5), (1, 5), (7, 33), (2, 70_001):
        check(kernel, *arrays(*size))
    x, at, y = arrays(8, 12)
    for arguments, message in [
        ((np.asfortranarray(x), at, y), r"for 'x' with the stride 1 along axis 1.*\(1, 8\)"),
        ((x, at, x.ravel()[:64].reshape(8, 8)), "for 'x' and 'y' apart, but they overlap"),
        ((x.astype(float), at, y), "'x' must have the dtype float32"),
        ((x, at[1:], y), "with R = 8"),
        ((x, at), "'y' is missing"),
        ((x, at, x.copy()), r"k.py:10:\d+: .*12"),
        ((x, at * 12, y), r"k.py:10:\d+: .*out of bounds"),
    ]:
        with pytest.raises(treadle.Error, match=message):
            kernel(*arguments)


def test_what_a_shape_lets_it_assume_is_checked(build):
    kernel = build("--shape R=7,C=64,D=60")
    check(kernel, *arrays(3, 64))
    x, at, y = arrays(8, 64)
    late = np.zeros(x.size + 1, np.float32)[1:].reshape(x.shape)
    for arguments, message in [
        ((late, at, y), "'x' with elements, and with an address .* multiples of 16 bytes"),
        (arrays(1, 63), "a multiple of 4 for the dimension C, but it is 63"),
        (arrays(2, 70_000), "another size class than R=2, C=70000"),
    ]:
        with pytest.raises(treadle.Error, match=message):
            kernel(*arguments)


def test_it_needs_neither_triton_nor_the_source(build, tmp_path):
    build()
    (tmp_path / "k.py").unlink()
    script = """
import sys, numpy as np, treadle
sys.modules["triton"] = sys.modules["treadle.intent.providers.triton"] = None
y = np.empty((1, 2), "f4")
treadle.load("shifted.hsaco")["shifted"](np.float32([[1, 2, 3]]), np.int32([0]), y, by=1)
print(y)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[[ 9. 10.]]\n", done.stderr


def test_a_wrong_description(build, tmp_path):
    build()
    path = tmp_path / "shifted.hsaco.launch.json"
    document = json.loads(path.read_text())
    for change, message in [
        ({"version": 2}, "has version 2"),
        ({"sha256": "0"}, "describes other code"),
        ({"host": [1]}, "not a launch description"),
        ({"format": None}, "not a launch description"),
    ]:
        path.write_text(json.dumps(document | change))
        with pytest.raises(treadle.Error, match=f"launch.json: error: .*{message}"):
            treadle.load("shifted.hsaco")


def test_the_commands_take_the_target(build):
    tested = run(f"treadle test k.py:shifted --target={EMULATED} --shape D=C-1 --sample 0 --json")
    assert tested.status == 0 and tested.json["device"]["emulated"]
    timed = run(f"treadle bench k.py:shifted --target={EMULATED} --shape R=2,C=9,D=8 --json")
    assert timed.status == 0 and b'"emulated": true' in timed.data.replace(b'":true', b'": true')

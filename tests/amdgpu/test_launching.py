"""What a runner is handed for each kind of Python value, and what is refused before it starts."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest
from amd_texts import AXPY, EXAMPLES, built, edited

import treadle
from treadle.amdgpu.launching import launch
from treadle.amdgpu.runner import pack_kernarg

UNTYPED = edited(".type_name: float", "", edited(".type_name: uint", ""))
X = np.zeros(4, "f4")


def handed(*values, text=AXPY, grid=1, block=256, shared=0):
    calls, code = [], built(text)
    runner = SimpleNamespace(launch=lambda *arguments: calls.append(arguments[2:]))
    launch(runner, code, code.kernels["axpy"], values, grid, block, shared)
    return calls


@pytest.mark.parametrize(
    ("text", "value", "wanted"),
    [
        (AXPY, 2, struct.pack("<f", 2)),
        (AXPY, np.int32(2), struct.pack("<f", 2)),
        (UNTYPED, 0x40000000, struct.pack("<f", 2)),
        (edited("v3, s2, v2", "v3, v2, v2", UNTYPED), -1, b"\xff" * 4),
        (UNTYPED, np.int64(2), struct.pack("<i", 2)),
        (UNTYPED, np.float64(0.1), struct.pack("<f", 0.1)),
        (UNTYPED, np.array([1, 2], "u2"), b"\1\0\2\0"),
        (AXPY, b"abcd", b"abcd"),
    ],
    ids=range(8),
)
def test_values(text, value, wanted):
    assert handed(value, X, X, 4, text=text)[0][0][0] == wanted


@pytest.mark.parametrize(
    "use",
    [
        "v_fmac_f32_e32 v3, s2, v2",
        "v_mov_b32 v2, s2\nv_mul_f32 v3, v2, v3",
        "v_dual_mov_b32 v2, s2 :: v_dual_mov_b32 v3, v2\nv_mul_f32 v3, v2, v2",
        "s_cbranch_scc0 1f\ns_mov_b32 s2, 0\ns_endpgm\n1: s_mul_f32 s2, s2, s2",
    ],
)
def test_an_integer_for_a_float_is_refused(use):
    with pytest.raises(treadle.Error, match=r"'a' is the integer 2, .* write 2\.0"):
        handed(2, X, X, 4, text=edited("v_fmac_f32_e32 v3, s2, v2", use, UNTYPED))


def test_a_float_for_an_integer_is_refused():
    with pytest.raises(treadle.Error, match=r"'n' is the float 1000\.0, .* write 1000,"):
        handed(2.0, X, X, 1e3, text=UNTYPED)


@pytest.mark.parametrize(
    "use",
    [
        "v_cvt_f32_i32 v3, s2",
        "v_cndmask_b32_e64 v3, s2, v2, vcc_lo",
        "s_mov_b32 s2, 1.0\nv_mul_f32 v3, s2, v2",
        "s_branch 1f\nv_mul_f32 v3, s2, v2\n1:",
        "v_ldexp_f32 v3, v2, s2",
        "v_cmp_class_f32_e64 vcc_lo, v2, s2",
        "v_cvt_f32_ubyte0 v3, s2",
    ],
)
def test_an_integer_that_may_be_meant_is_passed(use):
    text = edited("v_fmac_f32_e32 v3, s2, v2", use, UNTYPED)
    assert handed(2, X, X, 4, text=text)[0][0][0] == struct.pack("<i", 2)


def test_buffers():
    frozen = np.broadcast_to(np.float32(1), 4)
    [((_, x, y, _), *shape)] = handed(1, frozen, None, 4, grid=[2, np.int64(3)], shared=8)
    assert (x.tobytes(), x.flags.writeable, y.size) == (frozen.tobytes(), False, 0)
    assert shape == [(2, 3, 1), (256, 1, 1), 8]
    assert handed(1, X, X, 4)[0][0][2].flags.writeable and X.flags.writeable


def test_floats_of_another_size_than_the_stated_one_are_refused():
    text = edited(".name: x\n", ".name: x\n        .type_name: float*\n")
    assert handed(1, X, X, 4, text=text) and handed(1, X.view("u1"), X, 4, text=text)
    with pytest.raises(treadle.Error, match="the array holds float64"):
        handed(1, np.zeros(4), X, 4, text=text)


def test_an_empty_grid_runs_nothing():
    assert handed(1, X, X, 0, grid=(0, 1, 1)) == []


@pytest.mark.parametrize(
    ("values", "shape", "words"),
    [
        ((1, X, X), {}, r"takes 4 arguments \(a: 4 bytes, x: array"),
        ((1, X, X, 2**32), {}, "'n' must be a value that fits 4 bytes"),
        ((1, X, X, 2.5), {}, r"\(uint\), but got 2.5"),
        ((1e39, X, X, 4), {}, "'a' must be"),
        ((X, X, X, 4), {}, "but got an array"),
        ((1, [1.0], X, 4), {}, "'x' must be an array"),
        ((1, X, X, 4), {"block": 64}, r"requires a block of \(256, 1, 1\)"),
        ((1, X, X, 4), {"grid": (1, 2, 3, 4)}, "one to three whole numbers"),
        ((1, X, X, 4), {"grid": 1.0}, "one to three whole numbers"),
        ((1, X, X, 4), {"grid": 2**24}, "work-items along one axis"),
        ((1, X, X, 4), {"shared": 65537}, "65537 bytes of LDS"),
        ((1, X, X, 4), {"text": edited(".reqd_", ".no_"), "block": (32, 9)}, "at most 256"),
    ],
)
def test_refusals(values, shape, words):
    with pytest.raises(treadle.Error, match=words):
        handed(*values, **shape)


def test_hidden_arguments_follow_the_metadata():
    kinds = {"block_count_y": (28, 4), "group_size_x": (32, 2), "heap_v1": (40, 8)}
    hidden = "".join(
        f"      - {{.value_kind: hidden_{kind}, .offset: {offset}, .size: {size}}}\n"
        for kind, (offset, size) in kinds.items()
    )
    text = edited("    .kernarg_segment_size: 28", f"{hidden}    .kernarg_segment_size: 48")
    kernel = built(edited("kernarg_size 28", "kernarg_size 48", text)).kernels["axpy"]
    segment = pack_kernarg(kernel, [b"aaaa", 1 << 40, 2, b"nnnn"], (5, 6, 7), (256, 1, 1))
    assert segment == struct.pack("<4s4xQQ4sIH6xQ", b"aaaa", 1 << 40, 2, b"nnnn", 6, 256, 0)


def test_load_runs_the_examples_and_says_that_it_emulates(capsys, tmp_path):
    (tmp_path / "code").write_bytes(built(AXPY).data)
    axpy = treadle.load(tmp_path / "code", device="amdgpu:emulator")["axpy"]
    x, y = np.arange(1000, dtype="f4"), np.ones(1000, "f4")
    for _ in range(2):
        axpy.launch(2.0, x, y, 999, grid=(4, 1, 1), block=(256, 1, 1))
    assert y.tolist() == [*(4 * x[:-1] + 1), 1]
    assert capsys.readouterr().err == "note: running on the gfx1201 emulator, not on a GPU\n"
    rows, sums = np.arange(3 * 128, dtype="i4").reshape(3, 128) ** 2, np.zeros(3, "i4")
    treadle.load(EXAMPLES / "row_sums.s", "amdgpu:emulator")["row_sums"].launch(rows, sums, grid=3)
    assert (sums == rows.sum(1)).all()


def test_load_explains_misuse():
    kernels = treadle.load(EXAMPLES / "axpy.s", device="amdgpu:emulator")
    with pytest.raises(KeyError, match="did you mean 'axpy'"):
        kernels["saxpy"]
    with pytest.raises(treadle.Error, match=r"call \.launch"):
        kernels["axpy"](1, X, X, 4)
    with pytest.raises(treadle.Error, match=r"by position, .* but got n="):
        kernels["axpy"].launch(1, X, X, n=4, grid=1)
    saxpy = treadle.load(EXAMPLES / "saxpy.loom", device="amdgpu:emulator")["saxpy_f32"]
    with pytest.raises(treadle.Error, match="by position, but got y="):
        saxpy[4](4, 1.0, X, y=X)
    with pytest.raises(treadle.Error, match="runs on amdgpu, not on cpu"):
        treadle.load(EXAMPLES / "axpy.s", device="cpu")

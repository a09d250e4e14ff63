"""Products by dot instructions. On a machine without them, the same ops are spelt out."""

import numpy as np
import pytest
from guard_pages import fenced
from ml_dtypes import bfloat16

import treadle
import treadle.language as I
from treadle.codegen import jit
from treadle.codegen.emit import emit
from treadle.codegen.target import target_named
from treadle.codegen.traits import traits_of
from treadle.intent.cpu import compiler
from treadle.intent.cpu import ops as cpu
from treadle.intent.cpu.entry import Variant
from treadle.intent.cpu.microprograms import Tile, panel_width
from treadle.intent.cpu.verifier import InvalidProgram, verify
from treadle.intent.frontend import translate
from treadle.ir.core import Module

rng = np.random.default_rng(0)
V3, V4 = target_named("cpu:x86-64-v3"), target_named("cpu:x86-64-v4")
ALDER_LAKE = V3._replace(features=V3.features | {"avxvnni"})
SAPPHIRE_RAPIDS = V4._replace(features=V4.features | {"avx512vnni", "avx512bf16"})
ZEN_4 = V4._replace(features=SAPPHIRE_RAPIDS.features | {"sse4a"})
SIZES = [(1, 1, 1), (7, 3, 5), (5, 0, 4), (13, 66, 33), (50, 131, 150), (9, 2051, 81), (3, 70, 600)]


@treadle.kernel
def signed(a: I.In[I.i8, ("M", "K")], b: I.In[I.i8, ("K", "N")], c: I.Out[I.i32, ("M", "N")]):
    c[:, :] = I.matmul(a[:, :], b[:, :], acc_dtype=I.i32)


@treadle.kernel
def unsigned(a: I.In[I.u8, ("M", "K")], b: I.In[I.u8, ("K", "N")], c: I.Out[I.i32, ("M", "N")]):
    c[:, :] = I.matmul(a[:, :], b[:, :], acc_dtype=I.i32)


@treadle.kernel
def brief(a: I.In[I.bf16, ("M", "K")], b: I.In[I.bf16, ("K", "N")], c: I.Out[I.f32, ("M", "N")]):
    c[:, :] = I.matmul(a[:, :], b[:, :], acc_dtype=I.f32)


@pytest.fixture
def every_dot(monkeypatch):
    def able(target):
        return traits_of(target)._replace(quad_dot=True, bfloat_dot=True)

    monkeypatch.setattr(compiler, "traits_of", able)


def guarded(array):
    copy = fenced(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def program_of(kernel, target):
    return compiler.construct(translate(kernel.definition, {}), Variant((1, 1, 1), ()), target, {})


@pytest.mark.parametrize(
    ("kernel", "target", "name", "instruction"),
    [
        (signed, target_named("cpu:aarch64"), "fma", "mla"),
        (signed, V3, "pairs", "vpmaddwd"),
        (signed, ALDER_LAKE, "signed_quads", "vpdpbusd"),
        (unsigned, SAPPHIRE_RAPIDS, "unsigned_quads", "vpdpbusd"),
        (brief, SAPPHIRE_RAPIDS, "fma", "vfmadd"),
        (brief, ZEN_4, "bfloat_pairs", "vdpbf16ps"),
    ],
)
def test_capabilities_choose_the_microprogram(kernel, target, name, instruction):
    (product,) = (op for op in program_of(kernel, target).walk() if op.kind is cpu.PRODUCT)
    assert product["microprogram"] == name
    element = cpu.finish_of(product).args[-1].type
    tile = Tile(element, name, panel_width(element, target)).build("tile", target)
    tile.attrs["visibility"] = "public"
    assert instruction in jit.assembly(emit(Module([tile]), target), target)


def test_a_microprogram_needs_its_capability():
    program = program_of(signed, ZEN_4)
    program.attrs["capabilities"] = program["capabilities"]._replace(quad_dot=False)
    with pytest.raises(InvalidProgram, match="quad_dot"):
        verify(program)


@pytest.mark.parametrize(("kernel", "dtype"), [(signed, "i1"), (unsigned, "u1"), (brief, bfloat16)])
def test_every_tail(every_dot, kernel, dtype):
    for m, k, n in SIZES:
        a, b = (
            rng.integers(0, 256, shape).astype("i1").astype(dtype) for shape in [(m, k), (k, n)]
        )
        if kernel is brief:  # Small enough for exact sums.
            a = (a.astype(int) >> 4).astype(dtype)
        wanted = a.astype(float) @ b.astype(float)
        assert (kernel.run(guarded(a), guarded(b)) == wanted).all(), (m, k, n)
        assert (kernel.run(a, np.asfortranarray(b)) == wanted).all(), (m, k, n)


@pytest.mark.parametrize(
    ("type", "dtype", "total"), [(I.i8, "i1", I.i32), (I.bf16, bfloat16, I.f32)]
)
def test_two_axes_of_each_role(every_dot, type, dtype, total):
    @treadle.kernel
    def contract(
        a: I.In[type, ("M", "J", "K")],
        b: I.In[type, ("J", "K", "L", "N")],
        c: I.Out[total, ("M", "L", "N")],
    ):
        c[:, :, :] = I.contract(a[:, :, :], b[:, :, :, :], reduce=((1, 0), (2, 1)), acc_dtype=total)

    for m, j, k, lines, n in (14, 3, 3, 5, 7), (7, 41, 51, 19, 27), (2, 1, 70, 2, 530):
        a, b = (rng.integers(-20, 20, x).astype(dtype) for x in [(m, j, k), (j, k, lines, n)])
        assert (contract.run(a, b) == np.tensordot(a.astype(float), b.astype(float))).all()


def test_sums_of_bytes_wrap(every_dot):
    a = np.full((13, 40_000), 255, "u1")
    assert (unsigned.run(a, a.T.copy()) == 255 * 255 * 40_000 - 2**32).all()


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("small", "other"), [(-133, 40), (-127, 0), (-80, -56), (-56, -56)])
def test_no_bfloat_is_flushed(every_dot, side, small, other):
    """A subnormal factor, a subnormal product, and the least that the instruction is given."""
    for at in (0, 36, 1100):
        a, b = np.zeros((15, 1101), bfloat16), np.zeros((1101, 70), bfloat16)
        a[14, at], b[at, 69] = [2.0**small, -(2.0**other)][:: 1 - 2 * side]
        assert (brief.run(a, b) == a.astype(float) @ b.astype(float)).all()


def test_no_cancellation_is_flushed(every_dot):
    a, b = np.zeros((15, 2), bfloat16), np.zeros((2, 70), bfloat16)
    a[0], b[:, 0] = np.array([129, 130]) * 2.0**-64, np.array([129, -128]) * 2.0**-64
    assert brief.run(a, b)[0, 0] == 2.0**-128


def test_an_odd_depth_does_not_multiply_infinity_by_zero(every_dot):
    a, b = np.ones((15, 3), bfloat16), np.full((3, 5), np.inf, bfloat16)
    assert (brief.run(a, b) == np.inf).all()

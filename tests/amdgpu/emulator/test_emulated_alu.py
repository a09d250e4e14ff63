import itertools

import ml_dtypes
import numpy as np
import pytest
from emulation import evaluate

from treadle.codegen.target import host_target, runs_here, target_named

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(4)
M = 2**32 - 1


def words(edges):
    """Three rows: every choice of the edges, then noise."""
    rows = RANDOM.integers(0, 2**32, (3, 1024), "u4")
    rows[:, : len(edges) ** 3] = np.array(list(itertools.product(edges, repeat=3)), "u4").T
    return rows


def signed(x, bits=32):
    return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def fields(x, bits, sign=False):
    return [signed(x >> at, bits) if sign else x >> at & 2**bits - 1 for at in range(0, 32, bits)]


def join(parts, bits):
    return sum(part % 2**bits << bits * at for at, part in enumerate(parts))


def byte_choice(a, b, at):
    data = (a << 32 | b).to_bytes(8, "little")
    return data[at] if at < 8 else 255 * (data[2 * at - 15] >> 7 if at < 12 else at > 12)


def bit_field(a, offset, width, sign):
    found = (signed(a) if sign else a) >> offset % 32 & 2**width - 1
    return signed(found, width) if sign and width else found


def clamp(x, low, high):
    return max(low, min(x, high))


# The result is v10, or v[10:11] as one number.
INTEGERS = {
    "v_mul_hi_i32 v10, v1, v2": lambda a, b, c: signed(a) * signed(b) >> 32,
    "v_mul_hi_u32_u24 v10, v1, v2": lambda a, b, c: a % 2**24 * (b % 2**24) >> 32,
    "v_mad_i32_i24 v10, v1, v2, v3": lambda a, b, c: signed(a, 24) * signed(b, 24) + c,
    "v_add_nc_i32 v10, v1, v2 clamp": lambda a, b, c: clamp(
        signed(a) + signed(b), -(2**31), M // 2
    ),
    "v_sub_nc_u32 v10, v1, v2 clamp": lambda a, b, c: max(a - b, 0),
    "v_bfe_i32 v10, v1, v2, v3": lambda a, b, c: bit_field(a, b, c % 32, True),
    "v_bfe_u32 v10, v1, v2, v3": lambda a, b, c: bit_field(a, b, c % 32, False),
    "v_bfm_b32 v10, v1, v2": lambda a, b, c: 2 ** (a % 32) - 1 << b % 32,
    "v_alignbit_b32 v10, v1, v2, v3": lambda a, b, c: (a << 32 | b) >> c % 32,
    "v_alignbyte_b32 v10, v1, v2, v3": lambda a, b, c: (a << 32 | b) >> c % 4 * 8,
    "v_bfrev_b32 v10, v1": lambda a, b, c: int(f"{a:032b}"[::-1], 2),
    "v_clz_i32_u32 v10, v1": lambda a, b, c: f"{a:032b}".find("1"),
    "v_cls_i32 v10, v1": lambda a, b, c: f"{a:032b}".find("10"[a >> 31]),
    "v_ctz_i32_b32 v10, v1": lambda a, b, c: f"{a:032b}"[::-1].find("1"),
    "v_med3_i32 v10, v1, v2, v3": lambda *abc: sorted(map(signed, abc))[1],
    "v_maxmin_u32 v10, v1, v2, v3": lambda a, b, c: min(max(a, b), c),
    "v_and_b32 v9, 0x0f0f0f0f, v3; v_perm_b32 v10, v1, v2, v9": lambda a, b, c: join(
        [byte_choice(a, b, at & 15) for at in fields(c, 8)], 8
    ),
    "v_sad_u8 v10, v1, v2, v3": lambda a, b, c: (
        c + int(abs(np.subtract(fields(a, 8), fields(b, 8))).sum())
    ),
    "v_dot4_i32_iu8 v10, v1, v2, v3 neg_lo:[1,0,0] clamp": lambda a, b, c: clamp(
        signed(c) + int(np.dot(fields(a, 8, True), fields(b, 8))), -(2**31), M // 2
    ),
    "v_dot8_u32_u4 v10, v1, v2, v3": lambda a, b, c: c + int(np.dot(fields(a, 4), fields(b, 4))),
    "v_pk_sub_i16 v10, v1, v2 op_sel:[1,0] op_sel_hi:[0,1] clamp": lambda a, b, c: join(
        [clamp(signed(a >> 16 - n, 16) - signed(b >> n, 16), -32768, 32767) for n in (0, 16)], 16
    ),
    "v_mov_b32 v10, v3; v_ashrrev_i16 v10.h, v1.l, v2.h": lambda a, b, c: join(
        [c, signed(b) >> 16 >> a % 16], 16
    ),
    "v_cvt_pk_i16_i32 v10, v1, v2": lambda a, b, c: join(
        [clamp(signed(x), -32768, 32767) for x in (a, b)], 16
    ),
    "v_mov_b32 v10, v1; v_mov_b32 v11, v2; v_dual_mov_b32 v10, v11 :: v_dual_mov_b32 v11, v10": (
        lambda a, b, c: a << 32 | b
    ),
    "v_mad_i64_i32 v[10:11], null, v1, v2, v[2:3]": lambda a, b, c: (
        signed(a) * signed(b) + (c << 32 | b)
    ),
    "v_ashrrev_i64 v[10:11], v3, v[1:2]": lambda a, b, c: signed(b << 32 | a, 64) >> c % 64,
    "v_ashrrev_i64 v[10:11], 37, v[1:2]": lambda a, b, c: signed(b << 32 | a, 64) >> 37,
    "v_lshrrev_b64 v[10:11], 5, v[1:2]": lambda a, b, c: (b << 32 | a) >> 5,
    "v_sub_co_u32 v10, vcc_lo, v1, v2; v_sub_co_ci_u32 v9, vcc_lo, v3, v1, vcc_lo;"
    "v_cndmask_b32 v11, 0, 1, vcc_lo": lambda a, b, c: join([a - b, (c, a) < (a, b)], 32),
}
# These see the first lane's words in s10, s11 and s12, and give s14 and SCC.
SCALARS = {
    "s_add_i32 s14, s10, s11": lambda a, b: (a + b, signed(a) + signed(b) != signed(a + b)),
    "s_sub_i32 s14, s10, s11": lambda a, b: (a - b, signed(a) - signed(b) != signed(a - b)),
    "s_sub_u32 s14, s10, s11": lambda a, b: (a - b, a < b),
    "s_lshl2_add_u32 s14, s10, s11": lambda a, b: (4 * a + b, 4 * a + b > M),
    "s_min_i32 s14, s10, s11": lambda a, b: (min(a, b, key=signed), signed(a) < signed(b)),
    "s_bfe_i32 s14, s10, s11": lambda a, b: (x := bit_field(a, b, b >> 16 & 127, True), x != 0),
    "s_bcnt0_i32_b64 s14, s[10:11]": lambda a, b: (x := f"{a:032b}{b:032b}".count("0"), x != 0),
    "s_mov_b32 s14, s10; s_addk_i32 s14, 0xfff0": lambda a, b: (a - 16, signed(a) < 16 - 2**31),
    "s_pack_hl_b32_b16 s14, s10, s11; s_bitcmp1_b32 s10, s11": lambda a, b: (
        join([a >> 16, b], 16),
        a >> b % 32 & 1,
    ),
}
EDGES = [0, 1, 31, 0x80000, 0x7FFF8000, 2**31 - 1, 2**31, M]


@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64-v2"])
def test_integer_instructions(target):
    if not runs_here(target := target_named(target)):
        target = host_target()
    given = words(EDGES)
    steps = [(text, (10, 11) if "v11" in text or ":11]" in text else (10,)) for text in INTEGERS]
    results = evaluate(steps, given, chip="gfx1100", target=target)
    for (text, meaning), found in zip(INTEGERS.items(), results, strict=True):
        wanted = [meaning(*column) % 2 ** (32 * len(found)) for column in given.T.tolist()]
        assert [join(column, 32) for column in found.T.tolist()] == wanted, text


def test_scalar_instructions():
    pairs = list(itertools.product(EDGES, repeat=2))
    around = (
        "s_mov_b32 m0, 0; 1: v_readlane_b32 s10, v1, m0; v_readlane_b32 s11, v2, m0; {};"
        "s_cselect_b32 s15, 1, 0; v_writelane_b32 v10, s14, m0; v_writelane_b32 v11, s15, m0;"
        "s_add_u32 m0, m0, 1; s_cmp_lt_u32 m0, 32; s_cbranch_scc1 1b"
    )
    steps = [(around.format(text), (10, 11)) for text in SCALARS]
    results = evaluate(steps, np.array(pairs, "u4").T, chip="gfx1100")
    for (text, meaning), found in zip(SCALARS.items(), results, strict=True):
        assert found.T.tolist() == [[x % 2**32 for x in meaning(*pair)] for pair in pairs], text


def half(x, high=0):
    return x.view("f2")[high::2].astype("f8")


def toward_zero(x):
    near = x.astype("f2")
    return np.where(abs(near) > abs(x), np.nextafter(near, np.float16(0)), near)


def saturate(x, type):
    return np.nan_to_num(x.astype("f8")).clip(np.iinfo(type).min, np.iinfo(type).max).astype(type)


def flush(x):
    return np.where(abs(x) < 2.0**-126, x * 0, x)


FLOATS = {
    "v_min_num_f32 v10, v1, v2": lambda a, b, c: np.where(a != a, b, np.where(b < a, b, a)),
    "v_maximum_f32 v10, -v1, |v2|": lambda a, b, c: np.maximum(-a, abs(b)),
    "v_mul_f32 v10, v1, v2 clamp div:2": lambda a, b, c: np.nan_to_num(a * b / 2).clip(0, 1),
    "v_fract_f32 v10, v1": lambda a, b, c: np.minimum(a - np.floor(a), np.float32(1 - 2.0**-24)),
    "v_frexp_mant_f32 v10, v1": lambda a, b, c: np.frexp(a)[0],
    "v_frexp_exp_i32_f32 v10, v1": lambda a, b, c: np.frexp(a)[1] * np.isfinite(a),
    "v_ashrrev_i32 v9, 23, v2; v_ldexp_f32 v10, v1, v9": lambda a, b, c: np.ldexp(
        a, b.view("i4") >> 23
    ),
    "v_rcp_f32 v10, v1": lambda a, b, c: flush(1 / flush(a)),
    "v_cvt_i32_f32 v10, v1": lambda a, b, c: saturate(a, "i4"),
    "v_cvt_u32_f32 v10, v1": lambda a, b, c: saturate(a, "u4"),
    "v_cvt_pk_rtz_f16_f32 v10, v1, v2": lambda a, b, c: toward_zero(a),
    "s_round_mode 12; v_cvt_f16_f32 v10.l, v1; s_round_mode 0": lambda a, b, c: toward_zero(a),
    "s_denorm_mode 12; v_add_f32 v10, v1, v2; s_denorm_mode 15": lambda a, b, c: flush(
        flush(a) + flush(b)
    ),
    "v_fma_f16 v10.l, v1.h, -v2.l, v3.l": lambda a, b, c: (half(c) - half(a, 1) * half(b)).astype(
        "f2"
    ),
    "v_pk_mul_f16 v10, v1, v2 op_sel:[0,1] neg_lo:[1,0]": lambda a, b, c: (
        -half(a) * half(b, 1)
    ).astype("f2"),
    "v_fma_mix_f32 v10, -v1, 2.0, v3 op_sel:[1,0,0] op_sel_hi:[1,1,0]": lambda a, b, c: (
        c - 2 * half(a, 1).astype("f4")
    ),
    "v_cvt_f32_fp8 v10, v1 byte_sel:2": lambda a, b, c: a.view(ml_dtypes.float8_e4m3fn)[
        2::4
    ].astype("f4"),
    "v_cvt_pk_fp8_f32 v9.l, v1, v2; v_cvt_f32_fp8 v10, v9": lambda a, b, c: a.astype(
        ml_dtypes.float8_e4m3fn
    ).astype("f4"),
    "v_cmp_nlt_f32 vcc_lo, v1, v2; v_cndmask_b32 v10, 0, 1, vcc_lo": lambda a, b, c: np.int32(
        ~(a < b)
    ),
    "v_cmp_class_f32 vcc_lo, -v1, 0x213; v_cndmask_b32 v10, 0, 1, vcc_lo": lambda a, b, c: np.int32(
        np.isnan(a) | np.isneginf(a) | (a > 0) & (a < 2.0**-126)
    ),
}


def test_float_instructions():
    edges = np.array([0, -0.0, 1e-40, -1.5, 0.3, 465, 7e4, -np.inf, np.nan], "f4")
    given = words(edges.view("u4"))
    results = evaluate([(text, (10,)) for text in FLOATS], given)
    for (text, meaning), [found] in zip(FLOATS.items(), results, strict=True):
        wanted = meaning(*given.view("f4"))
        found = found.view(wanted.dtype)[:: 4 // wanted.itemsize]
        np.testing.assert_array_equal(found, wanted, text)


_DIVISION = (
    "v_div_scale_T {d}, null, {b}, {b}, {a}; v_div_scale_T {n}, vcc_lo, {a}, {b}, {a};"
    "v_rcp_T {r}, {d}; v_fma_T {e}, -{d}, {r}, 1.0; v_fma_T {r}, {e}, {r}, {r};"
    "v_mul_T {q}, {n}, {r}; v_fma_T {e}, -{d}, {q}, {n}; v_fma_T {q}, {e}, {r}, {q};"
    "v_fma_T {e}, -{d}, {q}, {n}; v_div_fmas_T {q}, {e}, {r}, {q}; v_div_fixup_T {q}, {q}, {b}, {a}"
)


@pytest.mark.parametrize("size", [1, 2])
def test_the_division_sequence_rounds_correctly(size):
    type, info = f"f{4 * size}", np.finfo(f"f{4 * size}")
    edges = [0, info.smallest_subnormal * 3, info.tiny, 2, -3, info.max, np.inf, np.nan]
    a, b = RANDOM.integers(0, 256, (2, 4096 * size), "u1").view(type)
    a[:64], b[:64] = zip(*itertools.product(edges, repeat=2), strict=True)
    a[512:] = b[512:] * info.tiny * RANDOM.random(512).astype(type)  # Denormal quotients.
    firsts = {"a": 1, "b": 1 + size, "q": 10, "d": 12, "n": 14, "r": 16, "e": 18}
    names = {name: f"v[{at}:{at + size - 1}]" for name, at in firsts.items()}
    text = _DIVISION.replace("T", f"f{32 * size}").format(**names)
    given = np.concatenate([x.view("u4").reshape(-1, size).T for x in (a, b)])
    [found] = evaluate([(text, range(10, 10 + size))], given)
    np.testing.assert_array_equal(found.T.copy().view(type).ravel(), a / b)


def test_trig_preop_gives_the_bits_of_two_over_pi():
    text = "v_trig_preop_f64 v[10:11], 1.0, v1"
    [found] = evaluate([(text, (10, 11))], [np.arange(32, dtype="u4")])
    first, second = found.T.copy().view("f8").ravel()[:2]
    assert (first, second) == (float.fromhex("0x1.45f306dc9c882p-1"), pytest.approx(7.16764939e-17))

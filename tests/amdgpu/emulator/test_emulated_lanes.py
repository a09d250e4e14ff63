import itertools

import ml_dtypes
import numpy as np
import pytest
from emulation import evaluate

RANDOM = np.random.default_rng(5)
OLD = "old"
# The lane that each reads (None if there is none), and what it gets if that one is missing or off.
MOVES = {
    "v_mov_b32 v10, v1 row_shl:3": (lambda n: n + 3 if n % 16 < 13 else None, OLD),
    "v_mov_b32 v10, v1 row_shr:1 bound_ctrl:1": (lambda n: n - 1 if n % 16 else None, 0),
    "v_mov_b32 v10, v1 row_ror:5 fi:1": (lambda n: n & ~15 | (n - 5) % 16, None),
    "v_mov_b32 v10, v1 quad_perm:[3,3,0,1]": (lambda n: n & ~3 | [3, 3, 0, 1][n % 4], OLD),
    "v_mov_b32 v10, v1 row_half_mirror row_mask:5 bank_mask:6": (
        lambda n: n ^ 7 if 4 <= n % 32 < 12 else None,
        OLD,
    ),
    "v_mov_b32 v10, v1 dpp8:[7,6,5,4,3,2,1,0]": (lambda n: n ^ 7, 0),
    "ds_swizzle_b32 v10, v1 offset:swizzle(SWAP,16)": (lambda n: n ^ 16, 0),
    "ds_swizzle_b32 v10, v1 offset:swizzle(BROADCAST,8,3)": (lambda n: n & ~7 | 3, 0),
    "v_xor_b32 v9, 20, v63; ds_bpermute_b32 v10, v9, v1": (lambda n: n ^ 5, 0),
    "v_xor_b32 v9, 20, v63; ds_permute_b32 v10, v9, v1": (lambda n: n ^ 5, 0),
    "s_mov_b32 s9, 0x76543210; v_permlanex16_b32 v10, v1, s9, 0xfedcba98": (lambda n: n ^ 16, OLD),
    "v_permlane16_b32 v10, v1, s20, s20 op_sel:[0,1]": (lambda n: n & ~15, 0),
}


@pytest.mark.parametrize(("chip", "lanes"), [("gfx1201", 32), ("gfx1100", 64)])
def test_moves_between_lanes_heed_exec(chip, lanes):
    mask = 0xF7FFDFF6_BFEFFD7B
    on = f"s_mov_b32 exec_lo, {mask % 2**32};" + f"s_mov_b32 exec_hi, {mask >> 32};" * (lanes > 32)
    off = "s_mov_b64 exec, -1" if lanes > 32 else "s_mov_b32 exec_lo, -1"
    steps = [(f"v_mov_b32 v10, 7; {on} {text}; s_waitcnt 0; {off}", (10,)) for text in MOVES]
    results = evaluate(steps, [np.arange(lanes, dtype="u4") + 100], chip=chip, lanes=lanes)
    for (text, (source, missing)), [found] in zip(MOVES.items(), results, strict=True):
        wanted = []
        for lane in range(lanes):
            origin = source(lane)
            valid = origin is not None and (missing is None or mask >> origin & 1)
            value = 100 + origin if valid else 7 if missing is OLD else missing
            wanted.append(value if mask >> lane & 1 else 7)
        assert found.tolist() == wanted, text


def test_m0_picks_registers():
    text = "s_mov_b32 m0, 2; v_movrels_b32 v10, v0; v_movreld_b32 v9, v1; s_mov_b32 s12, 5;"
    text += "s_movrels_b32 s9, s10; s_movreld_b32 s14, s9; v_mov_b32 v12, s16"
    given = RANDOM.integers(0, 99, (2, 32), "u4")
    [found] = evaluate([(text, (10, 11, 12))], given)
    np.testing.assert_array_equal(found, [given[1], given[0], [5] * 32])


def registers_of(rows):
    """From each lane's elements."""
    return np.ascontiguousarray(rows).view("u4").T


@pytest.mark.parametrize("lanes", [32, 64])
@pytest.mark.parametrize(
    ("chip", "name", "operand", "result"),
    [
        ("gfx1100", "f32_16x16x16_bf16", ml_dtypes.bfloat16, "f4"),
        ("gfx1100", "f16_16x16x16_f16", "f2", "f2"),
        ("gfx1201", "f16_16x16x16_f16", "f2", "f2"),
        ("gfx1201", "i32_16x16x16_iu8", "i1", "i4"),
        ("gfx1201", "f32_16x16x16_fp8_fp8", ml_dtypes.float8_e4m3fn, "f4"),
    ],
)
def test_matrix_layouts(chip, name, operand, result, lanes):
    a, b, c = RANDOM.integers(-4, 5, (3, 16, 16))
    groups, lane = lanes // 16, np.arange(lanes)[:, None]
    each = np.arange(16 // groups)
    if chip == "gfx1100":
        k, rows = np.arange(16), each * groups + lane // 16
    else:
        k = lane // 16 * len(each) + each
        rows = np.array([0, 8, 4, 12])[lane // 16] + each
    spread = 2 if (chip, result) == ("gfx1100", "f2") else 1
    parts = [registers_of(x[lane % 16, k].astype(operand)) for x in (a, b.T)]
    parts.append(registers_of(c[rows, lane % 16].astype(result).repeat(spread, 1)))
    ends = np.cumsum([1, *map(len, parts)])
    names = [f"v[{first}:{end - 1}]" for first, end in itertools.pairwise(ends)]
    signs = " neg_lo:[1,1,0]" * (result == "i4")
    step = f"v_wmma_{name} {names[2]}, {', '.join(names)}{signs}", range(*ends[2:])
    [found] = evaluate([step], np.concatenate(parts), chip=chip, lanes=lanes)
    found = found.T.copy().view(result)[:, ::spread]
    np.testing.assert_array_equal(found, (a @ b + c)[rows, lane % 16])

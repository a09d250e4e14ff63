"""A traced kernel is lifted with neither shapes nor liveness, so it is a witness for both."""

import random

import numpy as np
import pytest
from emulation import evaluate, run

from treadle.support.errors import KernelError

_NUMBERS = [0, 1, 4, 15, 16, 1023, -3, -16, 0x7FFFFFF9, 0xFFFFFFE7, 0x40000000]
_PAIRS = 2, 4, 6


def random_lines(r, lanes, depth=0):
    bits, (vcc, mask) = lanes, (("vcc_lo", "exec_lo") if lanes == 32 else ("vcc", "exec"))
    for _ in range(r.randint(3, 7)):
        d, a, b = (f"v{r.choice([0, 0, *range(2, 8)] if n else range(2, 8))}" for n in range(3))
        p, q = r.choices(_PAIRS, k=2)
        k, n, s = r.choice(_NUMBERS), r.choice([0, 1, 2, 4, 5, 9, 28]), f"s{r.randint(8, 9)}"
        saved = f"s{20 + 2 * depth}" if lanes == 32 else f"s[{20 + 2 * depth}:{21 + 2 * depth}]"
        x, y = r.choice([(k, 0), ("s8", "s9"), (f"v{q}", f"v{q + 1}"), (a, -1)])
        choices = [
            f"v_add_nc_u32 {d}, {r.choice([k, s, b])}, {a}",
            f"v_{r.choice(['and_b32', 'or_b32', 'mul_u32_u24', 'subrev_nc_u32'])} {d}, {k}, {a}",
            f"v_{r.choice(['lshlrev', 'lshrrev'])}_b32 {d}, {n}, {a}",
            f"v_lshl_{r.choice(['or_b32', 'add_u32'])} {d}, {r.choice([s, b])}, {n}, {a}",
            f"v_mul_lo_u32 {d}, {a}, {r.choice([k, s])}",
            f"v_mov_b32 v{p + 1}, {k}",
            f"v_add_nc_u32 v{p}, {k}, v0; v_ashrrev_i32 v{p + 1}, 31, v{p}",
            f"v_add_nc_u32 v{p}, {k}, v0; v_mov_b32 v{p + 1}, {s}",
            f"v_lshlrev_b64 v[{p}:{p + 1}], {n}, v[{q}:{q + 1}]",
            f"v_mad_{r.choice(['u64_u32', 'i64_i32'])} v[{p}:{p + 1}], null, {a}, {n},"
            + r.choice([f"v[{q}:{q + 1}]", "s[8:9]"]),
            *[
                f"v_add_co_u32 v{p}, {vcc}, {x}, v{p};"
                f"v_add_co_ci_u32 v{p + 1}, null, {y}, v{p + 1}, {vcc}"
                + r.choice(["", "", f"; v_cndmask_b32 v1, v1, v0, {vcc}"])
            ]
            * 3,
        ]
        kind = r.randrange(12) if depth < 2 else 2
        if kind == 0:
            yield f"v_cmp_lt_u32 {vcc}, {n}, {a}; s_and_saveexec_b{bits} {saved}, {vcc}"
            yield from random_lines(r, lanes, depth + 1)
            yield f"s_or_b{bits} {mask}, {mask}, {saved}"
        elif kind == 1:
            yield f"s_mov_b32 s{12 + depth}, 2; {depth + 1}:"
            yield from random_lines(r, lanes, depth + 1)
            yield f"s_sub_u32 s{12 + depth}, s{12 + depth}, 1; s_cbranch_scc0 {depth + 1}b"
        else:
            yield r.choice(choices)


def compare(bodies, lanes=32, items=64):
    """The loads never run, but they make the registers count as addresses."""
    loads = "; ".join(f"global_load_b32 v9, v[{p}:{p + 1}], off" for p in _PAIRS)
    tail = f"; s_cmp_eq_u32 s30, 0; s_cbranch_scc1 9f; {loads}; s_waitcnt 0; 9:"
    steps, given = [(body + tail, range(1, 8)) for body in bodies], np.zeros((1, items), "u4")
    found = evaluate(steps, given, chip="gfx1100", lanes=lanes)
    wanted = evaluate(steps, given, chip="gfx1100", lanes=lanes, trace=(1, 0))
    for body, *both in zip(bodies, found, wanted, strict=True):
        np.testing.assert_array_equal(*both, body)


@pytest.mark.parametrize("seed", range(3))
def test_random_address_arithmetic(seed):
    r, (lanes, items) = random.Random(seed), [(32, 64), (32, 48), (64, 64)][seed % 3]

    def body():
        lines = [f"s_mov_b32 s{n}, {r.choice(_NUMBERS)}" for n in (8, 9)]
        lines += [f"v_mov_b32 v{n}, {r.choice(['v0', 0])}" for n in range(2, 8)]
        return "; ".join([*lines, *random_lines(r, lanes), *random_lines(r, lanes)])

    compare([body() for _ in range(2)], lanes, items)


def test_widening_rows_that_wrap():
    widenings = [
        "v_mov_b32 v3, 7",
        "v_ashrrev_i32 v3, 31, v2",
        "v_mad_u64_u32 v[2:3], null, v2, 12, s[8:9]",
        "v_mad_i64_i32 v[2:3], null, 12, v2, s[8:9]",
    ]
    uses = (
        "v_lshlrev_b64 v[4:5], 3, v[2:3]; s_mov_b32 s12, 2;"
        "1: v_add_co_u32 v4, vcc_lo, s8, v4; v_add_co_ci_u32 v5, null, s9, v5, vcc_lo;"
        "s_sub_u32 s12, s12, 1; s_cbranch_scc0 1b;"
        "v_add_co_u32 v6, vcc_lo, v2, s8; v_add_co_ci_u32 v7, null, s9, v3, vcc_lo"
    )
    start = "s_mov_b32 s8, -13; s_mov_b32 s9, 5; v_add_nc_u32 v2, {}, v0"
    compare([f"{start.format(k)}; {how}; {uses}" for k in (-7, 0x7FFFFFD9) for how in widenings])


def test_a_row_that_wraps_is_not_taken_for_adjacent():
    body = """
        v_add_nc_u32 v2, -5, v0
        v_mov_b32 v3, 0
        s_add_u32 s4, s4, 20
        s_sub_u32 s5, s5, 4
        v_lshlrev_b64 v[2:3], 2, v[2:3]
        v_add_co_u32 v2, vcc_lo, s4, v2
        v_add_co_ci_u32 v3, null, s5, v3, vcc_lo
        global_load_b32 v1, v[2:3], off
    """
    with pytest.raises(KernelError, match=r"byte -17179869164 of given.*lane 5\)"):
        run(body, np.zeros(64, "u4"))

import numpy as np
import pytest
from emulation import FIRST_LINE, evaluate, run

from treadle.support.errors import KernelError

DATA = np.random.default_rng(6).integers(0, 256, 1024, "u1")
LANES = np.arange(32)


@pytest.mark.parametrize(
    ("name", "type"), [("i8", "i1"), ("u16", "u2"), ("b96", "3u4"), ("b128", "4u4")]
)
@pytest.mark.parametrize("mask", [-1, 0x7FFF0FF5])
def test_loads_and_stores_at_any_spacing(name, type, mask):
    """The offsets come from memory, so every path of the routines is tried at run time."""
    type = np.dtype(type)
    size, count = type.itemsize, -(-type.itemsize // 4)
    data, store = f"v[10:{9 + count}]", f"global_store_b{8 * size}"
    body = f"""
        v_lshlrev_b32 v2, 2, v0
        global_load_b32 v1, v2, s[6:7]
        v_lshlrev_b32 v2, 4, v0
        s_waitcnt 0
        s_mov_b32 exec_lo, {mask}
        global_load_{name} {data}, v1, s[4:5] offset:3
        s_waitcnt 0
        global_store_b{32 * count} v2, {data}, s[6:7] offset:128
        {store} v1, {data}, s[6:7] offset:1024
    """
    on = (mask >> LANES & 1) == 1
    for offsets in (
        LANES * size,
        LANES // 16 * 100,
        LANES % 16 * size + LANES // 16 * 401,
        LANES[::-1] * 29,
    ):
        found = np.zeros(2048, "u1")
        found[:128] = offsets.astype("u4").view("u1")
        run(body, DATA, found)
        places = offsets[on, None] + np.arange(size)
        wanted = DATA[places + 3].view(type.base).astype("u4")
        np.testing.assert_array_equal(found[128:640].view("u4").reshape(32, 4)[on, :count], wanted)
        copied = np.zeros(1024, "u1")
        copied[places] = DATA[places + 3]
        np.testing.assert_array_equal(found[1024:], copied)


def test_a_buffer_descriptor_bounds_each_word():
    text = "s_mov_b64 s[8:9], s[4:5]; s_mov_b32 s10, 44; s_mov_b32 s11, 0x31027000;"
    text += "v_lshlrev_b32 v9, 3, v0; buffer_load_b64 v[10:11], v9, s[8:11], null offen;"
    text += "s_buffer_load_b64 s[12:13], s[8:11], 40; s_waitcnt 0; v_add3_u32 v12, s12, s13, 0"
    [found] = evaluate([(text, (10, 11, 12))], [np.arange(1, 33, dtype="u4")])
    assert found[:2].T.ravel().tolist() == [*range(1, 12), *[0] * 53]
    assert found[2, 0] == 11


def test_halves_and_pairs_in_lds():
    text = "v_lshlrev_b32 v10, 3, v0; ds_store_2addr_b32 v10, v1, v2 offset0:1;"
    text += (
        "v_mov_b32 v12, v1; ds_load_i8_d16_hi v12, v10; ds_load_2addr_b32 v[10:11], v10 offset1:1"
    )
    given = DATA[:256].view("u4").reshape(2, 32)
    [found] = evaluate([(text + "; s_waitcnt 0", (10, 11, 12))], given)
    merged = given[0] & 0xFFFF | given[1].astype("i1").astype("u4") << 16
    np.testing.assert_array_equal(found, [given[1], given[0], merged])


def test_atomics_from_many_workgroups():
    body = """
        v_mov_b32 v1, 0
        v_mov_b32 v2, 999
        v_mov_b32 v3, 1.0
        global_atomic_inc_u32 v1, v2, s[6:7]
        global_atomic_add_f32 v1, v3, s[6:7] offset:4
    """
    found = run(body, None, np.zeros(2, "u4"), grid=2001)
    assert (found[0], found.view("f4")[1]) == (32, 64032)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (
            "global_load_b32 v2, v1, s[6:7] offset:8",
            "byte 128 of found, which has 128 bytes.*lane 30",
        ),
        ("global_store_b32 v1, v0, s[6:7] offset:-4", "writes out .* byte -4 of found.*lane 0"),
        ("global_store_b32 v1, v0, s[4:5]", "byte 0 of given, which is read-only"),
        ("flat_load_b32 v2, v[0:1]", "address 0x0, which is in no buffer"),
        ("s_load_b64 s[8:9], s[6:7], 124", "reads out of bounds, at byte 124 of found"),
        ("ds_store_b32 v1, v0 offset:1000", "byte 1024 of 1024 bytes of LDS.*lane 6"),
        ("scratch_load_b32 v2, v1, off", "byte 64 of 64 of scratch.*lane 16"),
        ("global_atomic_add_u32 v1, v0, s[6:7] offset:2", "misaligned"),
        ("s_setpc_b64 s[6:7]", "jumps to byte 0 of found"),
        ("s_mov_b32 m0, 999; v_movreld_b32 v1, v0", "past the last register"),
        (".long 0xbfff0000", "no instruction that Treadle knows.*lane 0"),
        ("v_cubeid_f32 v1, v1, v1, v1", "v_cubeid_f32.* no semantics"),
        ("s_round_mode 3; v_add_f32 v1, v1, v1", "directed rounding"),
        ("s_trap 2", "trapped"),
    ],
)
def test_a_fault_names_the_instruction_and_its_line(line, problem):
    lines, given = ["v_lshlrev_b32 v1, 2, v0", *line.split(";")], np.zeros(32, "u4")
    given.flags.writeable = False
    where = rf"k\.s:{FIRST_LINE + len(lines) - 1}:.* at 0x\w+ \(k\+0x\w+\) .*"
    if line.startswith(".long"):
        where = ""
    with pytest.raises(KernelError, match=problem) as caught:
        run("\n".join(lines), given, np.zeros(32, "u4"))
    caught.match(where)

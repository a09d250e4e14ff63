"""What the decoder tells its users, and listings that always assemble to the same bytes."""

import random

import pytest
from amd_instructions import assemble, reassemble, seeded_code

from treadle.amdgpu.isa import Isa, Unknown, isa_for
from treadle.amdgpu.isa.instruction import EXEC, SCC, VCC

GFX12 = isa_for("gfx1201")


def decoded(text, isa=GFX12):
    return isa.decode(assemble(isa, text))


def test_operands_have_roles_types_and_marks():
    instruction = decoded("v_fmac_f16 v1.h, -|v2.l|, 2.0 clamp div:2")
    assert (instruction.name, instruction.encoding, instruction.size) == ("v_fmac_f16", "VOP3", 8)
    assert [tuple(operand) for operand in instruction.operands] == [
        ("vdst", "both", "vgpr", 1, 1, "f16", True, False, False),
        ("src0", "read", "vgpr", 2, 1, "f16", False, True, True),
        ("src1", "read", "constant", 0x4000, 1, "f16", False, False, False),
    ]
    assert instruction.modifiers == {"clamp": 1, "omod": 3, "op_sel": 8}


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        ("v_mov_b32 v0, -1", 0xFFFFFFFF),
        ("s_mov_b64 s[0:1], -1", (1 << 64) - 1),
        ("v_rcp_f64 v[0:1], 1.5", 0x3FF8 << 48),
        ("v_rcp_f64 v[0:1], 0.5", 0x3FE0 << 48),
        ("v_mov_b16 v0.l, -2", 0xFFFE),
        ("s_floor_f16 s0, 1.0", 0x3C00),
        ("v_pk_fmac_f16 v0, 0x3c003c00, v1", 0x3C003C00),
        ("v_dot2_f32_bf16 v0, 1.0, v1, v2", 0x3F80),
        ("v_fma_mix_f32 v0, 1.0, v1, v2", 0x3F800000),
        ("v_fma_mix_f32 v0, 1.0, v1, v2 op_sel_hi:[1,0,0]", 0x3C00),
    ],
)
def test_constants_are_the_bits_that_the_operation_sees(text, bits):
    assert decoded(text).get("src0").value == bits


def test_memory_operands():
    load = decoded("global_load_b64 v[0:1], v[2:3], off offset:-8 scope:SCOPE_DEV")
    assert [(o.name, o.role, o.kind) for o in load.operands] == [
        ("vdst", "write", "vgpr"),
        ("vaddr", "read", "vgpr"),
        ("saddr", "read", "off"),
    ]
    assert load.modifiers == {"offset": -8, "th": 0, "scope": 2}
    scalar = decoded("s_load_b32 s0, s[2:3], -4")
    assert (scalar.modifiers["offset"], scalar.get("soffset").kind) == (-4, "off")
    atomic = "buffer_atomic_add_u32 v0, off, s[0:3], null"
    assert decoded(atomic).get("vdata").role == "read"
    assert decoded(f"{atomic} th:TH_ATOMIC_RETURN").get("vdata").role == "both"


def test_unspoken_registers():
    def implicit(text, isa=GFX12):
        return [(o.value, o.role, o.count) for o in decoded(text, isa).implicit]

    assert implicit("s_and_saveexec_b32 s0, s1") == [(SCC, "write", 1), (EXEC, "both", 1)]
    assert implicit("s_cbranch_vccz 0", isa_for("gfx1201", 64)) == [(VCC, "read", 2)]
    assert implicit("s_mul_i32 s0, s1, s2") == []


def test_a_pair_has_two_halves():
    pair = decoded("v_dual_fmaak_f32 v3, v1, v2, 1.5 :: v_dual_cndmask_b32 v8, v4, v7")
    x, y = pair.halves
    assert (x.name, x.get("imm").value) == ("v_fmaak_f32", 0x3FC00000)
    assert (y.name, y.get("vdst").value, y.implicit[0].value) == ("v_cndmask_b32", 8, VCC)
    assert pair.registers() == (9, 0)


def test_branches():
    branch = decoded("s_cbranch_scc0 -3")
    assert branch.operands[0].value == -8
    assert GFX12.text(branch, "loop") == "s_cbranch_scc0 loop"
    assert GFX12.listing(branch.code * 2)[1] == (4, "s_cbranch_scc0 65533", -4)


@pytest.mark.parametrize(
    "code",
    ["ffffffff", "ff0080be", "0101", "000080d0" + "00" * 8, "000181be"],
    ids=["no family", "literal cut off", "short", "image", "odd register pair"],
)
def test_unknown_bytes(code):
    assert GFX12.decode(bytes.fromhex(code)) == Unknown(bytes.fromhex(code))


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("050003d501050202", ".long 0xd5030005, 0x02020501 ; v_add_f32_e64 v5, v1, v2"),
        ("000003d7ff0402009cffffff", "v_add_nc_u16 v0.l, -0x64, v2.l"),
        ("ff0080be01000000", "s_mov_b32 s0, lit(0x1)"),
        ("080089bf", "s_waitcnt 0x8"),
    ],
)
def test_a_listing_keeps_bits_that_the_usual_text_drops(code, line):
    assert GFX12.listing(bytes.fromhex(code)) == [(0, line, None)]


@pytest.mark.parametrize(("chip", "wave_size"), [("gfx1201", 32), ("gfx1150", 64)])
def test_any_bytes_survive_a_listing(chip, wave_size):
    isa, chance = Isa(chip, wave_size), random.Random(2)
    valid = list(seeded_code(isa, chance, 1))
    flipped = [
        (int.from_bytes(code, "little") ^ 1 << chance.randrange(8 * len(code))).to_bytes(
            len(code), "little"
        )
        for code in valid * 2
    ]
    code = b"".join(valid + flipped) + chance.randbytes(8000)
    listing = isa.listing(code)
    assert reassemble(isa, listing) == code
    assert [line[0] for line in listing] == [offset for offset, _ in isa.decode_all(code)]
    assert isa.listing(code + b"\7") == [*listing, (len(code), ".byte 0x07", None)]

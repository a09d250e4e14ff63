"""Text to bytes and back. The expected bytes are llvm-mc's."""

import random

import pytest
from amd_instructions import assemble, edited, evaluate, seeded_code, span

from treadle.amdgpu.isa import isa_for
from treadle.support.errors import Error, SourceError, Unsupported

GFX12 = isa_for("gfx1201")
GFX11 = isa_for("gfx1100")

# Chip, wave size, the text that LLVM prints, and its bytes.
CANONICAL = [
    ("gfx1100", 32, "s_load_b32 s5, s[2:3], null", "410100f4000000f8"),
    (
        "gfx1201",
        32,
        "s_load_b128 s[8:11], s[2:3], s7 offset:-0x10 scope:SCOPE_SE",
        "014220f4f0ffff0e",
    ),
    (
        "gfx1201",
        32,
        "s_delay_alu instid0(VALU_DEP_2) | instskip(SKIP_1) | instid1(SALU_CYCLE_1)",
        "a20487bf",
    ),
    ("gfx1201", 32, "s_wait_alu depctr_sa_sdst(0) depctr_va_vcc(0)", "9cff88bf"),
    ("gfx1201", 32, "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)", "0300b6bf"),
    ("gfx1201", 32, "s_setreg_imm32_b32 hwreg(HW_REG_WAVE_MODE, 2, 2), 3", "810880b903000000"),
    (
        "gfx1201",
        32,
        "s_version (UC_VERSION_GFX12|UC_VERSION_W32_BIT)|UC_VERSION_MDP_BIT",
        "09c080b0",
    ),
    (
        "gfx1201",
        32,
        "v_mad_co_u64_u32 v[6:7], null, ttmp9, 0x180, v[2:3]",
        "067cfed675fe090480010000",
    ),
    ("gfx1201", 32, "v_fma_f32 v9, -|v3|, neg(0.5), s11 clamp mul:4", "098113d603e12d70"),
    ("gfx1201", 32, "v_mul_f16_e32 v3.h, v9.l, v12.h", "0919076b"),
    ("gfx1201", 32, "v_fmamk_f16 v3.l, v9.l, 0x4248, v12.h", "0919076e48420000"),
    ("gfx1201", 32, "v_cvt_f32_fp8_e64 v4, v6 byte_sel:1", "0410ecd506010000"),
    (
        "gfx1201",
        32,
        "v_pk_fma_f16 v1, v2, 1.0, v3 op_sel:[1,0,0] op_sel_hi:[0,0,1] neg_hi:[0,1,0]",
        "014a0ecc02e50d04",
    ),
    (
        "gfx1201",
        32,
        "v_add_f32_dpp v7, -v3, v9 row_xmask:8 row_mask:0xf bank_mask:0x3 bound_ctrl:1",
        "fa120e06036819f3",
    ),
    (
        "gfx1201",
        32,
        "v_max3_i32_e64_dpp v7, v3, s9, 5 dpp8:[1,0,3,2,5,4,7,6] fi:1",
        "07001dd6ea12140203c154de",
    ),
    (
        "gfx1201",
        32,
        "v_dual_fmamk_f32 v2, v5, 0x40490fdb, v6 :: v_dual_lshlrev_b32 v9, 2, v3",
        "050da2c882060802db0f4940",
    ),
    ("gfx1201", 32, "v_wmma_f32_16x16x16_bf16 v[0:7], v[8:11], v[12:15], 0", "004041cc0819021a"),
    (
        "gfx1201",
        64,
        "v_wmma_f32_16x16x16_bf16 v[0:3], v[8:9], v[12:13], v[0:3]",
        "004041cc0819021c",
    ),
    ("gfx1201", 64, "v_add_co_ci_u32_e32 v1, vcc, 0, v3, vcc", "80060240"),
    (
        "gfx1201",
        32,
        'ds_swizzle_b32 v3, v4 offset:swizzle(BITMASK_PERM,"0pi1p")',
        "4d10d4d804000003",
    ),
    (
        "gfx1201",
        32,
        "ds_store_2addr_b64 v3, v[4:5], v[8:9] offset0:3 offset1:200",
        "03c838d903040800",
    ),
    (
        "gfx1201",
        32,
        "scratch_store_b32 off, v3, s32 offset:12 th:TH_STORE_BYPASS scope:SCOPE_SYS",
        "208006ed0000bc01000c0000",
    ),
    (
        "gfx1201",
        32,
        "buffer_load_b64 v[2:3], v9, s[12:15], null offen offset:96",
        "7c4005c40218804009600000",
    ),
    ("gfx1100", 32, "s_waitcnt vmcnt(3) lgkmcnt(0)", "070c89bf"),
    ("gfx1100", 32, "s_load_b32 s9, s[2:3], s7", "410200f40000000e"),
    (
        "gfx1100",
        32,
        "global_atomic_cmpswap_b32 v1, v9, v[2:3], s[6:7] offset:-2048 glc",
        "0058d2dc09020601",
    ),
    (
        "gfx1100",
        32,
        "tbuffer_store_format_xy v[2:3], v9, s[8:11], 0 format:[BUF_FMT_16_16_FLOAT] idxen slc",
        "0090eae809028280",
    ),
    ("gfx1150", 32, "s_fmaak_f32 s3, s4, s5, 0x3fc00000", "040583a20000c03f"),
]


@pytest.mark.parametrize(("chip", "wave_size", "text", "code"), CANONICAL)
def test_text_and_bytes_agree(chip, wave_size, text, code):
    isa, code = isa_for(chip, wave_size), bytes.fromhex(code)
    assert assemble(isa, text) == code
    assert isa.text(isa.decode(code)) == text


@pytest.mark.parametrize(
    ("typed", "printed"),
    [
        ("V_ADD_F32 v0,v1,v2", "v_add_f32_e32 v0, v1, v2"),
        ("v_add_f32 v0, v1, s2", "v_add_f32_e64 v0, v1, s2"),
        ("v_add_f16 v0, v1, v200", "v_add_f16_e64 v0.l, v1.l, v200.l"),
        ("v_add_nc_u16 v0, v1, v2 op_sel:[1,0,1]", "v_add_nc_u16 v0.h, v1.h, v2.l op_sel:[1,0,1]"),
        ("v_cndmask_b32 v0, v1, v2", "v_cndmask_b32_e32 v0, v1, v2, vcc_lo"),
        ("v_mov_b32 v[N+1], 2 * N", "v_mov_b32_e32 v5, 8"),
        ("v_mov_b32 v0, 0x3f800000", "v_mov_b32_e32 v0, 1.0"),
        ("v_add_f32 v0, -|-1.5|, v1", "v_add_f32_e32 v0, 0xbfc00000, v1"),
        ("v_add_f64 v[0:1], 0x3ff00000, v[0:1]", "v_add_f64_e32 v[0:1], 1.0, v[0:1]"),
        ("s_load_dwordx2 [s2,s3], s[N:N+1]", "s_load_b64 s[2:3], s[4:5], 0x0"),
        ("s_add_u32 s0, s1, -17", "s_add_co_u32 s0, s1, 0xffffffef"),
        ("s_waitcnt vmcnt_sat(99) & lgkmcnt(N)", "s_waitcnt lgkmcnt(4)"),
        ("s_getreg_b32 s0, {id: 1, size: 4}", "s_getreg_b32 s0, hwreg(HW_REG_WAVE_MODE, 0, 4)"),
        ("ds_load_b32 v0, v1 offset:N * 4", "ds_load_b32 v0, v1 offset:16"),
        (
            "v_mov_b32 v0, v1 row_shr:1 bound_ctrl:0",
            "v_mov_b32_dpp v0, v1 row_shr:1 row_mask:0xf bank_mask:0xf",
        ),
    ],
)
def test_other_spellings(typed, printed):
    assert GFX12.text(GFX12.decode(assemble(GFX12, typed))) == printed


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("v_ad_f32 v0, v1, v2", "v_ad_f32", "did you mean `v_add_f32`?"),
        ("v_add_f32 v0, v1, v2 clmap", "clmap", "did you mean `clamp`?"),
        ("ds_load_b32 v0, v1 ofset:4", "ofset:", "did you mean `offset`?"),
        ("v_add_f32 s0, v1, v2", "s0", "`vdst` must be a VGPR"),
        ("v_mov_b32 v256, 0", "v256", "the last of these registers is v255"),
        ("s_mov_b64 s[1:2], 0", "s[1:2]", "must start at a multiple of 2"),
        ("v_fma_f32 v0, s1, s2, s3", "s3", "constant bus"),
        ("v_lshlrev_b64 v[0:1], s1, s[2:3]", "s[2:3]", "only one scalar register"),
        ("v_fma_f32 v0, 1.5, 2.5, v0", "2.5", "room for one literal"),
        ("v_add_f16 v0.l, 1e9, v0.l", "1e9", "does not fit in 16 bits"),
        ("v_cmp_eq_u32 vcc, v0, v1", "vcc", "in a wave of 32"),
        ("v_add_nc_u32 v0, -v1, v2", "-v1", "takes no `neg`"),
        ("v_add_nc_u16 v0.l, v1.h, v2.l op_sel:[0,1,0]", "v1.h", "contradicts"),
        ("ds_load_b32 v0, v1 offset:65536", "offset:65536", "from 0 to 65535"),
        ("global_load_b32 v0, v1, off", "off", "`saddr` must be 2 SGPRs"),
        ("global_load_b32 v0, v[2:3], off glc", "glc", "does not take `glc`"),
        ("global_store_b32 v[2:3], v0, off th:TH_LOAD_NT", "th:TH_LOAD_NT", "TH_STORE_ hint"),
        ("v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v2, v3", "v2", "one even and one odd"),
        ("v_dual_add_f32 v0, v1, v2 :: v_dual_mul_f32 v1, v5, v3", "v5", "same bank"),
        ("v_dual_and_b32 v0, v1, v2 :: v_dual_mov_b32 v1, v3", "v_dual_and_b32", "first half"),
        ("s_delay_alu instid0(VALU_DEP_9)", "VALU_DEP_9", "did you mean"),
        ("s_waitcnt vmcnt(64)", "64", "from 0 to 63"),
    ],
)
def test_errors_point_at_the_cause(text, place, message):
    with pytest.raises(SourceError) as caught:
        assemble(GFX12, text)
    assert message in caught.value.message
    assert text[caught.value.span.start : caught.value.span.end] == place


def test_an_atomic_returns_only_when_told_to():
    with pytest.raises(SourceError, match="needs `glc`"):
        assemble(GFX11, "global_atomic_add_u32 v0, v[2:3], v1, off")
    with pytest.raises(SourceError, match="needs `th:TH_ATOMIC_RETURN`"):
        assemble(GFX12, "global_atomic_add_u32 v0, v[2:3], v1, off")


def test_what_is_not_supported_is_named():
    with pytest.raises(Unsupported, match="image_load"):
        assemble(GFX12, "image_load v0, v1, s[0:7] dmask:1")
    with pytest.raises(SourceError, match="wave size of 32"):
        assemble(isa_for("gfx1201", 64), "v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v1, v2")
    with pytest.raises(SourceError, match="not an instruction of this chip"):
        assemble(GFX11, "s_add_f32 s0, s1, s2")
    with pytest.raises(Error, match="gfx942"):
        isa_for("gfx942")


@pytest.mark.parametrize(
    ("text", "kind", "offset", "expression"),
    [
        ("s_cbranch_scc1 .LBB0_1", "branch", 0, ".LBB0_1"),
        ("s_branch clamp", "branch", 0, "clamp"),
        ("s_add_co_u32 s0, s0, table@rel32@lo+4", "literal", 4, "table@rel32@lo+4"),
        ("v_fma_f32 v0, |later|, v1, v2", "literal", 8, "later"),
    ],
)
def test_values_not_known_yet_become_fixups(text, kind, offset, expression):
    (fixup,) = GFX12.assemble(span(text), evaluate).fixups
    assert (fixup.kind, fixup.offset) == (kind, offset)
    assert text[fixup.span.start : fixup.span.end] == expression


def test_a_line_with_a_symbol_is_evaluated_each_time():
    codes = [GFX12.assemble(span("s_nop n"), lambda _, n=n: n).code[0] for n in (1, 2)]
    assert codes == [1, 2]


def test_highest_registers():
    assembled = GFX12.assemble(span("global_load_b128 v[4:7], v9, s[2:3]"), evaluate)
    assert (assembled.vgprs, assembled.sgprs) == GFX12.decode(assembled.code).registers() == (10, 4)


@pytest.mark.parametrize("isa", [GFX12, GFX11], ids=["gfx12", "gfx11"])
def test_damaged_text_gives_bytes_that_decode_or_an_error(isa):
    chance = random.Random(1)
    accepted = 0
    for code in seeded_code(isa, chance, 1):
        text = isa.text(isa.decode(code))
        at = chance.randrange(text.find(" ") + 1, len(text))
        damaged = text[:at] + chance.choice(["", *'()[]|-:,."é']) + text[at + chance.randrange(3) :]
        for line in (edited(text, chance), damaged, text[:at]) if " " in text else ():
            try:
                code = assemble(isa, line)
            except SourceError as error:
                assert 0 <= error.span.start <= len(line)
            else:
                assert isa.decode(code).name
                accepted += 1
    assert accepted > 1000

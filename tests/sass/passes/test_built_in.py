import pytest
from cubins import sized
from sass_passes import after, applying, cubin_of, lines_of

from treadle.sass.containers import Cubin
from treadle.sass.passes import apply_to_cubin, load_config

END = "STS [R9], R0; EXIT"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("FMUL R2, R3, R4; FADD R0, R2, R5", "FFMA R0, R3, R4, R5"),
        ("FMUL R2, R3, R4; FADD R0, R5, -R2", "FFMA R0, -R3, R4, R5"),
        ("FMUL R2, -|R3|, |R4|; FADD R0, -R2, -R5", "FFMA R0, |R3|, |R4|, -R5"),
        ("FMUL R3, R3, -2; FADD R0, R3, |R5|", "FFMA R0, R3, -2, |R5|"),
        ("FMUL R2, R3, R4; FADD R0, R2, 1", "FFMA R0, R3, R4, 1"),
        ("FMUL.FTZ R2, R3, R4; @P0 FADD.FTZ.SAT R0, R2, R5", "@P0 FFMA.FTZ.SAT R0, R3, R4, R5"),
        ("DMUL R2, R4, R6; DADD R2, R10, -R2; MOV R0, R3", "DFMA R2, -R4, R6, R10; MOV R0, R3"),
        (
            "FMUL R2, R3, -R4; MUFU.RCP R4, R5; FADD R0, R2, R4",
            "MOV R2, R4; MUFU.RCP R4, R5; FFMA R0, R3, -R2, R4",
        ),
        ("FMUL R2, R3, UR4; FADD R0, R2, 1", "MOV R2, UR4; FFMA R0, R3, R2, 1"),
    ],
)
def test_fuses(old, new):
    assert after("fma-fuse", f"{old}; {END}") == f"{new}; {END}"


@pytest.mark.parametrize(
    "text",
    [
        "FMUL R2, R3, R4; FADD R0, |R2|, R5",
        "FMUL.SAT R2, R3, R4; FADD.SAT R0, R2, R5",
        "FMUL.M2 R2, R3, R4; FADD R0, R2, R5",
        "FMUL.FMZ R2, R3, R4; FADD.FTZ R0, R2, R5",
        "FMUL.FTZ R2, R3, R4; FADD R0, R2, R5",
        "FMUL R2, R3, R4; FADD.FTZ R0, R2, R5",
        "FMUL.RZ R2, R3, R4; FADD.RZ R0, R2, R5",
        "FMUL R2, R3, R4; FADD.RM R0, R2, R5",
        "@P0 FMUL R2, R3, R4; FADD R0, R2, R5",
        "FMUL R0, R3, R4; @P0 FADD R0, R0, R5",
        "FMUL R2, R3, R4; FADD R0, R2, R2",
        "FMUL R2, R3, R4; FADD R0, R2, R5; STS [R8], R2",
        "FMUL R2, R3, R4; @P0 EXIT; FADD R0, R2, R5",
        "FMUL R3, R3, R4; MOV R4, R7; FADD R0, R3, R4",
        "FMUL R2, R3, R4; MOV R3, R6; MOV R4, R7; FADD R0, R2, R4",
        "FMUL R2, R3, R3; MOV R3, R6; FADD R0, R2, R3",
        "DMUL R2, R4, R6; MOV R5, R8; DADD R2, R2, R4; MOV R0, R3",
    ],
)
def test_does_not_fuse(text):
    assert after("fma-fuse", f"{text}; {END}") is None


def test_a_sum_of_two_products_takes_one():
    text = f"FMUL R2, R3, R4; FMUL R5, R6, R7; FADD R0, R2, -R5; {END}"
    assert after("fma-fuse", text) == f"FMUL R5, R6, R7; FFMA R0, R3, R4, -R5; {END}"


def test_only_ffma_loses_ftz():
    rest = f"FMUL.FTZ R0, R0, R2; FFMA.FMZ R0, R0, R2, R3; {END}"
    assert (
        after("ffma-deftz", f"FFMA.FTZ.RZ R0, R2, R3, R4; {rest}")
        == f"FFMA.RZ R0, R2, R3, R4; {rest}"
    )


def test_dead_chains_and_cycles_go_and_branches_follow():
    text = f"""MOV R2, RZ; IMAD R3, R4, R4, RZ; ISETP.NE.AND P1, PT, R3, RZ, PT
        loop: IADD3 R2, R2, 0x1, RZ; IADD3 R0, R0, -0x1, RZ; ISETP.NE.AND P0, PT, R0, RZ, PT
        @P0 BRA loop; {END}"""
    kept = "IADD3 R0, R0, -0x1, RZ; ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 BRA 0x0"
    assert after("dead-code", text) == f"{kept}; {END}"


@pytest.mark.parametrize(
    "text",
    [
        "LDC R1, c[0x0][0x28]",
        "LDS R2, [R3]",
        "MOV R0, 0x1; @P0 MOV R0, 0x2",
        "IADD3 R2, P0, R3, R4, RZ; IADD3.X R0, RZ, RZ, RZ, P0, !PT",
        "CS2R R2, SR_CLOCKLO",
    ],
)
def test_what_is_not_dead(text):
    assert after("dead-code", f"{text}; {END}") is None


SCALAR = "S2R R2, SR_CTAID.X; SHF.L.U32 R3, R2, 0x7, RZ; S2R R4, SR_TID.X"
UNIFORM = "S2UR UR4, SR_CTAID.X; USHF.L.U32 UR5, UR4, 0x7, URZ; S2R R4, SR_TID.X"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("IADD3 R0, R4, R3, RZ", "IADD3 R0, R4, UR5, RZ"),
        ("IADD3 R0, -R3, R4, RZ", "IADD3 R0, R4, -UR5, RZ"),
        ("LOP3.LUT R0, R3, R4, RZ, 0x30, !PT", "LOP3.LUT R0, R4, UR5, RZ, 0xc, !PT"),
        ("SEL R0, R3, R4, P0", "SEL R0, R4, UR5, !P0"),
        ("ISETP.LT.AND P0, PT, R3, R4, PT", "ISETP.GT.AND P0, PT, R4, UR5, PT"),
    ],
)
@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_block_arithmetic_becomes_uniform(old, new, chip):
    assert after("scalar-to-uniform", f"{SCALAR}; {old}; {END}", chip) == f"{UNIFORM}; {new}; {END}"


def test_carries_and_pairs_become_uniform():
    text = f"""LDC.64 R2, c[0x0][0x210]; MOV R6, 0x8; IMAD.WIDE.U32 R4, R6, 0x4, R2
        IADD3 R7, P0, R4, 0x1, RZ; IADD3.X R8, RZ, R5, RZ, P0, !PT
        IADD3 R0, R0, R7, RZ; IADD3 R0, R0, R8, RZ; {END}"""
    lines = after("scalar-to-uniform", text).split("; ")
    assert [line.split()[0] for line in lines[:5]] == [
        *("ULDC.64", "UMOV", "UIMAD.WIDE.U32", "UIADD3", "UIADD3.X")
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"{SCALAR}; MOV R0, R4; STS [R3], R4",
        f"{SCALAR}; IMAD R0, R3, 0x3, R4",
        f"{SCALAR}; @P0 MOV R3, R4; IADD3 R0, R4, R3, RZ",
        f"{SCALAR}; IADD3 R0, P0, P1, R3, R4, R5",
        f"YIELD; {SCALAR}; IADD3 R0, R4, R3, RZ",
        "S2R R2, SR_TID.X; SHF.L.U32 R3, R2, 0x7, RZ; IADD3 R0, R2, R3, RZ",
        "MOV R3, 0x7; IADD3 R0, R2, R3, RZ",
        f"""S2R R0, SR_TID.X; ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 BRA end
            {SCALAR}; IADD3 R0, R4, R3, RZ; end: NOP""",
        """loop: [B------:R-:W-:-:S01] MOV R2, UR4; [B------:R-:W-:-:S04] IADD3 R3, R2, 0x1, RZ
            IADD3 R0, R0, R3, RZ; @P0 BRA loop""",
    ],
)
def test_what_stays_in_each_thread(text):
    assert after("scalar-to-uniform", f"{text}; {END}") is None


def test_a_read_that_the_driver_may_patch_stays():
    data = cubin_of({"k": f"{SCALAR}; IADD3 R0, R4, R3, RZ; {END}"}, attributes=sized(0x1D, 0))
    same, [outcome] = apply_to_cubin(Cubin(data), applying("scalar-to-uniform"))
    assert same == data and "listed for the driver" in outcome.problem


def test_passes_that_cannot_share_a_check_get_one_each():
    data = cubin_of({"k": f"{SCALAR}; FMUL R5, R3, R4; FADD R0, R5, R6; {END}"})
    patched, [outcome] = apply_to_cubin(Cubin(data), applying("scalar-to-uniform", "fma-fuse"))
    assert not outcome.problem and "FFMA R0, R4, UR5, R6" in lines_of(patched)


def test_reallocate_lowers_the_count():
    data = cubin_of({"k": "S2R R20, SR_TID.X; STS [R20], R20; EXIT"}, registers=23)
    patched, [outcome] = apply_to_cubin(Cubin(data), applying("reallocate"))
    assert not outcome.problem
    assert lines_of(patched) == ["S2R R0, SR_TID.X", "STS [R0], R0", "EXIT"]
    assert Cubin(patched).kernel("k").registers < 8


def test_sites_that_are_only_reported():
    text = """STL [R1+0x8], R0; STL [R1+0xc], R0; STS [R2], R0
        loop: LDSM.16.M88.4 R4, [R2]; HMMA.16816.F32 R8, R16, R4, R8
        HMMA.16816.F32 R12, R16, R20, R12; LDL R0, [R1+0x8]; @P0 BRA loop; .inst 0xfff; EXIT"""
    data = cubin_of({"k": text}, "sm_90a")
    same, [outcome] = apply_to_cubin(Cubin(data), load_config(None))
    assert same == data
    assert {
        "hmma-to-hgmma: sm_90a k 0x0040: 2 HMMA.16816.F32 in a loop; accumulator tiles: 2, with B from LDSM: 1",
        "ldsm-to-tma: sm_90a k 0x0030: 1 LDSM.16.M88.4 in a loop; the kernel fills shared memory with 1 STS",
        "spill-removal: sm_90a k 0x0000: [R1+0x8] has 1 store and 1 load, 1 in loops",
        "spill-removal: sm_90a k: 1 site reported",
    } <= set(outcome.lines())

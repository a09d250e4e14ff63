"""Each value reaches the same uses, and a declaration excuses no more than it says."""

import pytest
from sass_rewrites import edited, function_of, original_of

from treadle.sass.check import (
    Added,
    Code,
    Fused,
    MadeUniform,
    Modified,
    Rejected,
    Removed,
    Replaced,
    Swapped,
    finish,
    split_regions,
)
from treadle.sass.check.pairing import Pairing
from treadle.sass.check.uses import Uses
from treadle.sass.isa import instruction_set, parse_instruction
from treadle.sass.lowering import lower


def verdict(text, *changes, declare=lambda ops: (), **facts):
    """Why the edited text is rejected, or None. `declare` gets the original's ops, then new ones."""
    original = original_of(text, **facts)
    function = function_of(edited(text, *changes), **facts)
    ops = original.ops + [op for op in function.instructions() if "at" not in op.attrs]
    try:
        finish(original, function, declare(ops))
    except Rejected as error:
        return error.reason
    return None


LOOP = """
    MOV R4, 0x0
    MOV R5, 0x1
    LDC.64 R8, c[0x0][0x210]
    top: IADD3 R4, R4, R5, RZ
    ISETP.LT.AND P0, PT, R4, 0x64, PT
    @!P0 IMAD R5, R4, R4, RZ
    @P0 BRA top
    STS.64 [R8], R4
    EXIT
"""


def test_other_registers_need_no_declaration():
    assert verdict(LOOP, "R4", "R12", "R5", "R13", "P0", "P3", "R8", "R2") is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("MOV R5, 0x1", "MOV R6, 0x1", "no longer gets the same constant"),
        ("MOV R5, 0x1", "MOV R5, 0x2", "no longer gets the same constant"),
        ("IMAD R5", "IMAD R6", "no longer gets"),
        ("@!P0 IMAD", "@P0 IMAD", "has other operands"),
        ("@!P0 IMAD", "IMAD", "has other operands"),
        ("@P0 BRA", "@P1 BRA", "no longer gets the result of 'ISETP"),
        ("[R8], R4", "[R9], R4", "no longer gets the same constant"),
        ("[R8], R4", "[R8+0x4], R4", "has other operands"),
        ("0x64", "0x65", "no longer gets the same constant"),
        (".LT.", ".LE.", "should be ISETP.LT.AND"),
        ("R4, R4, R5, RZ", "R4, R5, R4, RZ", "no longer gets"),
    ],
)
def test_a_slip_is_named(old, new, reason):
    assert reason in verdict(LOOP, old, new)


def test_a_value_must_survive_the_back_edge():
    assert verdict(LOOP, "@P0 BRA top", "MOV R8, RZ // new\n@P0 BRA top")
    assert verdict(LOOP, "@P0 BRA top", "MOV R10, RZ // new\n@P0 BRA top") is None


def test_copies_come_and_go():
    split = "MOV R2, R8 // new\ntop:"
    assert verdict(LOOP, "top:", split, "[R8]", "[R2]") is None
    assert verdict(LOOP, "MOV R5, 0x1", "IMAD.MOV.U32 R5, RZ, RZ, 0x1") is None


def test_a_branch_must_go_where_it_went():
    assert "another block" in verdict(LOOP, "top: IADD3", "IADD3", "ISETP", "top: ISETP")


STRAIGHT = """
    LDS R2, [RZ]
    LDS R3, [0x4]
    FMUL.FTZ R4, R2, -R3
    FADD.FTZ R5, R2, -R4
    LOP3.LUT R6, R2, R3, R5, 0x30, !PT
    ISETP.LT.AND P0, PT, R2, R6, PT
    @P0 STS [RZ], R5
    EXIT
"""
PRODUCT = "FMUL.FTZ R4, R2, -R3"


def test_effects_keep_their_order():
    swap = "LDS R3, [0x4] // was 1\nLDS R2, [RZ] // was 0\n"
    changes = "LDS R2, [RZ]\n    LDS R3, [0x4]\n", swap, PRODUCT, f"{PRODUCT} // was 2"
    assert "changed places" in verdict(STRAIGHT, *changes)


def test_removal_is_declared_and_harmless():
    assert "not declared removed" in verdict(STRAIGHT, PRODUCT, "NOP")
    found = verdict(STRAIGHT, PRODUCT, "NOP", declare=lambda ops: [Removed(ops[2])])
    assert "no longer gets the result of 'FMUL" in found
    found = verdict(STRAIGHT, "@P0 STS [RZ], R5", "NOP", declare=lambda ops: [Removed(ops[6])])
    assert "cannot be removed" in found


@pytest.mark.parametrize(
    ("fused", "is_right"),
    [
        ("FFMA.FTZ R5, R2, R3, R2", True),
        ("FFMA.FTZ R5, -R2, -R3, R2", True),
        ("FFMA.FTZ R5, R2, -R3, R2", False),
        ("FFMA.FTZ R5, R2, R3, -R2", False),
        ("FFMA.FTZ R5, R2, R3, R3", False),
        ("FFMA R5, R2, R3, R2", False),
    ],
)
def test_a_fused_product_keeps_its_signs(fused, is_right):
    changes = PRODUCT, "NOP", "FADD.FTZ R5, R2, -R4", fused
    found = verdict(
        STRAIGHT, *changes, declare=lambda ops: [Fused(ops[3], ops[2]), Removed(ops[2])]
    )
    assert (found is None) == is_right


def test_a_factor_must_last_until_the_sum():
    text = edited(STRAIGHT, "FADD", "FMUL R3, R3, R3\nFADD")
    changes = PRODUCT, "NOP", "FADD.FTZ R5, R2, -R4", "FFMA.FTZ R5, R2, R3, R2"
    found = verdict(text, *changes, declare=lambda ops: [Fused(ops[4], ops[2]), Removed(ops[2])])
    assert "no longer gets the result of 'LDS R3" in found


def test_only_the_declared_modifier_may_change():
    def declare(ops):
        return [Modified(ops[3], dropped=("FTZ",))]

    assert verdict(STRAIGHT, "FADD.FTZ", "FADD", declare=declare) is None
    assert verdict(STRAIGHT, "FADD.FTZ", "FADD.SAT", declare=declare)
    assert verdict(STRAIGHT, "FADD.FTZ", "FADD", "FMUL.FTZ", "FMUL", declare=declare)


@pytest.mark.parametrize(
    ("at", "old", "right", "wrong"),
    [
        (3, "R5, R2, -R4", "R5, -R4, R2", "R5, R4, -R2"),
        (4, "R2, R3, R5, 0x30", "R3, R2, R5, 0xc", "R3, R2, R5, 0x30"),
        (5, "LT.AND P0, PT, R2, R6", "GT.AND P0, PT, R6, R2", "GE.AND P0, PT, R6, R2"),
    ],
)
def test_swapped_operands_commute(at, old, right, wrong):
    def declare(ops):
        return [Swapped(ops[at], *((2, 3) if at == 5 else (1, 2)))]

    assert verdict(STRAIGHT, old, right, declare=declare) is None
    assert verdict(STRAIGHT, old, wrong, declare=declare)


def test_a_plugin_may_replace_and_add():
    def declare(ops):
        return [Replaced(ops[3], parse_instruction("FMUL R5, R2, R4", 0)), *map(Added, ops[8:])]

    old = "FADD.FTZ R5, R2, -R4"
    assert verdict(STRAIGHT, old, "FMUL R5, R2, R4", declare=declare) is None
    assert verdict(STRAIGHT, old, "FMUL R5, R3, R4", declare=declare)
    assert verdict(STRAIGHT, old, "FMUL R5, R2, R4\nLDS R9, [RZ] // new", declare=declare) is None
    assert verdict(STRAIGHT, old, "FMUL R5, R2, R4\nLDS R3, [RZ] // new", declare=declare)
    assert "not in the original" in verdict(STRAIGHT, old, f"{old}\nSTS [RZ], R2 // new")


CALLS = """
    LDS R4, [RZ]
    LDS R8, [0x4]
    MOV R2, 0x40
    CALL.REL.NOINC square
    IADD3 R4, R4, R8, RZ
    LDS R9, [0x8]
    MOV R2, 0x80
    CALL.REL.NOINC square
    STS [R9], R4
    EXIT
    square: IMAD R6, R4, R4, RZ
    IADD3 R4, R6, 0x1, RZ
    MOV R3, 0x0
    RET.REL.NODEC R2 0x0
"""


def test_values_pass_calls_apart():
    assert verdict(CALLS, "R8", "R10", "R9", "R10", "R4", "R5") is None
    assert "no longer gets the result of 'LDS R9" in verdict(CALLS, "R9", "R6")
    assert verdict(CALLS, "IMAD R6, R4, R4", "IMAD R6, R8, R4")


def test_a_return_address_follows_its_call():
    moved = "IADD3 R4, R4", "NOP // new\nIADD3 R4, R4"
    assert verdict(CALLS, *moved, "0x80", "0x90") is None
    lowered = lower(function_of(edited(CALLS, *moved, "0x80", "0x90")))
    lowered.code = instruction_set("sm_90").assemble(edited(CALLS, *moved))
    with pytest.raises(Rejected, match="no longer gets an address"):
        Uses(Pairing(original_of(CALLS), Code(lowered), ()))


def test_a_device_function_keeps_its_conventions():
    text = "IADD3 R4, R4, R5, RZ\nRET.ABS.NODEC R20 0x0"
    assert verdict(text, is_entry=False) is None
    assert "on entry" in verdict(text, "R5", "R6", is_entry=False)
    assert verdict(text, "IADD3 R4", "IADD3 R6", is_entry=False)


SPLIT = """
    S2R R0, SR_TID.X
    S2R R1, SR_CTAID.X
    ISETP.EQ.AND P0, PT, R0, RZ, PT
    UMOV UR4, 0x10
    BSSY B0, after
    @P0 BRA other
    UMOV UR5, 0x20
    MOV R3, 0x7
    IADD3 R2, R3, 0x1, RZ
    STS [R0+UR5], R2
    BRA join
    other: STS [R0+UR4], R1
    join: BSYNC B0
    after: EXIT
"""
UNIFORM = (
    *("MOV R3, 0x7", "UMOV UR7, 0x7"),
    *("IADD3 R2, R3, 0x1, RZ", "UIADD3 UR6, UR7, 0x1, URZ\nMOV R2, UR6 // new"),
)


def test_split_threads_share_their_uniform_registers():
    """Each thread alone would find its value, but one arm can run in the midst of the other."""
    assert verdict(SPLIT, "UR5", "UR9") is None
    assert "may be split" in verdict(SPLIT, "UR5", "UR4")
    assert verdict(edited(SPLIT, "PT, R0, RZ", "PT, R1, RZ"), "UR5", "UR4") is None
    (region,) = split_regions(function_of(SPLIT))
    assert sorted(op["at"] // 16 for op in region) == list(range(6, 13))


def test_a_bsync_does_not_wait_for_a_thread_that_yields():
    text = edited(SPLIT, "after: EXIT", "after: UMOV UR9, 0x30\nSTS [R0+UR9], R0\nEXIT")
    assert verdict(text, "UR9", "UR4") is None
    assert "may be split" in verdict(edited(text, "other:", "other: YIELD\n"), "UR9", "UR4")


def test_only_a_whole_warp_may_compute_in_uniform_registers():
    def declare(ops):
        return [MadeUniform(ops[8])]

    whole = edited(SPLIT, "PT, R0, RZ", "PT, R1, RZ")
    assert verdict(whole, *UNIFORM, declare=declare) is None
    assert "should be IADD3" in verdict(whole, *UNIFORM)
    assert verdict(whole, *UNIFORM, "UR7, 0x1", "UR4, 0x1", declare=declare)
    assert "may be split" in verdict(SPLIT, *UNIFORM, declare=declare)


def test_threads_that_break_out_stay_split():
    text = edited(SPLIT, "BRA join", "BREAK B0\nBRA after")
    (region,) = split_regions(function_of(text))
    assert max(op["at"] // 16 for op in region) == 14


def test_part_of_a_warp_may_call_what_never_returns():
    text = """S2R R0, SR_TID.X
    ISETP.NE.AND P0, PT, R0, RZ, PT
    @P0 BRA done
    CALL.REL.NOINC fail
    MOV R1, RZ
    done: EXIT
    fail: EXIT"""
    (region,) = split_regions(function_of(text, subroutines={"fail": 0x60}))
    assert sorted(op["at"] // 16 for op in region) == [3, 5, 6]


def test_convergence_barriers_stay():
    assert "other operands" in verdict(SPLIT, "BSYNC B0", "BSYNC B1")


def test_a_collective_keeps_its_registers():
    text = """
        LDS R2, [RZ]
        WARPSYNC.COLLECTIVE R2, after
        SHFL.DOWN PT, R3, R2, 0x1, 0x1f
        ENDCOLLECTIVE
        after: STS [RZ], R3
        EXIT
    """
    assert verdict(text) is None
    assert "collective" in verdict(text, "R3", "R4")


def test_what_is_beyond_proof_is_refused():
    for line, reason in (".inst 0xfff", "no known instruction"), ("BRX R2 -0x10", "not known"):
        function = function_of(f"{line}\nEXIT")
        with pytest.raises(Rejected, match=reason):
            finish(original_of(f"{line}\nEXIT"), function)

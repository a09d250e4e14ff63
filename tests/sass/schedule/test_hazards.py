"""Stalls, scoreboards, reuse flags and register counts: what is found, and how it is repaired."""

import random
import re

import pytest
from sass_rewrites import controls, edited, function_of, original_of

from treadle.sass.check import Rejected, Removed, check, check_hazards, finish, finish_edited
from treadle.sass.isa import CHIPS, Control
from treadle.sass.schedule.stalls import pairs
from treadle.sass.schedule.timing import RAW, timings_for


def coded(text):
    """`{4 W0 B1}` is short for a control code: the stall, the barriers, and the waits."""

    def spelt(match):
        stall, *rest = match[1].split()
        fields = {field[0]: field[1:] for field in rest}
        waits = "".join(board if board in fields.get("B", "") else "-" for board in "012345")
        flag = "Y" if not 0 < int(stall) < 12 else "-"
        return f"[B{waits}:R{fields.get('R', '-')}:W{fields.get('W', '-')}:{flag}:S{stall:0>2}]"

    return re.sub(r"\{(\d[^}]*)\}", spelt, text).replace(";", "\n")


def hazard(text, chip="sm_90a", **facts):
    try:
        check_hazards(function_of(coded(text), chip, **facts))
    except Rejected as error:
        return error.reason
    return None


PRODUCT = "HGMMA.64x8x16.F32 R4, gdesc[UR4], R4, gsb0"
CASES = {
    "one pipe": ("{4} FADD R2, R0, R1; FMUL R3, R2, R2; EXIT", "{4}", "{3}", "needs 4"),
    "two pipes": ("{5} FADD R2, R0, R1; PRMT R3, R2, R2, R2; EXIT", "{5}", "{4}", "needs 5"),
    "guard": ("{13} ISETP.NE.AND P0, PT, R0, RZ, PT; @P0 EXIT; EXIT", "{13}", "{12}", "needs 13"),
    "uniform": ("{9} UIADD3 UR4, UR5, 0x1, URZ; STS [UR4], R0; EXIT", "{9}", "{8}", "needs 9"),
    "back edge": (
        "top: @P0 STS [R1], R0; {8} ISETP.NE.AND P0, PT, R0, RZ, PT; {5} @P1 BRA top; EXIT",
        *("{8}", "{7}", "comes 12 cycles after"),
    ),
    "matrix": (
        "{15} HMMA.16816.F32 R4, R8, R12, R4; {9} NOP; FADD R0, R7, R7; EXIT",
        *("{9}", "{8}", "needs 24"),
    ),
    "matrix operand": (
        "{7} HMMA.16816.F32 R4, R8, R12, R4; MOV R13, RZ; EXIT",
        *("{7}", "{6}", "WAR on R13"),
    ),
    "branch": ("{5} BRA on; on: EXIT", "{5}", "{4}", "has a stall of 4"),
    "signal": ("{2 W0} LDS R0, [R1]; {4 B0} FADD R2, R0, R0; EXIT", "{2", "{1", "needs 2"),
    "load": ("{2 W3} LDS.64 R2, [R0]; {4 B3} FADD R4, R3, R3; EXIT", "B3", "B2", "reads R3"),
    "store": ("{2 R1} STS [R0], R2; {4 B1} MOV R2, RZ; EXIT", " B1", "", "writes R2"),
    "overwrite": ("{2 W0} LDS R2, [R0]; {4 B0} MOV R2, RZ; EXIT", " B0", "", "has written it"),
    "read is not write": (
        "{2 R0 W1} LDS R2, [R0]; {4 B1} MOV R3, R2; EXIT",
        *("B1", "B0", "reads R2"),
    ),
    "queue": (
        "{4} LDS R2, [R0]; {2 W0} LDS R3, [R1]; {4 B0} MOV R4, R2; EXIT",
        *("LDS R3, [R1]", "MUFU.RCP R3, R1", "reads R2"),
    ),
    "passing": (
        "{4} STS [R0], R2; LDS R2, [R1]; EXIT",
        *("LDS R2, [R1]", "LDG.E R2, desc[UR4][R4.64]", "writes R2"),
    ),
    "count": (
        "{4 W0} LDS R2, [R0]; {4 W0} LDS R3, [R1]; {4} DEPBAR.LE SB0, 0x1; MOV R4, R2; EXIT",
        *("R4, R2", "R4, R3", "reads R3"),
    ),
    "count out of order": (
        "{4 W0} LDS R2, [R0]; {4 W0} LDS R3, [R1]; {4} DEPBAR.LE SB0, 0x1; MOV R4, R2; EXIT",
        *("LDS R3, [R1]", "S2R R3, SR_TID.X", "reads R2"),
    ),
    "one path": (
        "{2 W0} LDS R2, [R0]; {5 B0} @P0 BRA on; {4 B0} NOP; on: MOV R3, R2; EXIT",
        *("{5 B0}", "{5}", "reads R2"),
    ),
    "next iteration": (
        "top: {4 B0} MOV R3, R2; {2 W0} LDS R2, [R0]; @P0 BRA top; EXIT",
        *(" B0", "", "reads R2"),
    ),
    "callee": (
        "{2 W0} LDS R4, [R0]; MOV R2, 0x30; {5 B0} CALL.REL.NOINC f; EXIT; f: MOV R5, R4;"
        "RET.REL.NODEC R2 0x0",
        *(" B0", "", "reads R4"),
    ),
    "unseen callee": (
        "{2 W0} LDS R4, [R0]; {5 B0} CALL.ABS.NOINC R8; EXIT",
        *(" B0", "", "R4 without waiting"),
    ),
    "other guard": (
        "{2 W0} @P0 LDS R2, [R0]; @!P0 MOV R2, RZ; EXIT",
        *("@!P0", "@!P1", "writes R2"),
    ),
    "warpgroup": (
        f"WARPGROUP.ARRIVE; {PRODUCT}; {PRODUCT}; WARPGROUP.DEPBAR.LE gsb0, 0x0; MOV R0, R7; EXIT",
        *("gsb0, 0x0", "gsb0, 0x1", "reads R7"),
    ),
    "arrival": (
        f"MOV R4, RZ; WARPGROUP.ARRIVE; {PRODUCT}; EXIT",
        *("WARPGROUP.ARRIVE", "NOP", "no WARPGROUP.ARRIVE"),
    ),
    "reuse": (
        "{4} FADD R2, R0.reuse, R1; FADD R3, R0, R2; EXIT",
        *("R3, R0, R2", "R3, R2, R0", "reuse flag"),
    ),
    "reuse of a result": (
        "{4} FADD R2, R0.reuse, R1; FADD R3, R0, R1; EXIT",
        *("FADD R2", "FADD R0", "reuse flag"),
    ),
    "count of registers": ("MOV R29, RZ; EXIT", "R29", "R30", "2 are reserved"),
    "own count": (
        "USETMAXREG.DEALLOC.CTAPOOL 0x18; MOV R21, RZ; EXIT",
        *("R21", "R22", "the thread has 24"),
    ),
    "alignment": ("LDS.128 R4, [R0]; EXIT", "R4", "R6", "4 registers from R6"),
}
BEYOND_REPAIR = ("warpgroup", "arrival", "own count", "alignment")


@pytest.mark.parametrize("case", CASES)
def test_a_hazard_is_found_at_its_edge(case):
    text, old, new, reason = CASES[case]
    assert hazard(text) is None
    assert reason in hazard(edited(text, old, new))


@pytest.mark.parametrize("case", CASES)
def test_repair_changes_only_what_is_wrong(case):
    text, old, new, _ = CASES[case]
    right = function_of(coded(text))
    before = controls(right)
    finish_edited(right)
    assert controls(right) == before
    wrong = function_of(coded(edited(text, old, new)))
    if case in BEYOND_REPAIR:
        with pytest.raises(Rejected):
            finish_edited(wrong)
    else:
        before = controls(wrong)
        finish_edited(wrong)
        assert sum(a != b for a, b in zip(before, controls(wrong), strict=True)) <= 2


def test_code_for_sm_80_suits_both_kinds_of_double_precision():
    text = "{10 W0} DADD R0, R2, R4; {4 B0} FADD R6, R0, R0; EXIT"
    assert hazard(text, "sm_80") is None
    assert "needs 10" in hazard(edited(text, "{10", "{9"), "sm_80")
    assert "without waiting" in hazard(edited(text, " B0", ""), "sm_80")
    assert hazard(edited(text, " B0", "", " W0", ""), "sm_90") is None
    assert "known only with a fixed latency" in hazard(text, "sm_90")


def test_products_with_barriers_need_their_waits_and_their_stalls():
    text = "{15 W5} HMMA.16816.F32 R4, R8, R12, R4; {9} NOP; {4 B5} FADD R0, R7, R7; EXIT"
    assert hazard(text, "sm_80") is None
    assert "needs 24" in hazard(edited(text, "{9}", "{8}"), "sm_80")
    assert "without waiting" in hazard(edited(text, " B5", ""), "sm_80")
    assert hazard(edited(text, " B5", "", " W5", ""), "sm_80") is None
    assert "known only with a fixed latency" in hazard(text, "sm_90")
    with pytest.raises(Rejected, match="without waiting"):
        bare = function_of(coded(edited(text, " B5", "", " W5", "")), "sm_80")
        check(original_of(coded(text), "sm_80"), bare)


def test_only_a_barrier_that_blocks_at_once_ends_a_store():
    text = "STS [R0], R1; BAR.SYNC 0x0; MOV R1, RZ; EXIT"
    assert hazard(text, "sm_75") is None
    assert hazard(text, "sm_80") is None
    assert "writes R1" in hazard(edited(text, "SYNC", "SYNC.DEFER_BLOCKING"), "sm_80")
    assert "writes R1" in hazard(text, "sm_90")


def test_a_write_under_the_same_guard_hides_an_earlier_one():
    text = "{1} @P0 FADD R2, R0, R1; {1 W0} @P0 LDS R2, [R0]; {4 B0} FMUL R3, R2, R2; EXIT"

    def readers(text):
        code = original_of(coded(text))
        timings = [timings_for(code.arch)[shape] for shape in code.shapes]
        return [second for first, second, *_ in pairs(code, timings) if first == 0]

    assert readers(text) == [1]
    assert readers(edited(text, "@P0 LDS", "@P1 LDS")) == [1, 2]
    assert readers(edited(text, "@P0 LDS", "@!P0 LDS")) == [1, 2]
    changed = "{1} ISETP.NE.AND P0, PT, R0, RZ, PT; {1 W0}"
    assert readers(edited(text, "{1 W0}", changed)) == [1, 2, 3]


def test_a_scoreboard_shows_by_the_end_of_a_drain():
    text = "{0 W0} USETMAXREG.DEALLOC.CTAPOOL 0x18; {4 B0} MOV R1, RZ; EXIT"
    assert hazard(text) is None
    assert "needs" in hazard(edited(text, "{0", "{1"))


def test_only_a_uniform_branch_may_have_a_short_stall():
    text = "top: {1} @P0 BRA.U top; EXIT"
    assert hazard(text, "sm_75") is None
    assert "needs 5" in hazard(edited(text, "BRA.U", "BRA"), "sm_75")


def test_a_long_latency_takes_a_nop():
    function = function_of(coded("{1} HMMA.16816.F32 R4, R8, R12, R4; FADD R0, R7, R7; EXIT"))
    finish_edited(function)
    assert [op["control"].stall for op in function.instructions()] == [15, 9, 15, 15]


STORE = "{2 W0} LDS R2, [R0]; {4 B0} STS [R1], R2; {4} IADD3 R3, R0, R0, RZ; STS [R3], R0; EXIT"


def test_a_register_used_again_gets_a_barrier():
    function = function_of(coded(edited(STORE, "R3", "R2")))
    with pytest.raises(Rejected, match="writes R2 without waiting until 'STS"):
        check(original_of(coded(STORE)), function)
    finish(original_of(coded(STORE)), function)
    store, add = (op["control"] for op in function.instructions()[1:3])
    assert add.wait == 1 << store.read_barrier


def test_the_count_falls_with_the_registers_named():
    function = function_of(coded(STORE))
    text = coded(edited(STORE, "R3", "R20"))
    finish(original_of(text), function)
    assert function.registers == 32
    finish(original_of(text, registers=23), function)
    assert function.registers == 32  # Someone chose that.
    function.registers = 23
    finish(original_of(text, registers=23), function)
    assert function.registers == 6


def test_the_original_excuses_its_own_distances_and_no_less():
    text = "{2} FADD R2, R0, R1; FMUL R3, R2, R2; EXIT"
    check(original_of(coded(text)), function_of(coded(edited(text, "R2", "R5"))))
    with pytest.raises(Rejected, match="needs 2"):
        check(original_of(coded(text)), function_of(coded(edited(text, "{2}", "{1}"))))


def test_a_wait_for_memory_outlives_the_instruction_that_had_it():
    text = "{2 R2} STS [R0], R1; {4 B2} FADD R2, R3, R3; BAR.SYNC.DEFER_BLOCKING 0x0; EXIT"
    original = original_of(coded(text))
    function = function_of(coded(edited(text, "{4 B2} FADD R2, R3, R3", "NOP")))
    with pytest.raises(Rejected, match="no longer waits for 'STS"):
        check(original, function, [Removed(original.ops[1])])
    finish(original, function, [Removed(original.ops[1])])
    assert function.instructions()[2]["control"].wait == 1 << 2


@pytest.mark.parametrize("chip", CHIPS)
def test_every_chip_has_its_latencies(chip):
    needed = timings_for(chip).needed
    assert needed(RAW, "FFMA R", "FFMA R") == 4
    assert needed(RAW, "ISETP P", "FADD P guard") in (12, 13)
    assert needed(RAW, "UNHEARD R", "FFMA R") == 16


@pytest.mark.parametrize("seed", range(20))
def test_any_code_can_be_repaired(seed):
    chance = random.Random(seed)
    forms = (
        "FADD R#, R#, R#",
        "IADD3 R#, R#, UR#, R#",
        "UIADD3 UR#, UR#, 0x1, URZ",
        "@P# LDS R#, [R#]",
        "STS [R#], R#",
        "MUFU.RCP R#, R#",
        "ISETP.NE.AND P#, PT, R#, R#, PT",
        "HMMA.16816.F32 R4, R0, R2, R4",
        "@P# BRA L#0",
    )
    lines = [
        re.sub("#", lambda _: str(chance.randrange(1, 6)), chance.choice(forms)) for _ in range(60)
    ]
    function = function_of("\n".join(f"L{at}: {line}" for at, line in enumerate([*lines, "EXIT"])))
    for op in function.instructions():
        op.attrs["control"] = Control(1, 1, wait=chance.choice((0, 0, 1)))
    with pytest.raises(Rejected):
        check_hazards(function)
    once = finish_edited(function).code
    assert finish_edited(function).code == once


def test_a_barrier_named_by_a_register_reads_it_late():
    text = "{6 R0} BAR.ARV R2, R2; {15} NOP; {4 B0} MOV R2, RZ; EXIT"
    assert hazard(text) is None
    assert "writes R2 without waiting" in hazard(edited(text, " B0", ""))


def test_a_shared_exchange_takes_one_tuple():
    assert hazard("{2} ATOMS.CAS RZ, [R0], R2, R3; EXIT") is None
    for pair in "R3, R4", "R2, R4":
        assert "one aligned tuple" in hazard(f"{{2}} ATOMS.CAS RZ, [R0], {pair}; EXIT")


def test_a_product_goes_on_only_with_a_whole_accumulator():
    text = f"{{4}} HGMMA.64x16x16.F32 R8, gdesc[UR4], R8; {{4}} {PRODUCT}; EXIT"
    assert hazard(text) is None
    assert "reads R8" in hazard(edited(text, " R4", " R8"))


def test_a_product_may_not_newly_overlap_a_factor():
    text = coded("{15} HMMA.16816.F32 R4, R8, R12, RZ; EXIT")
    with pytest.raises(Rejected, match="one of its own factors"):
        check(original_of(text), function_of(edited(text, "R4", "R8")))


@pytest.mark.parametrize(
    ("load", "then", "is_kept"),
    [
        ("LDS R2, [R0]", "BAR.SYNC.DEFER_BLOCKING 0x0", True),
        ("LDG.E.STRONG.GPU R2, desc[UR4][R4.64]", "LDS R3, [R0]", True),
        ("LDG.E R2, desc[UR4][R4.64]", "LDS R3, [R0]", False),
    ],
)
def test_an_edit_gets_back_the_waits_that_order_memory(load, then, is_kept):
    text = coded(f"{{2 W1}} {load}; {{6 B1}} {then}; {{5 B1}} EXIT")
    function = function_of(text.replace("B-1", "B--", 1))
    finish_edited(function, original=original_of(text))
    assert bool(function.instructions()[1]["control"].wait) == is_kept


def test_what_ptxas_did_not_wait_for_keeps_its_distance():
    text = coded("{4} POPC R2, R0; {4} NOP; {4} STS [R0], R2; EXIT")
    with pytest.raises(Rejected, match="needs 8"):
        check(original_of(text), function_of(text.replace("S04] NOP", "S01] NOP")))

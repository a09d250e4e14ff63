"""Each rule of the allocator, on a kernel that would be smaller and wrong without it."""

from random import Random

import pytest
from sass_rewrites import function_of

from treadle.sass.allocation import Spare, allocate, colouring, reallocate
from treadle.sass.check import Rejected
from treadle.sass.dialect import register, shape_of
from treadle.sass.isa import instruction_set
from treadle.sass.lifting import lift_code
from treadle.sass.lowering import lower

ALL = "[B012345:R-:W-:Y:S15]"  # Waits for whatever is in flight.
LOAD, STORE = "[B------:R0:W1:Y:S02]", "[B012345:R0:W-:Y:S15]"


def recoloured(text, **facts):
    """Each instruction's shape, and the account. Neither mode may fail or cost a cycle."""
    function = function_of(text, **{"registers": 128} | facts)
    code = lower(function).code
    assert reallocate(function, pinned=True)[0].code == code
    _, account = reallocate(function)
    assert (account.stalls, account.waits) == (0, 0)
    assert account.allocation.after <= account.allocation.before
    return [shape_of(op) for op in function.instructions()], account


def names(locations):
    return [location.name for location in locations]


def test_values_that_never_meet_share_a_register():
    shapes, account = recoloured(f"""
        MOV R20, 0x1
        IADD3 R30, R20, 0x1, RZ
        IADD3 R40, R30, 0x1, RZ
        {STORE} STS [RZ], R40
        EXIT
    """, registers=43)  # fmt: skip
    assert [names(shape.writes) for shape in shapes[:3]] == [["R0"]] * 3
    assert account.before == 43 and account.allocation[:2] == (41, 1)


def test_overlapping_tuples_move_as_one_and_stay_aligned():
    shapes, _ = recoloured(f"""
        {LOAD} LDS.128 R40, [RZ]
        {ALL} MOV R43, 0x1
        {STORE} STS.64 [R41], R42
        {STORE} STS [RZ], R40
        EXIT
    """)
    assert names(shapes[0].writes) == ["R4", "R5", "R6", "R7"]
    assert names(shapes[2].reads) == ["R5", "R6", "R7"]


def test_joins_and_guards_tie_values():
    shapes, account = recoloured(f"""
        MOV R40, 0x0
        MOV R50, 0x1
        top: IADD3 R40, R40, R50, RZ
        ISETP.LT.AND P3, PT, R40, 0x64, PT
        @!P3 IMAD R50, R40, R40, RZ
        @P3 BRA top
        {STORE} STS [RZ], R40
        EXIT
    """)
    assert shapes[0].writes == shapes[2].writes != shapes[1].writes == shapes[4].writes
    assert names(shapes[3].writes) == ["P0"] and account.allocation.after == 3


def test_a_register_is_held_until_its_late_read_has_been_waited_for():
    shapes, _ = recoloured(f"""
        MOV R20, 0x1
        [B------:R2:W-:Y:S15] STS [RZ], R20
        MOV R30, 0x2
        {ALL} IADD3 R40, R30, 0x1, RZ
        {STORE} STS [RZ], R40
        EXIT
    """)
    assert shapes[2].writes != shapes[0].writes and shapes[3].writes[0].number == 0


def test_a_dead_result_is_not_overtaken():
    shapes, _ = recoloured(f"""
        [B------:R-:W-:Y:S01] HMMA.16816.F32 R40, R8, R12, RZ
        MOV R60, 0x2
        {STORE} STS [RZ], R60
        EXIT
    """)
    assert shapes[1].writes[0] not in shapes[0].writes
    assert not set(shapes[0].writes) & set(shapes[0].reads)


def test_sources_stay_in_different_banks():
    shapes, _ = recoloured(f"""
        MOV R20, 0x1
        MOV R31, 0x2
        MOV R40, 0x3
        [B------:R-:W-:Y:S15] FFMA R50, R20, R31, R40
        {STORE} STS [RZ], R50
        EXIT
    """)
    assert names(shapes[3].reads) == ["R0", "R3", "R2"]


def test_predicates_of_a_mask_stay():
    shapes, _ = recoloured(f"""
        MOV R20, 0x1
        R2P PR, R20, 0x30
        ISETP.LT.AND P6, PT, R20, 0x64, PT
        SEL R21, R20, 0x2, P4
        @P5 SEL R21, R20, 0x2, P6
        {STORE} STS [RZ], R21
        EXIT
    """)
    assert names(shapes[1].writes + shapes[2].writes) == ["P4", "P5", "P0"]


SPLIT = f"""
    {LOAD} S2R R10, SR_TID.X
    {ALL} ISETP.LT.AND P0, PT, R10, 0x7, PT
    BSSY B0, joined
    @P0 BRA other
    UMOV UR20, 0x1
    MOV R10, UR20
    BRA meet
    other: UMOV UR30, 0x2
    MOV R10, UR30
    meet: BSYNC B0
    joined: {STORE} STS [RZ], R10
    EXIT
"""


def test_uniform_registers_on_diverged_paths_interfere():
    shapes, _ = recoloured(SPLIT)
    assert names(shapes[4].writes + shapes[7].writes) == ["UR4", "UR5"]
    shapes, _ = recoloured(SPLIT.replace("SR_TID.X", "SR_CTAID.X"))
    assert names(shapes[4].writes + shapes[7].writes) == ["UR4", "UR4"]


def test_a_subroutine_moves_with_its_callers_and_spares_what_they_keep():
    text = f"""
        MOV R30, 0x7
        MOV R40, 0x1
        MOV R20, 0x40
        CALL.REL.NOINC twice
        IADD3 R40, R41, 0x1, RZ
        MOV R20, 0x70
        CALL.REL.NOINC twice
        {STORE} STS [R30], R41
        EXIT
        twice: IADD3 R50, R40, R40, RZ
        IADD3 R41, R50, 0x1, RZ
        MOV R21, 0x0
        RET.REL.NODEC R20 0x0
    """
    shapes, account = recoloured(text, subroutines={"twice": 0x90})
    assert shapes[1].writes == shapes[4].writes == shapes[9].reads[:1]
    assert all(shapes[0].writes != shape.writes for shape in shapes[1:])
    assert account.allocation.after <= 6


def test_a_device_function_takes_and_leaves_its_values_where_they_were():
    text = """
        IADD3 R9, R4, 0x1, RZ
        IADD3 R4, R9, R5, RZ
        MOV R9, RZ
        RET.ABS.NODEC R20 0x0
    """
    shapes, account = recoloured(text, is_entry=False, registers=24)
    assert names(shapes[0].reads + shapes[1].writes + shapes[2].writes) == ["R4", "R4", "R9"]
    assert names(shapes[0].writes) == ["R4"] and account.after == 24


def test_a_collective_keeps_its_registers():
    shapes, _ = recoloured(f"""
        MOV R20, 0x1
        MOV R30, 0xffffffff
        WARPSYNC.COLLECTIVE R30, after
        {LOAD} SHFL.BFLY PT, R40, R20, 0x1, 0x1f
        {ALL} ENDCOLLECTIVE
        after: {STORE} STS [RZ], R40
        EXIT
    """)
    assert names(shapes[3].reads + shapes[3].writes) == ["R20", "R40"]


def test_a_count_that_the_kernel_sets_itself_stays():
    text = f"""
        MOV R20, 0x1
        USETMAXREG.DEALLOC.CTAPOOL 0x18
        {STORE} STS [RZ], R20
        EXIT
    """
    assert recoloured(text)[1][1:3] == (128, 128)


def test_an_unknown_word_can_be_pinned_but_not_recoloured():
    move, leave = (instruction_set("sm_90").assemble(text) for text in ("MOV R9, 0x1", "EXIT"))
    code = move + b"\xff" * 16 + leave
    function = lift_code(code, "sm_90")
    assert reallocate(function, pinned=True)[0].code == code
    with pytest.raises(Rejected, match="no known instruction"):
        allocate(function)


def test_pinned_finds_two_live_values_in_one_register():
    function = function_of(f"MOV R4, 0x1\nMOV R5, 0x2\n{STORE} STS [R4], R5\nEXIT")
    function.instructions()[1].result.type = register("R", 4)
    with pytest.raises(Rejected, match="live together, both in R4"):
        allocate(function, pinned=True)


def test_spare_registers_are_free_and_are_then_taken():
    function = function_of(SPLIT.replace("UR20", "UR4").replace("UR30", "UR5"))
    ops, spare = function.instructions(), Spare(function)
    joined = ops[5].result
    assert {ops[8].result, ops[10].operands[0]} < set(spare.tied(joined))
    assert names(spare.take([joined], "UR")) == ["UR6"]
    assert names(spare.take([ops[4].result, ops[7].result], "UR")) == ["UR8", "UR9"]
    assert names(spare.take([ops[0].result], "UR")) == ["UR4"]


def random_kernel(random):
    """Tuples, guards and branches in both directions, on a few registers that are all set."""
    lines = [f"MOV R{number}, {number:#x}" for number in range(8, 24)]
    for at in range(40):
        a, b, c = (random.randrange(8, 24) for _ in range(3))
        p, guard = random.randrange(3), random.choice(["", "", "@P1", "@!P2"])
        text = random.choice([
            f"{ALL} {guard} IADD3 R{a}, R{b}, R{c}, RZ",
            f"{ALL} {guard} MOV R{a}, R{b}",
            f"{ALL} {guard} IMAD.WIDE R{a & ~1}, R{b}, R{c}, R{c & ~1}",
            f"{ALL} ISETP.LT.AND P{p}, PT, R{a}, R{b}, PT",
            f"[B012345:R0:W1:Y:S15] {guard} LDS.128 R{a & ~3}, [R{b}]",
            f"{STORE} STS.64 [R{a}], R{b & ~1}",
            f"{ALL} @P{p} BRA line{random.randrange(40)}",
        ])  # fmt: skip
        lines.append(f"line{at}: {text}")
    return "\n".join([*lines, f"{ALL} EXIT"])


@pytest.mark.parametrize("seed", range(30))
def test_random_kernels_pass_the_check(seed, monkeypatch):
    if seed % 3 == 0:  # Only the last resort is left.
        monkeypatch.setattr(colouring._Registers, "select", lambda *_: None)
    assert recoloured(random_kernel(Random(seed)))[1].allocation.moved

import pytest
from life_ranges import differences
from lifted import SCALE, assembled, lifted
from sass_witnesses import compiled

from treadle.sass.analysis import cfg, defuse, liveness
from treadle.sass.analysis.uniform import Uniformity
from treadle.sass.lifting import lift_code

LOOP = """
S2R R0, {}
MOV R1, 0x0
BSSY B0, joined
top: IADD3 R1, R1, 0x1, RZ
ISETP.LT.AND P0, PT, R1, R0, PT
@P0 BRA top
{}
joined: MOV R2, R1
MOV R3, 0x5
@P0 MOV R3, 0x6
EXIT
"""


def test_cfg_classifies_terminators():
    lines = [line.partition("succ: ")[2] for line in cfg.report(lifted(SCALE))]
    assert (
        lines[0]
        == "bb3 (taken), bb1 (fall-through)  [conditional; BSSY B0 at 0x0070 joins BSYNC at 0x00d0]"
    )
    assert [lines[1], *lines[4:]] == [
        "bb2  [CALL bb5]",
        "(exit)  [EXIT]",
        "(exit)  [RET]",
        "bb6  [unconditional]",
    ]


def test_definitions_reach_through_calls_and_joins():
    [line] = [line for line in defuse.report(lifted(SCALE)) if "into bb3" in line]
    assert "%R4_40 (bb0), %R4_b0 (bb1)" in line


@pytest.mark.parametrize(
    ("source", "live"),
    [
        ("@P0 MOV R1, 0x1\nFADD R2, R1, R1", "R1, P0"),
        ("@P0 MOV R1, 0x1\n@!P0 MOV R1, 0x2\nFADD R2, R1, R1", "P0"),
        ("@P0 MOV R1, 0x1\n@P0 FADD R2, R1, R1", "P0"),
        ("@P0 MOV R1, 0x1\nISETP.LT.AND P0, PT, R3, 0x1, PT\n@!P0 MOV R1, 0x2\nMOV R2, R1", "R1, R3, P0"),
        (SCALE, ""),
    ],
)  # fmt: skip
def test_liveness_follows_guards(source, live):
    assert next(liveness.report(lifted(source + "\nEXIT"))).startswith(f"bb0: live-in {{{live}}}")


def test_an_unknown_word_needs_everything_and_leaves_nothing_uniform():
    function = lift_code(b"\xff" * 16 + assembled("MOV R0, 0x1\nEXIT"), "sm_90")
    assert "R254, UR0" in next(liveness.report(function))
    assert not Uniformity(function).is_uniform(function.instructions()[1].result)


@pytest.mark.parametrize(
    ("bound", "last", "uniform"),
    [
        ("SR_CTAID.X", "BSYNC B0", {0x00, 0x10, 0x30, 0x40, 0x70, 0x80, 0x90}),
        ("SR_TID.X", "BSYNC B0", {0x10, 0x80}),
        ("SR_TID.X", "NOP", {0x10}),
    ],
)
def test_a_loop_that_threads_leave_apart_makes_its_counter_vary(bound, last, uniform):
    function = lifted(LOOP.format(bound, last))
    found = Uniformity(function)
    ops = [op for op in function.instructions() if op.results]
    assert {op["at"] for op in ops if found.is_uniform(op.result)} == uniform


@pytest.mark.parametrize(
    ("inside", "wait", "meets"),
    [
        ("NOP", "BSYNC B0", True),
        ("BMOV.32.CLEAR RZ, B1", "BSYNC B0", True),
        ("BMOV.32.CLEAR RZ, B0", "BSYNC B0", False),
        ("BMOV.32 B0, R0", "BSYNC B0", False),
        ("BSSY B0, top", "BSYNC B0", False),
        ("BSYNC B0", "BSYNC B0", False),
        ("@P0 BREAK B0", "BSYNC B0", False),
        ("NOP", "BSYNC P0, B0", False),
        ("NOP", "@P0 BSYNC B0", False),
        ("CALL.REL.NOINC rearms", "BSYNC B0", False),
    ],
)
def test_threads_meet_only_at_a_barrier_that_nothing_has_spoilt(inside, wait, meets):
    source = LOOP.format("SR_TID.X", wait).replace("top:", f"{inside}\ntop:")
    function = lifted(f"{source}rearms: BSSY B0, out\nBSYNC B0\nout: RET.REL.NODEC R8 0x0")
    [five] = [op for op in function.instructions() if op["at"] == 0x90]
    assert Uniformity(function).is_uniform(five.result) == meets


def test_a_move_to_some_lanes_of_each_quad_varies():
    function = lifted("MOV R0, 0x1\nMOV R0, 0x2, 0x3\nEXIT")
    found = Uniformity(function)
    assert [found.is_uniform(op.result) for op in function.instructions()[:2]] == [True, False]


@pytest.mark.conformance
@pytest.mark.parametrize("chip", ["sm_80", "sm_90", "sm_120"])
def test_operands_agree_with_nvdisasms_life_ranges(chip):
    counts = differences(compiled("control", chip))
    assert counts["instructions"] > 100 and not any("unexplained" in kind for kind in counts)
    differing = {kind.split()[-1] for kind in counts if kind.startswith("operands")}
    assert differing <= {"CALL", "P2R", "R2P", "inst"}

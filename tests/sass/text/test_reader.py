import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from lifted import SCALE, assembled, lifted, lowered, printed
from witnesses import require

from treadle import Error
from treadle.sass.isa import Control, words
from treadle.sass.lifting import lift_code
from treadle.sass.text.printer import print_module


def edited(old, new):
    text = printed(SCALE)
    assert old in text
    return text.replace(old, new)


def test_text_gives_the_same_code_and_format_1_still_opens():
    assert lowered(printed(SCALE)) == assembled(SCALE)
    assert lowered(Path(__file__).with_name("format_1.mlir").read_text()) == assembled(SCALE)


@pytest.mark.parametrize(
    ("old", "new", "before", "after"),
    [
        ('"R5, 0x40000000"', '"R5, 0x3f800000"', "0x40000000", "0x3f800000"),
        ('FADD_0x221"', 'FADD_0x221.FTZ"', "FADD", "FADD.FTZ"),
        ("FADD_0x221", "FMUL_0x221", "FADD", "FMUL"),
        ('FADD_0x221"(%R4_40, %R5_50)', 'FADD_0x221"(%R4_40, %R0_0)', "FADD R4, R4, R5", "FADD R4, R4, R0"),
        ('0x90, operands = "R4, R4, R5"', '0x90, operands = "R4, R4, -R0"', "FADD R4, R4, R5", "FADD R4, R4, -R0"),
        ('0x90, operands = "R4, R4, R5"', '0x90, operands = "R4, R4, 1.5"', "FADD R4, R4, R5", "FADD R4, R4, 1.5"),
        ("at = 0x90,", 'at = 0x90, guard = "P0",', "FADD", "@P0 FADD"),
        ("%R5_50) {at = 0x90", '%R5_50) <{guard = "P0"}> {at = 0x90', "FADD", "@P0 FADD"),
        ('0xe0, guard = "!P0",', "0xe0,", "@!P0 FMUL", "FMUL"),
        ('"R5, 0x40000000"', '"R7, 0x40000000"', "R5", "R7"),
        ("%R5_50", "%R7_50", "R5", "R7"),
    ],
)  # fmt: skip
def test_an_edit_of_one_field_is_what_is_encoded(old, new, before, after):
    assert lowered(edited(old, new)) == assembled(SCALE.replace(before, after))


def test_an_edited_control_code_is_encoded():
    text = re.sub(r"sched<[^>]*>", "sched<stall=3, wbar=1, wait=[0, 5]>", printed(SCALE), count=1)
    assert Control.of(next(iter(words(lowered(text))))) == Control(3, 0, 1, 7, 0b100001)


def test_addresses_follow_added_and_removed_ops():
    new = '    %R20 = "sass.MOV"() {operands = "R20, 0x1"}\n'
    text = re.sub(r"(?m)^(?=.*(FADD|BSSY))", new, printed(SCALE)).replace("%R20", "%a", 1)
    wanted = SCALE.replace("FADD", "MOV R20, 0x1\nFADD").replace("BSSY", "MOV R20, 0x1\nBSSY")
    assert lowered(text) == assembled(wanted.replace("0xc0", "0xe0"))
    assert lowered(re.sub(r".*sass.NOP.*\n", "", printed(SCALE))) == assembled(
        SCALE.replace("NOP", "")
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%R2_30, %R3_30) {at = 0x40", "%R2_10, %R3_10) {at = 0x40", "%R[23]_10"),
        ('"R5, 0x40000000"', '"R0, 0x40000000"', "overwritten"),
        ("%R2_30, %R3_30) {at = 0x40", "%R2_30, %R0_0) {at = 0x40", "in a row"),
        ("FADD_0x221", "FADD_0x421", "another opcode"),
        ("FADD_0x221", "FADD_0x221.WRONG", "WRONG"),
        ("at = 0x90,", 'at = 0x90, gaurd = "P0",', "no attribute 'gaurd'"),
        ("IMAD_0x825.WIDE", "IMAD_0x825.SHL.WIDE", "no .SHL"),
        ('0x90, operands = "R4, R4, R5"', '0x90, operands = "R4, R4, R5|"', "bar on each side"),
        ('0x90, operands = "R4, R4, R5"', '0x90, operands = "R4, R4, 1e999"', "too large"),
        ("[R2.64]", "[R3.64]", "cannot start at R3"),
        ('guard = "P0"', 'guard = "P0", operands = "L_e0"', "gets its target from"),
        ('arch = "sm_90"', 'arch = "sm_90", kernel', "wanted an attribute"),
        ("%R5_50 =", "%R4_40 =", "defined twice"),
        ("-> !sass.reg", "-> !sass.pred", "have the types"),
        ("stall=15", "stall=16", "from 0 to 15"),
        ("sass.format = 1", "sass.format = 2", "format 2"),
        ("B0, L_e0", "B0, L_e1", "no sass.label"),
        ("(%R4_40, %R5_50)", "(%R4_40 %R5_50)", "found '%R5_50', wanted"),
        ("(%R4_40, %R5_50)", "(%R4_40, %R5_51)", "nothing defines"),
    ],
)  # fmt: skip
def test_text_that_contradicts_itself_is_refused_at_its_place(old, new, message):
    text = edited(old, new)
    with pytest.raises(Error, match=rf"^k\.mlir:\d+:\d+: error: .*{message}"):
        lowered(text)


def test_a_branch_cannot_lead_into_the_function_behind_its_terminators_back():
    text = re.sub(r", raw = [^>]*>", "", printed("BRA 0x400\nEXIT"))
    with pytest.raises(Error, match="gets its target"):
        lowered(text.replace(".+0x400", ".+0x10"))


def test_comments_and_line_breaks_change_nothing():
    text = printed(SCALE).replace(" {at", '  // a "note\n\t{at').replace("kernel", "a//b")
    assert lowered(text) == assembled(SCALE)


def test_damaged_text_gives_an_error_or_code():
    generator, text, refused = random.Random(1), printed(SCALE), 0
    for _ in range(400):
        at = generator.randrange(len(text))
        damage = generator.choice(["", *'"%^(){}<>,:=019R\n'])
        try:
            lowered(text[:at] + damage + text[at + generator.choice([0, 1, 1, 9, 200]) :])
        except Error:
            refused += 1
    assert refused > 200


def test_any_bytes_come_back():
    generator = random.Random(2)
    for _ in range(60):
        code = bytearray(assembled(SCALE))
        for _ in range(6):
            code[generator.randrange(len(code))] ^= 1 << generator.randrange(8)
        assert lowered(print_module([lift_code(bytes(code), "sm_90")])) == code


@pytest.mark.conformance
@pytest.mark.parametrize("flags", [[], ["--mlir-print-op-generic", "--mlir-print-debuginfo"]])
def test_mlir_opt_reads_our_text_and_we_read_its(flags):
    require(shutil.which("mlir-opt-22"), "mlir-opt-22")
    loop = "top: IADD3 R0, R0, 0x1, RZ\n@P0 BRA top\nEXIT"
    for source in SCALE, loop:
        command = ["mlir-opt-22", "--allow-unregistered-dialect", *flags]
        text = print_module([lifted(source)])
        again = subprocess.run(command, input=text, text=True, capture_output=True, check=True)
        assert lowered(again.stdout) == assembled(source)


def test_an_exit_that_gains_a_guard_needs_somewhere_to_go():
    with pytest.raises(Error, match="run on"):
        lowered(printed("EXIT\nNOP").replace("{at = 0x0,", '{at = 0x0, guard = "P0",'))

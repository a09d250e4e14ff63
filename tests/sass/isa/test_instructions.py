import random

import pytest

from treadle.sass.isa import (
    CHIPS,
    RZ,
    Address,
    Constant,
    Control,
    EncodingError,
    Float,
    Immediate,
    Instruction,
    Name,
    Register,
    Target,
    format_instruction,
    instruction_set,
    parse_instruction,
    words,
)
from treadle.support.errors import Error

HOPPER = instruction_set("sm_90a")


def word_of(text, chip="sm_90"):
    (word,) = words(instruction_set(chip).assemble(text))
    return word


def touched(text, chip="sm_90"):
    """The accesses as `R4-7` or `P0`, those that are written and those that are read."""
    found = {True: [], False: []}
    for file, number, width, written, *_ in instruction_set(chip).accesses(word_of(text, chip)):
        found[written].append(f"{file}{number}" + f"-{number + width - 1}" * (width > 1))
    return " ".join(found[True]), " ".join(found[False])


def test_a_word_has_the_fields_that_its_bits_spell():
    word = 0x223 | 0x8 << 12 | 1 << 16 | 2 << 24 | 3 << 32 | 4 << 64 | 1 << 75 | 1 << 80
    operands = Register("R", 1), Register("R", 2), Register("R", 3), Register("R", 4, "-")
    expected = Instruction("FFMA", ("FTZ",), operands, Register("P", 0, "!"))
    assert HOPPER.decode(word) == HOPPER.decode(Control(3, 1, wait=5).applied(word)) == expected
    assert HOPPER.encode(expected, Control(2)) == Control(2).applied(word)
    assert HOPPER.text(word) == "@!P0 FFMA.FTZ R1, R2, R3, -R4"


@pytest.mark.parametrize(
    ("text", "operand"),
    [
        ("HADD2 R0, R1, -|R2|.H1_H1", Register("R", 2, "-|", ".H1_H1")),
        ("LDC R0, c[0x3][R2+-0x10]", Constant(3, -16, Register("R", 2))),
        ("FMUL R0, R1, -0.0", Float.of(-0.0)),
        ("FMUL R0, R1, 2", Float.of(2)),
        ("MOV R0, 0x2", Immediate(2)),
        ("S2R R0, SR_TID.X", Name("SR_TID.X")),
        ("BRA 0x40", Target(0x40)),
        ("LDS R0, [R1+UR4+0x8]", Address(Register("R", 1), Register("UR", 4), 8)),
        (
            "LDG.E R0, desc[UR4][R2.64]",
            Address(Register("R", 2, "", ".64"), None, 0, Register("UR", 4)),
        ),
    ],
)
def test_operands_are_structured(text, operand):
    assert HOPPER.decode(word_of(text)).operands[-1] == operand
    assert HOPPER.text(word_of(text)).strip() == text


def test_operands_of_different_kinds_are_unequal():
    assert len({Immediate(0), Target(0), Float.of(0.0), Float.of(-0.0), Name("0"), RZ}) == 6


@pytest.mark.parametrize("chip", CHIPS)
def test_random_words_of_every_form_come_back_from_their_complete_text(chip):
    isa, generator = instruction_set(chip), random.Random(chip)
    for form in generator.sample(isa.table.forms(), 200):
        word = form.value ^ generator.getrandbits(105) & ~form.mask & ~form.choice_mask
        if instruction := isa.decode(word):
            text = format_instruction(instruction, 0x100, complete=True)
            assert isa.encode(parse_instruction(text, 0x100)) == Control().applied(word), text
            named = [(own.file, own.number) for own in instruction.registers()]
            placed = [own for own in isa.accesses(word) if own.position is not None]
            assert all(named[own.position] == own[:2] for own in placed), text


@pytest.mark.parametrize("chip", CHIPS)
def test_passes_can_change_an_instructions_form(chip):
    isa = instruction_set(chip)

    def again(instruction):
        return isa.text(isa.encode(instruction))

    product = parse_instruction("FMUL.FTZ R1, R2, 0.5")
    fused = product._replace(
        mnemonic="FFMA", modifiers=(), operands=(*product.operands, Register("R", 7, "-"))
    )
    assert again(fused) == "FFMA R1, R2, 0.5, -R7"
    assert again(fused.renumbered([8, 9, 255])) == "FFMA R8, R9, 0.5, -RZ"
    assert again(parse_instruction("FFMA R1, R2, UR4, R3")) == "FFMA R1, R2, UR4, R3"
    assert again(parse_instruction("IMAD.U32 R1, RZ, RZ, R3")) == "IMAD.MOV.U32 R1, RZ, RZ, R3"
    assert again(parse_instruction("IMAD.SHL.U32 R1, R2, 0x3, RZ")) == "IMAD.U32 R1, R2, 0x3, RZ"
    assert again(parse_instruction("UMOV UR4, -0x1")) == "UMOV UR4, 0xffffffff"


def test_what_nvdisasm_omits_is_in_the_complete_text():
    ampere = instruction_set("sm_80")
    load = word_of("LDG.E R0, [R2.64+0x4] hidden(UR6)", "sm_80")
    assert ampere.text(load) == "LDG.E R0, [R2.64+0x4]"
    assert touched("LDG.E R0, [R2.64] hidden(UR6)", "sm_80") == ("R0", "R2-3 UR6-7")
    odd = word_of("FMUL R0, R1, +QNAN") | 5 << 32 | 1 << 100
    assert HOPPER.text(odd) == "FMUL R0, R1, +QNAN "
    text = format_instruction(HOPPER.decode(odd), complete=True)
    assert text == f"FMUL R0, R1, +QNAN(0x7ff80000a0000000)  residue({1 << 100:#x})"
    assert word_of(text) == odd


@pytest.mark.parametrize(
    ("chip", "text", "written", "read"),
    [
        ("sm_90", "@!P1 IMAD.WIDE R2, R4, R5, R6", "R2-3", "P1 R4 R5 R6-7"),
        ("sm_90", "IADD3 R0, P2, R1, RZ, RZ", "R0 P2", "R1"),
        ("sm_75", "DFMA R0, R2, R4, R6", "R0-1", "R2-3 R4-5 R6-7"),
        ("sm_86", "HMMA.16816.F32 R0, R4, R8, R12", "R0-3", "R4-7 R8-9 R12-15"),
        ("sm_90", "STS.128 [R1], R4", "", "R1 R4-7"),
        ("sm_90", "LDGSTS.E [R1], desc[UR4][R2.64], P0", "", "R1 UR4-5 R2-3 P0"),
        ("sm_90", "R2P PR, R0, 0x6", "P1 P2", "R0"),
        ("sm_90", "P2R R0, PR, RZ, 0x9", "R0", "P0 P3"),
        ("sm_90", "HGMMA.64x64x16.F32 R24, gdesc[UR4], R24", "R24-55", "UR4-7 R24-55"),
        ("sm_90", "RET.REL.NODEC R4 0x0", "", "R4-5"),
        ("sm_100", "LDTM.x8 R8, tmem[UR4]", "R8-15", "UR4"),
        ("sm_120", "LDCU.64 UR70, c[0x0][0x358]", "UR70-71", ""),
    ],
)
def test_roles_and_widths(chip, text, written, read):
    assert touched(text, chip) == (written, read)


def test_reuse_flags_belong_to_operands():
    word = word_of("FFMA R0, R1.reuse, R2, R3.reuse")
    assert Control.of(word) == Control(11, 1, reuse=0b101)
    assert HOPPER.reuse_bits(word) == {1: 0, 2: 1, 3: 2}
    assert HOPPER.allows(word)
    assert not HOPPER.allows(Control(0, 1).applied(word))
    assert not HOPPER.allows(Control(12, 1).applied(word))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("FROB R0", "FROB is not one of its instructions"),
        ("FMUL.WIDE R0, R1, R2", "takes no .WIDE"),
        ("FMUL R0, R1", "its operands are such as"),
        ("FMUL R0, R1, 0.1", "is not exact"),
        ("MOV R300, R1", "R300 cannot stand there"),
        ("MOV R0, R1٣", "R1٣"),
        pytest.param("MOV R0, R" + "9" * 5000, "R999", id="long number"),
        ("UMOV UR63, UR1", "UR63 cannot stand there"),
        ("MOV R0, 0x100000000", "does not fit 32 bits"),
        ("FADD R0, R1, c[0x0][0x2]", "in steps of 4"),
        ("@P0 UMOV UR4, UR5", "its guard must be a UP"),
        ("MOV R0, R1 residue(0x10000)", "the residue belongs to another instruction"),
        ("MOV R0, [R1", "is not an operand"),
        ("mov R0, R1", "is not an instruction"),
        ("BRA nowhere", "there is no label 'nowhere'"),
        ("MOV R0.reuse, R1", "cannot have that .reuse"),
        ("[B------:R-:W-:-:S13] MOV R0, R1", "cannot have"),
    ],
)
def test_what_has_no_word_is_refused_with_the_reason(text, reason):
    with pytest.raises(EncodingError, match="line 2: ") as error:
        HOPPER.assemble("NOP\n" + text)
    assert reason in str(error.value)


def test_unknown_words_and_chips():
    for word in 0, 0xFFF, word_of("NOP") | 1 << 127:
        assert HOPPER.decode(word) is HOPPER.text(word) is None
    with pytest.raises(Error, match="sm_70 is not supported"):
        instruction_set("sm_70")

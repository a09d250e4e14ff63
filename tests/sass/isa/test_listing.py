import pytest

from treadle.sass.isa import EncodingError, instruction_set

HOPPER = instruction_set("sm_90")
SOURCE = """\ufeff// A loop, as an editor on Windows saves it.\r
top:  [B0-2---:R3:W1:Y:S04] LDS R0, [R1 + 0x10] ;\r
\t[B------:R-:W-:-:S01] @!P0 FFMA R0,R1.reuse,R2,R3\r
      @P1 BRA `(top)  /* back */\r
      .inst 0xfff\r
end:\r
      [B------:R-:W-:Y:S00] BRA end\r
"""


def test_the_listing_has_nvdisasms_columns():
    assert HOPPER.listing(HOPPER.assemble(SOURCE), address=0x100) == (
        "        /*0100*/                   LDS R0, [R1+0x10] ;\n"
        "        /*0110*/              @!P0 FFMA R0, R1.reuse, R2, R3 ;\n"
        "        /*0120*/               @P1 BRA 0x100 ;\n"
        "        /*0130*/                   .inst 0x00000000000000000000000000000fff ;\n"
        "        /*0140*/                   BRA 0x140;\n"
    )


@pytest.mark.parametrize(("chip", "text"), [("sm_75", " NOP;\n"), ("sm_90", " NOP ;\n")])
def test_bit_103_moves_the_semicolon_from_sm_80(chip, text):
    assert (
        instruction_set(chip)
        .listing((0xFC080 << 96 | 0x7918).to_bytes(16, "little"))
        .endswith(text)
    )


def test_a_long_listing_with_control_codes_assembles_to_the_same_bytes():
    code = HOPPER.assemble(SOURCE) * 900
    listing = HOPPER.listing(code, control=True)
    assert listing.startswith("        /*0000*/ [B0-2---:R3:W1:Y:S04]       LDS R0, [R1+0x10] ;\n")
    assert listing.endswith(f" BRA {len(code) - 16:#x};\n")
    assert HOPPER.assemble(listing) == code


def test_part_of_an_instruction_is_refused():
    assert HOPPER.listing(b"") == ""
    with pytest.raises(EncodingError, match="not a whole number of instructions"):
        HOPPER.listing(bytes(24))

import cubins
import pytest
from lifted import SCALE, assembled, lifted, lowered

from treadle import Error
from treadle.sass.containers import CodeFile
from treadle.sass.dialect import rebuild, register
from treadle.sass.lifting import lift, lift_code
from treadle.sass.lowering import lower
from treadle.sass.text.printer import print_module


def test_edits_in_code_reach_the_words():
    function = lifted(SCALE)
    ops = function.instructions()
    ops[5].result.type = register("R", 7)
    ops[9].attrs["instruction"] = ops[9]["instruction"]._replace(modifiers=("FTZ",))
    assert lower(function).code == assembled(SCALE.replace("R5", "R7").replace("FADD", "FADD.FTZ"))


def test_a_new_op_may_overwrite_a_live_register_only_through_rebuild():
    function = lifted(SCALE)
    function.blocks[1].ops.insert(0, function.op("MOV R5, R0"))
    with pytest.raises(Error, match="%R5_50 is not in R5"):
        lower(function.copy())
    rebuild(function)
    result = lower(function)
    assert result.code == assembled(
        SCALE.replace("FADD", "MOV R5, R0\nFADD").replace("0xc0", "0xd0")
    )
    assert (result.moved[0x90], result.place(0x90), result.place(0x110)) == (0xA0, 0x90, 0x120)


def test_an_indirect_branch_keeps_its_base_and_its_targets():
    source = "LDC.64 R4, c[0x0][0x210]\nBRX R4 -0x20\nMOV R0, 0x1\nEXIT"
    kernel = cubins.Function(assembled(source), branches={0x10: (0x20, 0x30)})
    (kernel,) = CodeFile(cubins.cubin({"k": kernel}), "k").select().kernels()
    function = lift(kernel)
    function.blocks[0].ops.insert(0, function.op("NOP"))
    assert lowered(print_module([function])) == assembled("NOP\n" + source.replace("0x20", "0x30"))
    assert lower(function).place(0x30) == 0x40


def test_a_return_address_that_is_worked_out_from_lepc_follows():
    source = "LEPC R14\nMOV R9, {:#x}\nMOV R20, {:#x}\nCALL.ABS.NOINC R2\nEXIT"
    function = lifted(source.format(0x40, 0), "sm_80")
    function.blocks[0].ops.insert(0, function.op("NOP"))
    assert lowered(print_module([function])) == assembled(
        "NOP\n" + source.format(0x50, 0x10), "sm_80"
    )


@pytest.mark.parametrize(("first", "reason"), [("", "unknown word"), ("BRX R4 -0x10", "indirect")])
def test_code_does_not_move_past_what_may_hold_an_address(first, reason):
    function = lift_code((assembled(first) or b"\xff" * 16) + assembled("EXIT"), "sm_90")
    function.blocks[0].ops.insert(0, function.op("NOP"))
    with pytest.raises(Error, match=reason):
        lower(function)

"""Small kernels for the tests of lifting, assembled by our own encoder."""

from treadle.sass.isa import instruction_set
from treadle.sass.lifting import lift_code
from treadle.sass.lowering import lower
from treadle.sass.text.printer import print_module
from treadle.sass.text.reader import read_module
from treadle.support.source import Source

SCALE = """
S2R R0, SR_TID.X
LDC.64 R2, c[0x0][0x210]
ULDC.64 UR4, c[0x0][0x208]
IMAD.WIDE R2, R0, 0x4, R2
LDG.E R4, desc[UR4][R2.64]
MOV R5, 0x40000000
ISETP.GE.AND P0, PT, R0, 0x10, PT
BSSY B0, joined
@P0 BRA skip
FADD R4, R4, R5
MOV R8, back
CALL.REL.NOINC square
back: NOP
skip: BSYNC B0
joined: @!P0 FMUL R4, R4, R5
STG.E desc[UR4][R2.64], R4
EXIT
square: FMUL R4, R4, R4
MOV R9, 0x0
RET.REL.NODEC R8 0x0
end: BRA end
""".replace("R8, back", "R8, 0xc0")


def assembled(text, chip="sm_90"):
    return instruction_set(chip).assemble(text)


def lifted(text, chip="sm_90"):
    return lift_code(assembled(text, chip), chip)


def printed(text):
    return print_module([lifted(text)])


def lowered(mlir):
    (function,) = read_module(Source("k.mlir", mlir)).functions
    return lower(function).code

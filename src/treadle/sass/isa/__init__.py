"""NVIDIA's instruction sets: 128-bit words, `Instruction`s and nvdisasm's text.

    isa = instruction_set("sm_90a")         # an Error names the supported chips
    isa.decode(word)                        # Instruction, or None; memoised without control bits
    Control.of(word)                        # stall, yield, barriers, waits, reuse
    isa.accesses(word)                      # the registers read and written, as Access tuples
    isa.encode(instruction, control)        # the word, or an EncodingError that says why not
    isa.allows(word)                        # whether its stall, yield and reuse codes are legal
    isa.text(word, address)                 # nvdisasm's line without the " ;", or None
    isa.assemble(text)                      # lines and `label:`s to bytes
    isa.listing(code, control=False)        # bytes to "/*0000*/ text ;" lines, fast
    format_instruction(instruction, address, complete=True)     # with what nvdisasm omits
    parse_instruction(line, address)        # back to an Instruction
    words(code)                             # bytes to integers

The opcode of a word is `word & 0xFFF`.
"""

from treadle.sass.isa.chips import CHIPS, InstructionSet, has_table, instruction_set
from treadle.sass.isa.instruction import (
    CONTROL_MASK,
    NO_BARRIER,
    PT,
    RZ,
    TRUE,
    UPT,
    URZ,
    ZERO,
    Access,
    Address,
    Constant,
    Control,
    Float,
    Immediate,
    Instruction,
    Name,
    Operand,
    Register,
    Target,
    registers_of,
)
from treadle.sass.isa.listing import format_control, parse_control, words
from treadle.sass.isa.syntax import EncodingError, format_instruction, parse_instruction

__all__ = [
    "CHIPS",
    "CONTROL_MASK",
    "NO_BARRIER",
    "PT",
    "RZ",
    "TRUE",
    "UPT",
    "URZ",
    "ZERO",
    "Access",
    "Address",
    "Constant",
    "Control",
    "EncodingError",
    "Float",
    "Immediate",
    "Instruction",
    "InstructionSet",
    "Name",
    "Operand",
    "Register",
    "Target",
    "format_control",
    "format_instruction",
    "has_table",
    "instruction_set",
    "parse_control",
    "parse_instruction",
    "registers_of",
    "words",
]

"""The `sass` dialect: one kernel's machine code in SSA form, on the IR core.

    function = lift(kernel)                 # sass.lifting; also lift_code(bytes, arch)
    for op in function.instructions():      # every op but the blocks' terminators
        op["instruction"], op["control"]    # an isa.Instruction (None if unknown), an isa.Control
        op.get("at")                        # its offset in the lifted code; a new op has none
        op.operands, op.results             # a Value per 32-bit register; `value.type` is which
        shape_of(op)                        # its reads, writes, accesses and kind of control flow
    lowered = lower(function)               # sass.lowering: code, and where each offset went

An op's operands are `shape.reads`, then `shape.kept` (what a guarded write leaves in the lanes
that skip it), then the registers of the mask `op["reads"]`. Its results are `shape.writes`, then
those of `op["writes"]`. Only calls, returns and unknown words have these two masks. A call
stands for its whole callee, whose entry block has no predecessors and takes its inputs as
arguments. `op["target"]` is the block whose address an op holds (BSSY, CALL, LEPC, a return
address in a MOV); a branch's target is its block's terminator's. `op["relocation"]` names the
symbol that the loader puts into the word.

No op stores its encoding, so none can go stale. To edit, change what you mean and nothing else:

    op.attrs["instruction"] = op["instruction"]._replace(modifiers=("FTZ",))
    op.attrs["control"] = op["control"]._replace(stall=6)
    op.operands[0] = other                  # the instruction now names `other`'s register
    op.result.type = register("R", 9)       # so do this op and every use
    block.ops.insert(3, function.op("MOV R4, 0x1"));  del block.ops[5]

Then `settle(function)` makes instructions and values agree, and refuses a use whose register no
longer holds its value. `lower` and `print_module` call it. `rebuild(function)` refuses nothing:
whatever reaches a register is what is read. Both keep ops and blocks, but may replace all values.
"""

from treadle.sass.dialect.editing import rebuild, settle
from treadle.sass.dialect.flow import Graph
from treadle.sass.dialect.function import (
    Function,
    edges,
    last_instruction,
    shape_of,
    terminator,
    word_of,
)
from treadle.sass.dialect.registers import (
    FILE_MASKS,
    REGISTERS,
    Location,
    mask_of,
    register,
    registers_in,
)
from treadle.sass.dialect.shapes import Shape

__all__ = [
    "FILE_MASKS",
    "REGISTERS",
    "Function",
    "Graph",
    "Location",
    "Shape",
    "edges",
    "last_instruction",
    "mask_of",
    "rebuild",
    "register",
    "registers_in",
    "settle",
    "shape_of",
    "terminator",
    "word_of",
]

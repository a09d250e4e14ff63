"""The ops of thread form that wave form lacks.

Thread form is one `func.def` that says what one GPU thread does. It is wave form in which a buffer
has a memory space, accesses have an `align` and no mask, atomics and fences have a `scope`, and a
fence may be limited to a `memory_space`.
"""

from treadle.ir.table import OpKind

# Levels: the widest set of threads in which a value is known to be the same.
GROUP, WAVE, ITEM = 0, 1, 2

ADVANCE = OpKind("gpu.advance", ["buffer", "offset"], doc="The buffer that starts further on.")
COPY = OpKind("gpu.copy", ["value"], effect="read", doc="The same value, with a level of its own.")
INTRINSIC = OpKind(
    "gpu.intrinsic",
    ["arguments..."],
    effect="read",
    doc="Calls the LLVM intrinsic `name`. It may depend on which lanes are active, so it is never "
    "shared. `halves` lists the arguments, and -1 the result, that LLVM wants as `half`; `space` "
    "is the memory space of a result that is a buffer.",
)
ACTION = OpKind("gpu.action", ["arguments..."], effect="write", doc="The same, for its effect.")

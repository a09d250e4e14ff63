"""The internal ops of wave form, for what Loom lacks. Users' files cannot hold them.

Wave form is what the LLVM emitter takes: `func.def`s with scalar control flow (`scf.if`, `scf.for`
with a positive step, `scf.while`, `scf.select`, `func.call`), lanewise ops, constants,
`buffer.alloca` of a constant size, `buffer.fence`, and these ops. Its types are scalars, vectors
of rank 1, and `buffer`, which there is a bare pointer. Nothing in it is checked: whoever builds it
guards accesses and divisions with `wave.fail`. Offsets count bytes and need no alignment, and an
`i1` in memory is a byte. A function's body may also be blocks without arguments, each after those
whose values it uses, that `cfg.br` and `cfg.cond_br` join.
"""

from treadle.ir.table import OpKind

ROWS = [
    OpKind("wave.constant", doc="A vector whose elements are the tuple `values`."),
    OpKind("wave.data", doc="A read-only buffer that holds the bytes `contents`."),
    OpKind(
        "wave.permute",
        ["inputs..."],
        doc="Element i is element `indices[i]` of the inputs laid end to end. Inputs and result "
        "are scalars or vectors, of any lengths, with one element type.",
    ),
    OpKind(
        "wave.pick",
        ["source", "position"],
        doc="The element of a vector at a run-time `i64` position, which must be in range.",
    ),
    OpKind(
        "wave.byte_dot",
        ["total", "unsigned", "signed"],
        lanewise="wave.byte_dot",
        doc="Adds to each `i32` the dot product of four unsigned bytes, which are below 128 if "
        "`small`, with four signed bytes.",
    ),
    OpKind(
        "wave.bfloat_dot",
        ["total", "lhs", "rhs"],
        lanewise="wave.bfloat_dot",
        doc="Adds to each `f32` the two products of the `bf16` in an `i32` of each side, rounding "
        "after each. If `flushes`, subnormals may count as zero.",
    ),
    OpKind("wave.bits", ["mask"], doc="An `i64` whose bit i is element i of an `i1` vector."),
    OpKind("wave.address", ["buffer"], doc="A buffer's address as an `i64`."),
    OpKind("wave.pointer", ["address"], doc="The buffer that starts at an `i64` address."),
    OpKind(
        "wave.load",
        ["buffer", "offset"],
        effect="read",
        doc="Adjacent elements. With a `mask`, a false element touches no memory and reads zero. "
        "A scalar that is read `again` comes from memory even if a register has it.",
    ),
    OpKind(
        "wave.store",
        ["value", "buffer", "offset"],
        effect="write",
        doc="Adjacent elements. With a `mask`, a false element touches no memory. One that is "
        "`streaming` bypasses the caches, and must be aligned to 16 bytes.",
    ),
    OpKind(
        "wave.gather",
        ["buffer", "offsets"],
        effect="read",
        doc="One element from each of a vector of `i64` offsets. Takes a `mask` like `wave.load`.",
    ),
    OpKind(
        "wave.scatter",
        ["value", "buffer", "offsets"],
        effect="write",
        doc="One element to each offset, first to last. Takes a `mask` like `wave.store`.",
    ),
    OpKind(
        "wave.atomic",
        ["value", "buffer", "offset"],
        effect="write",
        doc="Gives a scalar's old value and applies `kind` to it with `ordering`. The kinds are "
        "Loom's atomic kinds, `load` (which ignores `value`) and `cmpxchg` (which also takes "
        "`expected` and compares bits). The address must be aligned to the scalar.",
    ),
    OpKind(
        "wave.prefetch",
        ["buffer", "offset"],
        effect="write",
        doc="A hint that never faults, with the `intent` and `locality` of `view.prefetch`.",
    ),
    OpKind(
        "wave.scratch",
        ["bytes"],
        effect="read",
        doc="Uninitialized memory, aligned to 64 bytes, that aliases nothing and lasts until the "
        "function returns. A function has at most one, and only an entry or a task may.",
    ),
    OpKind(
        "wave.reserve",
        ["bytes"],
        effect="read",
        doc="The same for a size that is known only here. It lasts until the op runs again.",
    ),
    OpKind(
        "wave.parallel",
        ["count", "captures..."],
        effect="write",
        doc="Calls `callee` with the captured scalars and buffers and then `first` and `last`, for "
        "ranges that cover the tasks 0..count, on any threads, and waits. Tasks cannot use it.",
    ),
    OpKind(
        "wave.fail",
        ["details..."],
        effect="write",
        doc="Stops the task. The status words get `site` + 1, then up to seven `i64` details.",
    ),
]

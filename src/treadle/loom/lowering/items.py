"""The ops of item form that wave form lacks.

Item form still describes one work-item. It has wave form's types, control flow and pure ops, but
its accesses are checked, and its divisions may meet a zero.

An access reaches `offset` bytes into the `length` bytes that begin `start` bytes into `buffer`.
`start` is non-zero only for private memory, which is one allocation for the whole workgroup.
`problem` is the message for an access out of bounds, a template over the byte and the length. An
access without one needs no check, in active lanes or idle ones.
"""

from treadle.ir.table import OpKind

_PLACE = ["buffer", "start", "length", "offset"]

LOAD = OpKind(
    "item.load",
    _PLACE,
    effect="read",
    doc="Adjacent elements. With a `mask`, a false element touches no memory and is unspecified.",
)
STORE = OpKind(
    "item.store", ["value", *_PLACE], effect="write", doc="Adjacent elements, under any `mask`."
)
ATOMIC = OpKind(
    "item.atomic", ["value", *_PLACE], effect="write", doc="The checked form of `wave.atomic`."
)
CHECK = OpKind(
    "item.check",
    ["condition", "details..."],
    effect="write",
    doc="Fails with `code` and `message`, a template over `details`, unless `condition` holds.",
)

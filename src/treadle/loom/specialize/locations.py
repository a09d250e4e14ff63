"""The bytes of a `func.location`, in version 1 of the format of Loom's `format/location.h`.

All numbers are little-endian u32s. A header and one record for each node come first, then each
node's payload, followed by the texts that it points at.
"""

from __future__ import annotations

import struct
from typing import Any

from treadle.ir.core import Op
from treadle.support.errors import SourceError

_KINDS = ("unknown", "file", "fused", "opaque", "tagged")
_FIELD_KINDS = ("operand", "result", "attribute", "region", "successor")
_NO_CHILD = 2**32 - 1
_RECORD_BYTES = 16


def encode_location(op: Op) -> bytes:
    nodes = op["nodes"]
    start = _RECORD_BYTES * (1 + len(nodes))
    records, data = b"", b""
    for node in nodes:
        at = start + len(data)
        try:
            kind = _KINDS.index(node.family.removeprefix("func.location."))
            fields = dict(node.parameters)
            payload, texts = _payload(_KINDS[kind], fields, at)
        except (AttributeError, KeyError, TypeError, ValueError, struct.error):
            message = f"#{node.family} is not a location with all that its kind needs"
            raise SourceError("STRUCTURE/014", message, op.span) from None
        flags = bool(fields.get("synthetic"))
        records += _words(kind | flags << 8, at if kind else 0, len(payload), 0)
        data += payload + texts
    return b"LLOC" + _words(1, start + len(data), len(nodes)) + records + data


def _payload(kind: str, fields: dict[str, Any], at: int) -> tuple[bytes, bytes]:
    """The fixed part of a node that starts at byte `at`, and what follows that."""
    if kind == "unknown":
        return b"", b""
    if kind == "fused":
        return _words(*fields["children"]), b""
    if kind == "tagged":
        data = fields["data"]
        return _words(fields["tag"], fields.get("child", _NO_CHILD), at + 16, len(data)), b"" + data
    name = fields["source"].encode()
    if kind == "opaque":
        data = fields["data"]
        return _words(at + 16, len(name), at + 16 + len(name), len(data)), name + data
    ranges = [dict(field.parameters) for field in fields.get("fields", ())]
    table = b"".join(
        struct.pack("<6I", _FIELD_KINDS.index(each["kind"]), each["index"], *each["range"])
        for each in ranges
    )
    text, table_at = fields.get("text", b""), at + 40 + len(name)
    text_at = table_at + len(table) if "text" in fields else 0
    numbers = at + 40, len(name), *fields["range"], table_at, len(ranges), text_at, len(text)
    return struct.pack("<10I", *numbers), name + table + text


def _words(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)

"""Well-formed encodings, in types and in attributes. A schema's own parameters are not checked."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from treadle.ir.core import Op, Value
from treadle.ir.verifier import fault
from treadle.loom.rules.base import ENCODING, wrong_type
from treadle.loom.text.syntax import FAMILIES
from treadle.loom.types import Encoding, Shaped
from treadle.support.wording import counted

_PARAMETERS = {
    "encoding.layout.dense": (),
    "encoding.layout.strided": ("strides",),
    "encoding.storage": ("layout", "schema"),
    **{family: () for family in FAMILIES if family.startswith("ggml.")},
}


def check_encoding(
    op: Op, encoding: Encoding, holder: Value | None = None, supplied: Collection[str] = ()
) -> None:
    """`holder` is a value that is to hold it, and `supplied` names its run-time parameters."""
    family, parameters = encoding.family, dict(encoding.parameters)
    name = f"#{family}"
    if family not in FAMILIES:
        raise fault(op, "PARSE/008", f"found {name}, wanted an encoding of data", name)
    role = f"encoding<{FAMILIES[family]}>"
    if holder is not None and str(holder.type) != role:
        raise wrong_type(op, holder, f"{role} for {name}", "ENCODING/012")
    known = _PARAMETERS.get(family)
    for key in (*parameters, *supplied) if known is not None else ():
        if key not in (known or ()) or (key == "strides" and key in supplied):
            raise fault(op, "ENCODING/008", f"{name} has no parameter '{key}' here", key, name)
    for key in known or ():
        if key not in parameters and key not in supplied:
            raise fault(op, "ENCODING/007", f"{name} needs the parameter '{key}'", name)
    for key, value in parameters.items() if known else ():
        if key == "strides":
            if not isinstance(value, tuple) or any(type(n) is not int or n < 0 for n in value):
                message = "wanted the strides to be a list of integers of at least 0"
                raise fault(op, "STRUCTURE/014", message, key, name)
        elif isinstance(value, Encoding) and FAMILIES.get(value.family) == key:
            check_encoding(op, value)
        else:
            raise fault(op, "ENCODING/011", f"wanted '{key}' of {name} to be a {key}", key, name)


def check_layout(op: Op, type: Shaped) -> None:
    layout = type.layout
    strides: Any = None
    if isinstance(layout, Value):
        if not ENCODING.test(layout.type):
            message = f"the layout {layout} has type {layout.type}, wanted an encoding"
            raise fault(op, "ENCODING/004", message, str(layout))
        if layout.op is not None:
            strides = layout.op.get("strides")
            layout = layout.op.get("spec")
    elif layout is not None:
        check_encoding(op, layout)
    if isinstance(layout, Encoding):
        strides = dict(layout.parameters).get("strides")
    if isinstance(strides, tuple) and len(strides) != len(type.shape):
        found = counted(len(strides), "stride")
        message = f"the layout has {found}, wanted {len(type.shape)}: one for each axis"
        raise fault(op, "SHAPE/001", message, str(type.layout))

"""Loom's verifier: the generic checks, each op's rule from `rules`, and well-formed types.

Devices trust what passes. Sizes that are SSA values are compared by identity, and a rule that
needs their numbers passes them by, until specialization finds those and calls `verify_resolved`.
"""

from __future__ import annotations

from importlib import import_module
from math import prod
from typing import Any

from treadle.ir.core import Module, Op, Value
from treadle.ir.verifier import Verifier, fault
from treadle.loom.dialects import OPS
from treadle.loom.types import Scalar, Shaped

VECTOR_LIMIT = 65536


def verify(module: Module) -> None:
    """Raise a `SourceError` for the first fault in the module."""
    _LoomVerifier(module).run()


def verify_resolved(op: Op) -> None:
    """Check an op again, now that the extents of its vectors are numbers."""
    verifier = _LoomVerifier(Module([]))
    for result in op.results:
        verifier.check_type(result.type, op)
    if op.name.startswith("vector."):
        verifier.check(op)


class _LoomVerifier(Verifier):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._sound: set[int] = set()  # Types by identity; the parser shares equal ones.

    def check(self, op: Op) -> None:
        kind = op.kind
        if kind.verify is None and kind.format is not None:
            dialect = OPS.dialects[kind.name.partition(".")[0]]
            import_module(dialect.replace(".dialects.", ".rules."))
        if kind.verify is not None:
            kind.verify(op, self)
        if "result_types" in op.attrs:
            for type in op.attrs["result_types"]:
                self.check_type(type, op)

    def check_type(self, type: Any, op: Op) -> None:
        if not isinstance(type, Shaped) or id(type) in self._sound:
            return
        for size in type.shape:
            if isinstance(size, Value):
                family = size.type.family if isinstance(size.type, Scalar) else None
                if family != "address" and (family, type.form) != ("int", "tensor"):
                    message = f"the dimension {size} has type {size.type}, wanted index"
                    raise fault(op, "TYPE/003", message, str(size))
        length = prod(size for size in type.shape if isinstance(size, int) and size)
        if type.form == "vector" and length > VECTOR_LIMIT:
            message = f"{type} has more elements than the limit of {VECTOR_LIMIT}"
            raise fault(op, "LIMIT/003", message, str(type))
        if type.layout is not None:
            from treadle.loom.rules.encodings import check_layout

            check_layout(op, type)
        self._sound.add(id(type))

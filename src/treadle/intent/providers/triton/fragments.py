"""The ops that make, rearrange and combine fragments, in Triton."""

from __future__ import annotations

from treadle.intent.providers.printing import Code, call, listed
from treadle.intent.providers.printing.fragments import is_zeros
from treadle.intent.providers.triton.arithmetic import Arithmetic, dtype_of
from treadle.ir.core import Op
from treadle.loom.types import F32, F64, I32, I64, element_of

# For 32 and 64 bits. Triton widens the others.
_REDUCTIONS = {"addf": "tl.sum", "addi": "tl.sum", "maxsi": "tl.max", "minsi": "tl.min"}
_COMBINERS = {"maximumf": "_maximum", "minimumf": "_minimum"}


class Fragments(Arithmetic):
    def gpu_instance(self, op: Op) -> Code:
        return call("tl.program_id", 0)

    def gpu_instances(self, op: Op) -> Code:
        return call("tl.num_programs", 0)

    def gpu_iota(self, op: Op) -> Code:
        return call("tl.arange", 0, *self.extents(op.result.type.shape))

    def gpu_transpose(self, op: Op) -> Code:
        if tuple(op["axes"]) == (1, 0):
            return call("tl.trans", self.code(op["source"]))
        return call("tl.permute", self.code(op["source"]), listed(op["axes"]))

    def gpu_reduce(self, op: Op) -> Code:
        if self._function(op) in _REDUCTIONS:
            return call(_REDUCTIONS[op["function"]], self.code(op.operands[0]), op["axis"])
        return self._combined("tl.reduce", op)

    def gpu_scan(self, op: Op) -> Code:
        if self._function(op) in ("addf", "addi"):
            return call("tl.cumsum", self.code(op.operands[0]), op["axis"])
        return self._combined("tl.associative_scan", op)

    def gpu_dot(self, op: Op) -> Code:
        element, total = element_of(op["lhs"].type), element_of(op.result.type)
        return call(
            "tl.dot",
            *self.factors(op),
            *[] if is_zeros(op["addend"]) else [self.code(op["addend"])],
            input_precision='"ieee"' if element in (F32, F64) else None,
            out_dtype=None if total is F32 else dtype_of(total),
        )

    def gpu_histogram(self, op: Op) -> Code:
        mask = op.get("mask") and self.code(op["mask"])
        bins = self.extents(op.result.type.shape)
        return call("tl.histogram", self.code(op["values"]), *bins, mask=mask)

    def gpu_barrier(self, op: Op) -> Code:
        return call("tl.debug_barrier")

    def _function(self, op: Op) -> str:
        is_wide = element_of(op.operands[0].type) in (F32, F64, I32, I64)
        return op.get("function") or "" if is_wide else ""

    def _combined(self, function: str, op: Op) -> Code:
        inputs = list(map(self.code, op.operands))
        combine = _COMBINERS.get(self._function(op)) or self.combiner_of(op)
        return call(function, listed(inputs) if inputs[1:] else inputs[0], op["axis"], combine)

"""The ops that make, rearrange and combine fragments, in Triton."""

from __future__ import annotations

from collections.abc import Iterable

from treadle.intent.gpu import ops as gpu
from treadle.intent.providers.printing import Code, call, listed
from treadle.intent.providers.triton.arithmetic import EIGHT_BIT, Arithmetic, dtype_of, widened
from treadle.ir.core import Op, Value
from treadle.loom.types import F16, F32, F64, I32, I64, Shaped, element_of

# For 32 and 64 bits. Triton widens the others.
_REDUCTIONS = {"addf": "tl.sum", "addi": "tl.sum", "maxsi": "tl.max", "minsi": "tl.min"}
_COMBINERS = {"maximumf": "_maximum", "minimumf": "_minimum"}
_NAMES = {"ori": "either", "andi": "both"}


def _is_zeros(value: Value) -> bool:
    source = value.op["source"].op if value.op and value.op.kind is gpu.BROADCAST else None
    return source is not None and repr(source.attrs.get("value")) in ("0", "0.0", "False")


class Fragments(Arithmetic):
    def extents(self, shape: Iterable[Value | int]) -> list[Code]:
        return [Code(str(n)) if isinstance(n, int) else self.codes[n] for n in shape]

    def shape(self, value: Value) -> Code:
        return listed(self.extents(value.type.shape if isinstance(value.type, Shaped) else ()))

    def gpu_parameter(self, op: Op) -> None:
        """The kernel's header declares it."""

    def gpu_instance(self, op: Op) -> Code:
        return call("tl.program_id", 0)

    def gpu_instances(self, op: Op) -> Code:
        return call("tl.num_programs", 0)

    def gpu_iota(self, op: Op) -> Code:
        return call("tl.arange", 0, *self.extents(op.result.type.shape))

    def gpu_expand(self, op: Op) -> None:
        rank = len(op.result.type.shape)
        subscript = ", ".join(":" if axis in op["axes"] else "None" for axis in range(rank))
        self.alias(op, lambda source: source.then(f"[{subscript}]"))

    def gpu_broadcast(self, op: Op) -> Code | None:
        source, shape = op["source"], self.shape(op.result)
        if isinstance(source.type, Shaped):
            return call("tl.broadcast_to", self.code(source), shape)
        number = self.number(source)
        code = call("tl.full", shape, self.plain(source), dtype_of(source.type))
        if number is None:
            return code
        zeros = call("tl.zeros", shape, dtype_of(source.type))
        self.codes[op.result] = zeros if _is_zeros(op.result) else code
        return None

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
        held = F16 if element in EIGHT_BIT else element  # Hopper's 8-bit products lose bits.
        operands = [widened(self.code(value), element, held) for value in op.operands[:2]]
        return call(
            "tl.dot",
            *operands,
            *[] if _is_zeros(op["addend"]) else [self.code(op["addend"])],
            input_precision='"ieee"' if held in (F32, F64) else None,
            out_dtype=None if total is F32 else dtype_of(total),
        )

    def gpu_histogram(self, op: Op) -> Code:
        mask = op.get("mask") and self.code(op["mask"])
        bins = self.extents(op.result.type.shape)
        return call("tl.histogram", self.code(op["values"]), *bins, mask=mask)

    def gpu_barrier(self, op: Op) -> Code:
        return call("tl.debug_barrier")

    def hint(self, value: Value) -> str:
        is_product = value.op and value.op.kind is gpu.DOT and not value.name
        return "product" if is_product else super().hint(value)

    def _function(self, op: Op) -> str:
        is_wide = element_of(op.operands[0].type) in (F32, F64, I32, I64)
        return op.get("function") or "" if is_wide else ""

    def _combined(self, function: str, op: Op) -> Code:
        inputs = list(map(self.code, op.operands))
        hint = _NAMES.get(op.get("function"), "combine")
        combine = _COMBINERS.get(self._function(op)) or self.combiner(op.regions[0], hint)
        return call(function, listed(inputs) if inputs[1:] else inputs[0], op["axis"], combine)

"""The ops that make and rearrange fragments, which the providers spell alike."""

from __future__ import annotations

import re
from collections.abc import Iterable

from treadle.intent.gpu import ops as gpu
from treadle.intent.providers.printing.arithmetic import Arithmetic
from treadle.intent.providers.printing.code import Code, listed
from treadle.intent.providers.printing.dialect import EIGHT_BIT
from treadle.ir.core import Block, Op, Value
from treadle.loom.types import F16, Shaped, element_of

_NAMES = {"ori": "either", "andi": "both"}


def is_zeros(value: Value) -> bool:
    source = value.op["source"].op if value.op and value.op.kind is gpu.BROADCAST else None
    return source is not None and repr(source.attrs.get("value")) in ("0", "0.0", "False")


def names_in(code: str) -> set[str]:
    """The variables that some lines mention."""
    return set(re.findall(r"(?<![.\w])\w+\b(?!=)", code))


class Fragments(Arithmetic):
    def constants(self, body: Block) -> dict[str, int]:
        """Names the compile-time parameters, which the caller defines."""
        found = {}
        for op in body.ops:
            if op.kind is gpu.PARAMETER:
                self.codes[op.result] = Code(name := self.fresh(op["name"]), plain=True)
                found[name] = op["value"]
        return found

    def extents(self, shape: Iterable[Value | int]) -> list[Code]:
        return [Code(str(n)) if isinstance(n, int) else self.codes[n] for n in shape]

    def shape(self, value: Value) -> Code:
        return listed(self.extents(value.type.shape if isinstance(value.type, Shaped) else ()))

    def factors(self, dot: Op) -> list[Code]:
        """8-bit floats are widened, since Hopper's products of them lose bits."""
        element = element_of(dot["lhs"].type)
        held = F16 if element in EIGHT_BIT else element
        return [self.xp.widened(self.code(value), element, held) for value in dot.operands[:2]]

    def combiner_of(self, op: Op) -> str:
        return self.combiner(op.regions[0], _NAMES.get(op.get("function"), "combine"))

    def hint(self, value: Value) -> str:
        is_product = value.op and value.op.kind is gpu.DOT and not value.name
        return "product" if is_product else super().hint(value)

    def gpu_parameter(self, op: Op) -> None:
        """See `constants`."""

    def gpu_expand(self, op: Op) -> None:
        rank = len(op.result.type.shape)
        subscript = ", ".join(":" if axis in op["axes"] else "None" for axis in range(rank))
        self.alias(op, lambda source: source.then(f"[{subscript}]"))

    def gpu_broadcast(self, op: Op) -> Code | None:
        source, shape = op["source"], self.shape(op.result)
        if isinstance(source.type, Shaped):
            return self.xp.call("broadcast_to", self.code(source), shape)
        dtype = self.xp.dtype_of(source.type)
        code = self.xp.call("full", shape, self.plain(source), dtype)
        if self.number(source) is None:
            return code
        self.codes[op.result] = self.xp.call("zeros", shape, dtype) if is_zeros(op.result) else code
        return None

"""KIR as text. It shows everything but spans, so kernels with equal texts behave alike."""

from __future__ import annotations

from typing import Any

from treadle.intent.kir import ops
from treadle.ir.core import Op
from treadle.loom.dialects import OPS
from treadle.loom.text.syntax import LoomPrinter


class KirPrinter(LoomPrinter):
    """Loom's own ops keep their text. A `Range` is `start + step * #axis`."""

    def attribute(self, value: Any) -> str:
        if isinstance(value, ops.Range):
            return f"{self.names[value.start]} + {self.names[value.step]} * #{value.axis}"
        if isinstance(value, ops.Parameter):
            text = f"{value.name}: {value.dtype}"
            if value.access:
                text += f"[{', '.join(map(str, value.shape))}] {value.access}"
            strides = "" if value.strides is None else f" strides {self.attribute(value.strides)}"
            return text + strides + " noalias" * value.noalias
        return "_" if value is None else super().attribute(value)

    def op(self, op: Op) -> str:
        if not op.name.startswith("kir."):
            return super().op(op)
        text = f"{', '.join(self.names.choose(op.results))} = " if op.results else ""
        text += op.name
        if op.operands:
            text += f" {self.values(op.operands)}"
        text += self.remainder(op, OPS["scf.yield"])
        self.names.bind(op.results)
        return text


def kir_text(op: Op) -> str:
    return KirPrinter().outermost(op) + "\n"

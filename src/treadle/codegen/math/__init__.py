"""The math library: each function once, on `Lanes` of f32 or f64. See docs/math.md.

A lane's result depends on that lane's operands alone: never on the length, on its neighbours or on
the target. So every multiply-add is written out as fused or not, and no estimate is used.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import NamedTuple

from treadle.codegen.builder import PURE, Lanes, Unit
from treadle.codegen.shuffles import looped, piecewise
from treadle.ir.core import Op
from treadle.loom.types import element_of, length_of
from treadle.support.errors import Unsupported


class Entry(NamedTuple):
    """A function's module, its error in ULP, and whether it is small enough to inline."""

    module: str
    f32: float
    f64: float
    inline: bool = False


LIBRARY = {
    "exp": Entry("exponential", 2.5, 1.5, True),
    "exp2": Entry("exponential", 2.5, 1.5, True),
    "expm1": Entry("exponential", 2, 2, True),
    "sinh": Entry("exponential", 3, 3),
    "cosh": Entry("exponential", 3, 2),
    "tanh": Entry("exponential", 3, 3, True),
    "log": Entry("logarithm", 1.5, 1.5, True),
    "log2": Entry("logarithm", 2, 2, True),
    "log10": Entry("logarithm", 2, 2, True),
    "log1p": Entry("logarithm", 2, 2),
    "asinh": Entry("logarithm", 3, 3),
    "acosh": Entry("logarithm", 3, 3),
    "atanh": Entry("logarithm", 3, 3),
    "pow": Entry("powers", 1, 1),
    "cbrt": Entry("powers", 1, 1),
    "rsqrt": Entry("powers", 1.5, 1.5, True),
    "rem": Entry("powers", 0, 0),
    "sin": Entry("trigonometry", 2, 2, True),
    "cos": Entry("trigonometry", 2, 2, True),
    "tan": Entry("trigonometry", 4, 4),
    "sinturns": Entry("trigonometry", 2, 2, True),
    "costurns": Entry("trigonometry", 2, 2, True),
    "asin": Entry("trigonometry", 2.5, 2.5),
    "acos": Entry("trigonometry", 1.5, 1.5),
    "atan": Entry("trigonometry", 2, 2),
    "atan2": Entry("trigonometry", 2.5, 2.5),
    "erf": Entry("activations", 6.5, 2.5, True),
    "erfc": Entry("activations", 8, 10),
    "logistic": Entry("activations", 4, 3, True),
    "silu": Entry("activations", 4, 3, True),
    "softplus": Entry("activations", 4, 3),
    "gelu_erf": Entry("activations", 256, 10, True),
    "gelu_tanh": Entry("activations", 256, 2048, True),
    "gelu_logistic": Entry("activations", 256, 2048, True),
}


def _bounds() -> dict[str, dict[int, float]]:
    bounds: dict[str, dict[int, float]] = {}
    for name, entry in LIBRARY.items():
        known = bounds.setdefault(name.partition("_")[0] + "f", {32: 0, 64: 0})
        known.update({32: max(known[32], entry.f32), 64: max(known[64], entry.f64)})
    return bounds


# The greatest error by `op.kind.lanewise` and width. For `geluf` it is that of the worst variant.
ULP_BOUNDS = _bounds()

_PIECE_REGISTERS = 4  # Enough independent work to hide latency, and few enough not to spill.
_INLINE_REGISTERS = 48  # A function used on more than this in one module is called instead.


def apply(op: Op, operands: Sequence[Lanes]) -> Lanes:
    """The math function that `op` names, on operands that are already f32 or f64."""
    name = _name(op)
    if name not in LIBRARY:
        raise Unsupported(f"{op.name} cannot be compiled to machine code", op.span)
    entry, first = LIBRARY[name], operands[0]
    function = first.function
    body: Callable[..., Lanes] = getattr(import_module(f"{__name__}.{entry.module}"), name)
    inline = entry.inline and _demand(function.unit)[name] <= _INLINE_REGISTERS
    if name == "gelu_logistic":
        body, name = partial(body, scale=float(op["scale"])), f"{name}.{float(op['scale']).hex()}"
    if function.traits.gpu:
        symbol, attributes = name.replace("+", ""), f"alwaysinline {PURE}"
        return piecewise(lambda *x: function.routine(symbol, body, x, attributes), operands, 1)
    most = _PIECE_REGISTERS * function.traits.vector_bits // first.width
    piece = min(1 << (first.length - 1).bit_length(), most if entry.inline else most // 2)

    def call(*pieces: Lanes) -> Lanes:
        attributes = f"{'alwaysinline' if inline else 'noinline'} {PURE}"
        return function.routine(name.replace("+", ""), body, pieces, attributes)

    return (piecewise if first.length <= 2 * piece else looped)(call, operands, piece)


def _name(op: Op) -> str:
    name = (op.kind.lanewise or "").removesuffix("f")
    return f"gelu_{op['variant']}" if name == "gelu" else name


def _demand(unit: Unit) -> Counter[str]:
    """How many registers' worth of code each function would be if all its uses were inlined."""
    if not unit.demand:
        for op in (inner for definition in unit.module.ops for inner in definition.walk()):
            if op.kind.lanewise:
                bits = length_of(op.result.type) * max(element_of(op.result.type).bits, 32)
                registers = -(-bits // unit.traits.vector_bits)
                unit.demand[_name(op)] += min(registers, 2 * _PIECE_REGISTERS)
    return unit.demand

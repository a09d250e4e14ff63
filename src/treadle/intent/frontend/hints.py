"""How to write, in a kernel, what the users of NumPy, PyTorch and Triton try first."""

from __future__ import annotations

from collections.abc import Iterable

from treadle import language
from treadle.language.dtypes import DTYPES

_SPELLINGS = {
    **{name: f"I.{name}" for name in language.__all__},
    **{name: f"I.reduce.{name}" for name in ("sum", "any", "all")},
    **{f"{a}{m}": f"I.reduce.{m} or I.{m}imum" for a in ("", "a") for m in ("max", "min")},
    **{
        f"{kind}{bits}": f"I.{short}{bits}"
        for kind, short in (("float", "f"), ("bfloat", "bf"), ("int", "i"), ("uint", "u"))
        for bits in (8, 16, 32, 64)
        if f"{short}{bits}" in DTYPES
    },
    **dict.fromkeys(("astype", "to", "float", "int", "bool"), "I.cast"),
    **dict.fromkeys(("T", "trans", "permute"), "I.transpose"),
    **dict.fromkeys(("view", "flatten"), "I.reshape"),
    **dict.fromkeys(("clip", "clamp"), "min(max(x, low), high)"),
    **dict.fromkeys(("ones", "ones_like", "full_like"), "I.full(shape, fill, dtype)"),
    **dict.fromkeys(("unsqueeze", "expand_dims"), "None in an index, as in x[:, None]"),
    **dict.fromkeys(("pow", "power", "square"), "the operator **"),
    **dict.fromkeys(("round", "rint"), "I.floor(x + 0.5), which rounds halves up"),
    **dict.fromkeys(("size", "numel"), "x.shape[axis]"),
    "zeros_like": "I.zeros(x.shape, x.dtype)",
    "where": "I.select",
    "argmax": "I.arg_reduce.max",
    "argmin": "I.arg_reduce.max(-x, axis)",
    "mean": "I.reduce.sum(x, axis) / I.cast(x.shape[axis], x.dtype)",
    "relu": "I.maximum(x, 0)",
    "ceil": "-I.floor(-x)",
    "log2": "I.log(x) * I.LOG2E",
    "isnan": "x != x",
    "isinf": "abs(x) == I.inf",
    "nan": "math.nan",
    "pi": "math.pi",
    "arange": "I.indices(I.domain(start, stop))",
    "einsum": "I.contract",
    "kernel": "treadle.kernel",
    "fn": "treadle.fn",
}
_KEYWORDS = {
    **dict.fromkeys(("keepdims", "keepdim", "keep_dims"), "index the result with None"),
    "dim": "write axis=",
}


def spelling(name: str, otherwise: str = "") -> str:
    """The end of a message about a function, a method or a constant that kernels lack."""
    return f"; write {_SPELLINGS[name]}" if name in _SPELLINGS else otherwise


def keywords(names: Iterable[str]) -> str:
    """The end of a message about a call that has these keywords, which its function lacks."""
    return "".join(f"; for '{name}', {_KEYWORDS[name]}" for name in names if name in _KEYWORDS)

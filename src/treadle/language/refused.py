"""Upstream's scaled, sparse and quantised products and their formats, which Treadle refuses.

A module that names them still imports, so that its other kernels work.
"""

from __future__ import annotations

from typing import Any

REFUSED = {
    "e2m1", "e4m3", "e8m0", "quant", "quantize", "quantized_dot", "scaled_contract",
    "scaled_matmul", "sparse", "sparse_contract", "sparse_contract_2to4", "sparse_matmul",
}  # fmt: skip


class Refused:
    """Stands for `I.name`, and for anything made from it."""

    def __init__(self, name: str) -> None:
        self.message = f"I.{name}: scaled, sparse and quantised products are not supported"

    def __getattr__(self, name: str) -> Refused:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *arguments: Any, **named: Any) -> Refused:
        return self

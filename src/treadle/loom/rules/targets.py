"""The rules of the `encoding`, `target` and `amdgpu` dialects."""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.ir.verifier import Verifier
from treadle.loom.rules.base import ENCODING, POSITION, bad, declare, exactly, require, rule, within
from treadle.loom.rules.encodings import check_encoding

_LAYOUT = exactly("encoding<layout>")
_WIDE = ("contract_feature_bits", "max_workgroup_storage_bytes", "max_flat_grid_size")

declare("encoding.layout.dense", result=_LAYOUT)
declare("encoding.layout.assume.dense", layout=_LAYOUT, result=_LAYOUT)
declare("encoding.layout.assume.strided", within("rank", 0, 15), layout=_LAYOUT, result=_LAYOUT)
declare("encoding.matches encoding.assume.match", enc=exactly("encoding<schema>"))
declare("target.decl")
declare("target.subgroup.size", result=POSITION)


@rule("encoding.layout.strided", strides=POSITION, result=_LAYOUT)
def _strided(op: Op, _: Verifier) -> None:
    if any(isinstance(stride, int) and stride < 0 for stride in op["strides"]):
        raise bad(op, "strides", "strides of at least 0")


@rule("encoding.define", result=ENCODING)
def _define(op: Op, _: Verifier) -> None:
    using = op.get("using", {})
    check_encoding(op, op["spec"], op.result, using)
    if op["spec"].family == "encoding.storage":
        for role, value in using.items():
            require(op, value, exactly(f"encoding<{role}>"))


@rule("encoding.isa encoding.assume.spec", enc=ENCODING)
def _spec(op: Op, _: Verifier) -> None:
    untold = op.name == "encoding.isa" and str(op["enc"].type) == "encoding"
    check_encoding(op, op["spec"], None if untold else op["enc"])
    if op.name == "encoding.assume.spec":
        require(op, op.result, exactly(op["enc"].type))


@rule("amdgpu.target target.generic")
def _target(op: Op, verifier: Verifier) -> None:
    for field, value in op.attrs.items():
        if isinstance(value, int):
            within(field, 0, 2**63 if field in _WIDE else 2**32 - 1)(op, verifier)
    chip = op["kind"]
    if op.name == "amdgpu.target" and "subgroup_size" in op.attrs:
        only_32 = chip.startswith(("gfx125", "gfx12-5"))
        sizes = (64,) if chip.startswith("gfx9") else (32,) if only_32 else (32, 64)
        if op["subgroup_size"] not in sizes:
            wanted = f"{' or '.join(map(str, sizes))} on {chip}"
            raise bad(op, "subgroup_size", wanted, "AMDGPU/026")

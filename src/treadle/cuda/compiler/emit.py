"""What LLVM text for NVPTX has of its own: parameters, large shared memory, and atomics."""

from __future__ import annotations

import re
from collections.abc import Mapping

from treadle.codegen import memory
from treadle.codegen.builder import Lanes, Unit
from treadle.codegen.emit import lowered
from treadle.cuda.chips import UNFLUSHED
from treadle.gpu.access import space_of
from treadle.gpu.emit import Conventions, KernelEmitter
from treadle.gpu.lower import Entry
from treadle.ir.core import Op, Value
from treadle.loom.types import BUFFER, F32, element_of
from treadle.support.errors import Unsupported


def symbol_of(name: str) -> str:
    """An export name as PTX allows it. Any other character is `$` and its bytes in hex."""
    return re.sub(r"^\d|^_$|^W(?=ARP_SZ$)|[^A-Za-z0-9_]", lambda x: f"${x[0].encode().hex()}", name)


def _attributes(entry: Entry) -> str:
    exact = ",".join(map(str, entry.size or ()))
    limit = f'"nvvm.reqntid"="{exact}"' if exact else f'"nvvm.maxntid"="{entry.most_items}"'
    return f'convergent nounwind "no-builtins" {limit}'


_CONVENTIONS = Conventions(
    "ptx_kernel",
    {"generic": 0, "global": 1, "workgroup": 3, "constant": 1, "private": 0},
    {
        "thread": "block",
        "subgroup": "block",
        "workgroup": "block",
        "device": "device",
        "system": "",
    },
    _attributes,
)


class PtxEmitter(KernelEmitter):
    """Every buffer starts on a multiple of `alignment`. `dynamic` places allocations by offset."""

    def __init__(self, unit: Unit, alignment: int, dynamic: Mapping[Op, int]) -> None:
        super().__init__(unit, _CONVENTIONS)
        self.alignment, self.dynamic = alignment, dynamic

    def symbol(self, name: str) -> str:
        return symbol_of(name)

    def parameter(self, op: Op, at: int, value: Value) -> str:
        if value.type == BUFFER:
            return super().parameter(op, at, value).replace(" %", f" align {self.alignment} %")
        if value.type.bits < 64:
            return super().parameter(op, at, value)
        self.values[value] = self.fresh(*lowered(value.type))
        return str(self.values[value])

    def allocation(self, op: Op, size: Lanes) -> Lanes:
        if op not in self.dynamic:
            return super().allocation(op, size)
        align = max(each["base_alignment"] for each in self.dynamic)
        name = f"@$shared{align}"
        self.unit.declare(f"{name} = external addrspace(3) global [0 x i8], align {align}")
        return Lanes(self, name, self.pointer("workgroup"), 1).at(self.dynamic[op])

    def atomic(self, op: Op, value: Lanes, place: Lanes) -> Lanes:
        """LLVM drops the ordering of an update, so fences carry it."""
        if space_of(op["buffer"]) == "private":
            raise Unsupported("an atomic on private memory cannot run on NVIDIA's GPUs", op.span)
        kind, ordering, scope = op["kind"], op["ordering"], self.scope(op)
        type, expected = element_of(op["value"].type), self.optional(op, "expected")

        def relaxed() -> list[Lanes]:
            return [memory.atomic(kind, "relaxed", type, place, value, expected, scope)]

        def fence(needed: bool, strength: str = "acq_rel") -> None:
            self.lines += [f"fence {scope} {strength}"] * needed

        fence(ordering == "seq_cst", "seq_cst")
        fence(ordering in ("release", "acq_rel") and kind != "load")
        if kind == "addf" and type is F32 and place.element != self.pointer("workgroup"):
            tiny = abs(value) < UNFLUSHED
            (old,) = self.choose(tiny, lambda: [_add_exactly(place, value, scope)], relaxed, False)
        else:
            (old,) = relaxed()
        fence(ordering in ("acquire", "acq_rel", "seq_cst"))
        return old


def _add_exactly(place: Lanes, value: Lanes, scope: str) -> Lanes:
    """`atom.add.f32` flushes denormals in global memory. An unchanged sum is not stored."""
    function = place.function
    loop = function.loop([memory.atomic("load", "relaxed", F32, place, value, None, scope)])
    (old,) = loop.values
    new = old + value
    (found,) = function.choose(
        new.bits().eq(old.bits()),
        lambda: [old],
        lambda: [memory.atomic("cmpxchg", "relaxed", F32, place, new, old, scope)],
    )
    loop.repeat_if(found.bits().ne(old.bits()), [found])
    return found

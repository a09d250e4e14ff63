"""Puts a function that was edited by hand, or that comes from elsewhere, into a kernel's slot.

The slot keeps its name, parameters, shared memory, stack and barriers, so the function must fit
them. Nothing says what it should compute, so of the check only the hazards remain.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from treadle.sass.check import Rejected, finish_edited
from treadle.sass.containers import Cubin, Kernel
from treadle.sass.containers.chips import chips_meant
from treadle.sass.dialect import Function, Shape, shape_of
from treadle.sass.dialect.shapes import WORD
from treadle.sass.lowering import Lowered
from treadle.sass.passes.banks import bank_reads
from treadle.sass.passes.placing import rewrite_of, shapes_of
from treadle.sass.patch import Refused, Rewrite, patch_cubin
from treadle.sass.schedule.code import Code
from treadle.sass.schedule.registers import registers_needed


def replace_kernels(cubin: Cubin, functions: Mapping[str, Function]) -> bytes:
    """The cubin with each function in the slot of that name. The functions are left as they are."""
    rewrites = {name: _fit(each.copy(), cubin.kernel(name)) for name, each in functions.items()}
    return patch_cubin(cubin, rewrites)


def _fit(function: Function, slot: Kernel) -> Rewrite:
    try:
        if not chips_meant(function.arch, [slot.chip]):
            raise Rejected(slot.name, f"it is for {slot.chip}, and the module for {function.arch}")
        lowered = finish_edited(function)
        function.registers = function.registers or registers_needed(Code(lowered))
        moves = _kept(lowered, slot)
        for problem in _misfits(function, slot, moves):
            raise Rejected(slot.name, problem)
    except Rejected as error:
        raise Refused(slot.cubin.path, slot.name, error.reason) from None
    return rewrite_of(slot, lowered, moves)


def _kept(lowered: Lowered, slot: Kernel) -> dict[int, int]:
    """Where the slot's instructions are now: nowhere, unless the function was lifted from it."""
    olds = dict(enumerate(map(_mnemonic, shapes_of(slot, lowered.function))))
    moves = {
        op["at"]: now
        for op, now in lowered.addresses.items()
        if "at" in op.attrs and olds.get(op["at"] / WORD) == _mnemonic(shape_of(op))
    }
    is_own = lowered.function.name == slot.name and 2 * len(moves) > len(lowered.moved)
    return moves if is_own else {}


def _mnemonic(shape: Shape) -> str:
    return shape.instruction.mnemonic if shape.instruction else ""


def _misfits(function: Function, slot: Kernel, moves: dict[int, int]) -> Iterator[str]:
    for read in bank_reads(function):
        if read.bank == 0 and read.offset + read.size > slot.parameter_range.stop:
            yield f"the module reads c[0x0][{read.offset:#x}], outside the slot's parameters"

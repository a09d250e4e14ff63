"""The native code that makes the outputs of `run`, as NumPy arrays or as tensors.

Faulting in fresh pages takes longer than most kernels, so the last few large blocks that were
freed are kept for the next outputs. Any thread may free one, with or without the GIL, so they lie
in a ring of words that change atomically: a block's address, over six bits for its size's power.
"""

from __future__ import annotations

from enum import IntEnum
from mmap import PAGESIZE

from treadle.cpu.runtime.layout import WRITEABLE, Axis, Foreign, Rule
from treadle.cpu.runtime.native import Function, Unit, Word
from treadle.cpu.runtime.system import prefer_huge_pages
from treadle.cpu.runtime.views import DL_CPU, DLTensor, View

KEPT = 256 << 20
_LARGE = 64 << 10
_RING = 8
_LARGEST_HEADER = 2048


class _Block(IntEnum):
    """A `DLManagedTensorVersioned`. The shape, the strides and then the elements follow it."""

    VERSION = 0
    POWER = 1  # Of the room for elements, or zero if the block is not one to keep.
    DELETER = 2
    FLAGS = 3
    TENSOR = 4


_HEADER_WORDS = _Block.TENSOR + len(DLTensor)


def define(unit: Unit) -> None:
    unit.record("ring", _RING + 1)
    for body in (new_output, _new_block, _free_block, _free_capsule):
        unit.define(body)


def new_output(code: Function, view: Word, dimensions: Word, as_tensor: Word) -> None:
    """Gives a row-major array for a view, which it completes, or gives 0."""
    rule, foreign = view[View.RULE], code.address("foreign")
    rank, item = rule[Rule.RANK], rule[Rule.ITEM]
    shape, elements = code.stack(rank * 2), code.variable(1)
    with code.each(0, rank) as turn:
        axis = rank - turn - 1
        extent = code.variable(rule[Rule.AXES][axis * len(Axis) + Axis.EXTENT])
        with code.when(extent < 0):
            extent.set(dimensions[extent ^ -1])
        shape[axis], shape[rank + axis] = extent, elements
        elements.set(elements.scaled(extent, 1))
    code.require(elements < 1 << 50)
    header, size = (rank * 2 + _HEADER_WORDS) * 8, elements * item
    block = code.call("_new_block", header, size)
    code.require(block)
    mask = code.select(size < _LARGE, 63, PAGESIZE - 1)
    data, kept = (block + header + mask) & (mask ^ -1), block + 8 * _HEADER_WORDS
    code.call("memcpy", kept, shape, rank * 16)
    view[View.SHAPE] = kept
    with code.when(code.call("measure", view, data, kept + rank * 8, item, dimensions).equals(0)):
        code.give(code.call("_free_block", block))
    with code.when(as_tensor):
        tensor, result = block + 8 * _Block.TENSOR, code.stack(1)
        block[_Block.VERSION], block[_Block.FLAGS] = 1, 0
        block[_Block.DELETER] = code.address("_free_block")
        tensor[DLTensor.DATA], tensor[DLTensor.BYTE_OFFSET] = data, 0
        tensor[DLTensor.DEVICE] = DL_CPU
        tensor[DLTensor.RANK_AND_TYPE] = rule[Rule.DL_TYPE] << 32 | rank
        tensor[DLTensor.SHAPE], tensor[DLTensor.STRIDES] = kept, kept + rank * 8
        code.require((foreign[Foreign.NEW_TENSOR].invoke(block, result) << 32).equals(0))
        code.give(result[0])
    owner = code.call("PyCapsule_New", block, 0, code.address("_free_capsule"))
    with code.when(owner.equals(0)):
        code.give(code.call("_free_block", block))
    code.call("Py_IncRef", rule[Rule.DTYPE])
    array = foreign[Foreign.NEW_ARRAY].invoke(
        foreign[Foreign.NDARRAY], rule[Rule.DTYPE], rank, kept, 0, data, WRITEABLE, 0
    )
    with code.when(array.equals(0)):
        code.call("Py_DecRef", owner)
        code.give(0)
    foreign[Foreign.SET_BASE].invoke(array, owner)
    code.give(array)


def _room(code: Function, power: Word) -> Word:
    return code.word(f"shl i64 1, {power}")


def _new_block(code: Function, header: Word, size: Word) -> None:
    ring, is_large = code.address("ring"), size >= _LARGE
    power = code.select(is_large & (size <= KEPT), (size - 1).bit_length(), 0)
    with code.when(power), code.each(0, _RING) as age:
        slot = ring + ((ring.acquire(_RING) - age - 1) & (_RING - 1)) * 8
        entry = slot.acquire(0)
        with code.when((entry & 63).equals(power)), code.when(slot.swap_if(0, entry, 0)):
            code.give(entry >> 6)
    room = code.select(power, _room(code, power), size)
    block = code.call(
        "malloc", room + code.select(is_large, _LARGEST_HEADER + PAGESIZE, header + 64)
    )
    code.require(block)
    prefer_huge_pages(code, block & -PAGESIZE, room)
    block[_Block.POWER] = power
    code.give(block)


def _free_block(code: Function, block: Word) -> None:
    ring, power = code.address("ring"), block[_Block.POWER]
    with code.when(power.equals(0)):
        code.call("free", block)
        code.give(0)
    newest = ring.update(_RING, "add", 1)
    displaced = (ring + (newest & (_RING - 1)) * 8).update(0, "xchg", block << 6 | power)
    code.call("free", displaced >> 6)
    total = code.variable(0)
    with code.each(0, _RING) as age:
        slot = ring + ((newest - age) & (_RING - 1)) * 8
        entry = slot.acquire(0)
        with code.when(entry):
            total.set(total + _room(code, entry & 63))
            with code.when(total > KEPT):
                code.call("free", slot.update(0, "xchg", 0) >> 6)


def _free_capsule(code: Function, capsule: Word) -> None:
    code.call("_free_block", code.call("PyCapsule_GetPointer", capsule, 0))

"""Loads, stores, gathers, scatters and atomics.

Where the target cannot mask or gather, LLVM would write a branch for every lane. Here such an
access is a short loop, so that its code does not grow with the length.
"""

from __future__ import annotations

from treadle.codegen import x86
from treadle.codegen.builder import BITS, ROLLED, Lanes
from treadle.codegen.floats import NARROW, extremum, narrow, widen
from treadle.codegen.shuffles import from_scalars, looped, splat, take, window
from treadle.loom.types import Scalar

ORDERINGS = {"relaxed": "monotonic"} | {
    name: name for name in ("acquire", "release", "acq_rel", "seq_cst")
}
_READING = {"release": "monotonic", "acq_rel": "acquire"}  # What is left of each without a write.
_UPDATES = {
    "xchgi": "xchg",
    "xchgf": "xchg",
    "addi": "add",
    "subi": "sub",
    "andi": "and",
    "ori": "or",
    "xori": "xor",
    "minsi": "min",
    "maxsi": "max",
    "minui": "umin",
    "maxui": "umax",
}
_FLOAT_UPDATES = {"addf": "fadd", "minnumf": "fmin", "maxnumf": "fmax"}
_INLINE_LANES = 8  # A gather or scatter moves this many lanes without a loop.


def _alignment(pointer: Lanes, element: str, length: int, masked: bool = True) -> int:
    """What an access promises. RISC-V has no instruction for a masked one that promises less.

    A plain vector of integers may hold narrower elements, so it is moved as bytes.
    """
    promises = pointer.function.traits.riscv and length > 1 and (masked or element[0] != "i")
    return BITS[element] // 8 if promises else 1


def load(pointer: Lanes, element: str, length: int, mask: Lanes | None) -> Lanes:
    function = pointer.function
    if element == "i1":
        return load(pointer, "i8", length, mask).ne(0)
    if mask is None:
        return pointer.load(element, length, _alignment(pointer, element, length, False))
    zero = function.constant(element, length, 0)
    if length > 1 and BITS[element] in function.traits.masked_widths:
        address = f"ptr align {_alignment(pointer, element, length)} {pointer.text}"
        value = function.call(element, length, "llvm.masked.load", address, mask, zero)
        return x86.in_registers(value) if function.traits.avx512 else value

    def partly() -> list[Lanes]:
        if length == 1:
            return [zero]
        slot = function.scratch("result", length * zero.width // 8)
        slot.store(zero)
        _copy_lanes(slot, pointer, zero.width, mask)
        return [slot.load(element, length)]

    return function.choose(mask.all(), lambda: [pointer.load(element, length)], partly)[0]


def store(value: Lanes, pointer: Lanes, mask: Lanes | None) -> None:
    function = pointer.function
    if value.element == "i1":
        value = value.resize(8, False)
    if mask is None:
        pointer.store(value, _alignment(pointer, value.element, value.length, False))
        return
    native = value.length > 1 and value.width in function.traits.masked_widths

    def wholly() -> list[Lanes]:
        pointer.store(value)
        return []

    def partly() -> list[Lanes]:
        if native:
            address = f"ptr align {_alignment(pointer, value.element, value.length)} {pointer.text}"
            function.call_void("llvm.masked.store", value, address, mask)
        elif value.length > 1:
            slot = function.scratch("result", value.length * value.width // 8)
            slot.store(value)
            _copy_lanes(pointer, slot, value.width, mask)
        return []

    if native and not function.traits.slow_masked_stores:
        partly()
    else:
        function.choose(mask.all(), wholly, partly)


def _copy_lanes(target: Lanes, source: Lanes, width: int, mask: Lanes) -> None:
    """Copies the elements that `mask` selects, with one trip for each."""
    function = mask.function
    for first in range(0, mask.length, 64):
        bits = pack(window(mask, first, min(64, mask.length - first)))

        def copy(bits: Lanes = bits, first: int = first) -> list[Lanes]:
            loop = function.loop([bits])
            [left] = loop.values
            offset = (left.intrinsic("cttz", "i1 true") + first) * (width // 8)
            target.at(offset).store(source.at(offset).load(f"i{width}"))
            left &= left - 1
            loop.repeat_if(left.ne(0), [left], ROLLED)
            return []

        function.choose(bits.ne(0), copy, list)


def pack(mask: Lanes) -> Lanes:
    """A mask of up to 64 lanes as the low bits of an i64."""
    bits = mask.packed()
    return bits if mask.length == 64 else bits.cast("zext", "i64")


def gather(pointers: Lanes, element: str, mask: Lanes | None) -> Lanes:
    function, length = pointers.function, pointers.length
    if element == "i1":
        return gather(pointers, "i8", mask).ne(0)
    if length > 1 and BITS[element] in function.traits.gathered_widths:
        zero = function.constant(element, length, 0)
        return function.call(
            element, length, "llvm.masked.gather", *_native(pointers, element, mask), zero
        )
    if mask is not None:
        pointers = mask.select(pointers, splat(function.data(bytes(8)), length))
    if length <= _INLINE_LANES:
        return from_scalars([take(pointers, [lane]).load(element) for lane in range(length)])
    return looped(lambda piece: gather(piece, element, None), [pointers], _INLINE_LANES)


def scatter(value: Lanes, pointers: Lanes, mask: Lanes | None) -> None:
    function, length = pointers.function, pointers.length
    if value.element == "i1":
        value = value.resize(8, False)
    if length > 1 and value.width in function.traits.gathered_widths:
        function.call_void("llvm.masked.scatter", value, *_native(pointers, value.element, mask))
        return
    if mask is not None:
        pointers = mask.select(pointers, splat(function.scratch("discard", 8), length))
    if length <= _INLINE_LANES:
        for lane in range(length):
            take(pointers, [lane]).store(take(value, [lane]))
        return
    size = value.width // 8
    values = function.scratch("result", length * size)
    places = function.scratch("argument 0", length * 8)
    values.store(value)
    places.store(pointers)
    step = min(length & -length, 4)

    def move(first: Lanes) -> None:
        for lane in (first + ahead for ahead in range(step)):
            places.at(lane * 8).load("ptr").store(values.at(lane * size).load(value.element))

    function.count(length, step, move)


def _native(pointers: Lanes, element: str, mask: Lanes | None) -> tuple[str, Lanes]:
    everywhere = pointers.function.constant("i1", pointers.length, 1)
    align = _alignment(pointers, element, pointers.length)
    return f"{pointers.type} align {align} {pointers.text}", mask or everywhere


def atomic(
    kind: str,
    ordering: str,
    type: Scalar,
    pointer: Lanes,
    value: Lanes,
    expected: Lanes | None,
    scope: str = "",
    hints: str = "",
) -> Lanes:
    """The old value of a scalar that `kind` updates. `scope` and `hints` are LLVM text."""
    function, ordering = pointer.function, ORDERINGS[ordering]
    reading = _READING.get(ordering, ordering)
    word, align = f"i{type.bytes * 8}", f"align {type.bytes}"

    def to_word(value: Lanes) -> Lanes:
        return value.bits().resize(type.bytes * 8, False)

    def from_word(bits: Lanes) -> Lanes:
        return bits.ne(0) if type.bits == 1 else bits.cast("bitcast", value.element)

    def read(ordering: str) -> Lanes:
        instruction = f"load atomic {word}, {pointer} {scope} {ordering}, {align}"
        return function.value(word, 1, instruction)

    def exchange(old: Lanes, new: Lanes) -> Lanes:
        pair = function.name()
        orderings = f"{scope} {ordering} {reading}"
        function.lines.append(f"{pair} = cmpxchg {pointer}, {old}, {new} {orderings}")
        return function.value(word, 1, f"extractvalue {{{word}, i1}} {pair}, 0")

    if kind == "load":
        return from_word(read(reading))
    if expected is not None:
        return from_word(exchange(to_word(expected), to_word(value)))
    if kind in _UPDATES:
        update = _UPDATES[kind]
        if type.bits == 1:  # True is a byte of 1 that counts as -1.
            update = {"add": "xor", "sub": "xor", "min": "or", "max": "and"}.get(update, update)
        instruction = f"atomicrmw {update} {pointer}, {to_word(value)} {scope} {ordering}{hints}"
        return from_word(function.value(word, 1, instruction))
    if function.traits.gpu and type not in NARROW and kind in _FLOAT_UPDATES:
        update = _FLOAT_UPDATES[kind]
        return value.derive(f"atomicrmw {update} {pointer}, {value} {scope} {ordering}{hints}")
    operand = widen(value, type)
    loop = function.loop([read("monotonic")])
    [old] = loop.values
    current = widen(old if type in NARROW else old.as_float(), type)
    if kind == "addf":
        new = current + operand
    else:
        new = extremum(current, operand, kind.startswith("max"), kind.endswith("imumf"))
    found = exchange(old, narrow(new, type).bits())
    loop.repeat_if(found.ne(old), [found])
    return from_word(found)

"""The routines that move data between registers and memory, checking every byte.

A vector access tries three ways. With all lanes on, rows of 16 whose addresses are adjacent or
equal take a scalar check each and plain vector moves. Other addresses in one region take one vector
check and a gather. Anything else, faults included, goes lane by lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import and_, or_
from typing import NamedTuple

from treadle.amdgpu.emulator.atomics import update
from treadle.amdgpu.emulator.layout import (
    PRIVATE_APERTURE,
    REGION_BITS,
    ROW,
    SHARED_APERTURE,
    SPANS,
    WINDOW_WORDS,
    Fault,
    Launch,
    Wave,
    Window,
)
from treadle.amdgpu.emulator.numbers import Number, Pair
from treadle.amdgpu.emulator.unit import Unit
from treadle.cpu.routines import each_lane, room_for
from treadle.ir.core import Type, Value
from treadle.loom.build import Builder, Values, shaped
from treadle.loom.types import I8, I32, I64, INTEGERS, length_of, vector

# How a lane's address comes from its register and from `base`.
FLAT = "flat"  # A pair of registers plus `base`; the apertures lead to LDS and scratch.
GLOBAL = "global"  # The same, without apertures.
OFFSET = "offset"  # `base` plus one register.
BUFFER = "buffer"  # The same, but an offset past `Wave.RECORDS` reads zeros and writes nothing.
LDS, SCRATCH = "LDS", "scratch"  # One register plus `base`, in 32 bits.


class Form(NamedTuple):
    """`size` is each lane's bytes. `action` is `load`, `store`, or an atomic's name."""

    space: str
    action: str
    size: int
    signed: bool = False


def is_wide(form: Form) -> bool:
    return form.space in (FLAT, GLOBAL)


class _View(NamedTuple):
    """Memory that may be touched: its host address, its device address, and its bytes."""

    host: Number
    start: Number
    length: Number
    rooms: Sequence[Number] = ()

    def holds(self, address: Number, size: int) -> Number:
        return self.reaches(address - self.start, size)

    def reaches(self, offset: Number, size: int) -> Number:
        if self.rooms and size in SPANS:
            return offset < self.rooms[SPANS.index(size)]
        return offset < room_for(offset.b, self.length.value, size)

    def at(self, address: Number) -> Number:
        return self.host + (address - self.start)


def _word(b: Builder, buffer: Value, offset: Value | int) -> Number:
    return Number(b, b.load(I64, buffer, offset))


def _region(unit: Unit, state: Value, address: Number, writes: bool) -> _View:
    """The table ends in an empty region, which stands for all that lie beyond it."""
    b, launch = address.b, _word(address.b, state, Wave.LAUNCH)
    row = (address >> REGION_BITS).min(unit.regions) * (16 * WINDOW_WORDS)
    place, first = b.pointer((launch + row).value), Launch.REGIONS + WINDOW_WORDS * writes
    words = [_word(b, place, 8 * (first + field)) for field in range(WINDOW_WORDS)]
    return _View(
        words[Window.HOST], words[Window.START], words[Window.LENGTH], words[Window.ROOMS :]
    )


def _load(type: Type, host: Number) -> Value:
    return host.b.load(type, host.b.pointer(host.value))


def _store(value: Value, host: Number) -> None:
    host.b.store(value, host.b.pointer(host.value))


class Access:
    """`data`, `result` and `place` are the homes of registers."""

    def __init__(self, unit: Unit, b: Builder, form: Form, arguments: Sequence[Value]) -> None:
        self.unit, self.b, self.form, self.arguments = unit, b, form, arguments
        self.state = arguments[0]
        self.data, self.place, self.base, self.mask, self.pc, *self.more = (
            Number(b, value) for value in arguments[1:]
        )
        self.is_wide = is_wide(form)
        self.is_local = form.space in (LDS, SCRATCH)
        self.element = INTEGERS[8 * min(form.size, 4)]
        self.count = -(-form.size // 4)

    def fall_back(self, routine: Callable[..., None]) -> None:
        self.unit.call(self.b, routine, self.form, *self.arguments)

    def register(self, home: Number, lane: Number | int, word: int = 0, length: int = 1) -> Number:
        at = home + lane * 4 + word * self.unit.stride
        return Number(self.b, self.b.load(shaped(length, I32), self.state, at.value))

    def set_register(self, value: Value, home: Number, lane: Number | int, word: int = 0) -> None:
        at = home + lane * 4 + word * self.unit.stride
        self.b.store(self.b.resize(value, I32, self.form.signed), self.state, at.value)

    def offsets(self, lane: Number | int, length: int = 1) -> Number:
        """The part of lanes' addresses that fast paths let differ."""
        low = self.register(self.place, lane, 0, length)
        return low + self.b.tile(self.base.to("u32").value, length) if self.is_local else low

    def origin(self, lane: Number | int) -> Number:
        """The rest of a lane's address."""
        if self.is_wide:
            return self.base + (self.register(self.place, lane, 1).to("u64") << 32)
        return self.base.like(0) if self.is_local else self.base

    def address(self, lane: Number | int) -> Number:
        return self.origin(lane) + self.offsets(lane).to("u64")

    def view(self, space: str, address: Number, lane: Number | int) -> _View:
        b, state, size = self.b, self.state, self.unit.scratch
        if space == LDS:
            return _View(
                _word(b, state, Wave.LDS), address.like(0), _word(b, state, Wave.LDS_BYTES)
            )
        if space == SCRATCH:
            host = _word(b, state, Wave.SCRATCH) + lane * size
            return _View(host, address.like(0), address.like(size))
        return _region(self.unit, state, address, self.form.action != "load")

    def mismatch(self, differences: Sequence[Number]) -> Number:
        """Whether any lane of these chunks is not zero, or has its own top word of address."""
        b, chunk = self.b, self.unit.chunk
        if self.is_wide:
            first = b.tile(self.register(self.place, 0, 1).value, chunk)
            tops = [self.register(self.place, at, 1, chunk) ^ first for at in self.chunks()]
            differences = [*differences, *tops]
        return Number(b, b.any(reduce(or_, differences).ne(0).value))

    def chunks(self) -> range:
        return range(0, self.unit.lanes, self.unit.chunk)

    def address_from(self, low: Number, high: Number) -> Number:
        if self.is_local:
            return (low + self.base.to("u32")).to("u64")
        return self.base + Pair(low, high).whole

    def by_rows(
        self,
        step: int,
        addresses: Sequence[Number],
        offsets: Sequence[Number],
        tests: Sequence[Number],
        otherwise: Callable[[], Values | None],
    ) -> None:
        """Moves rows that start at `addresses`, if all lanes are on, in bounds and pass `tests`."""
        b, chunk, row = self.b, self.unit.chunk, self.unit.lanes // len(addresses)
        span = step * (row - 1) + self.form.size
        view = self.view(self.form.space, addresses[0], 0)
        farthest = reduce(Number.max, [address - view.start for address in addresses])
        fits = self.mask.eq(self.unit.everyone) & view.reaches(farthest, span)
        if self.form.space == BUFFER:
            fits &= self.in_records(reduce(Number.max, offsets), span)

        def move() -> None:
            for at in self.chunks():
                place = view.at(addresses[at // row]) + step * (at % row)
                if self.form.action == "store":
                    _store(
                        b.resize(self.register(self.data, at, 0, chunk).value, self.element), place
                    )
                    continue
                for word in range(self.count):
                    if step:
                        found = _load(vector(chunk, self.element), place)
                    elif at % row == 0:
                        equal[word] = b.tile(_load(self.element, place + 4 * word), chunk)
                    self.set_register(found if step else equal[word], self.data, at, word)

        equal: dict[int, Value] = {}
        b.branch(reduce(and_, tests, fits).value, move, otherwise, likely=True)

    def in_records(self, offset: Number, size: int) -> Number:
        return offset.to("u64") + size <= _word(self.b, self.state, Wave.RECORDS)

    def fail(self, fault: Fault, lane: Number, address: Number) -> None:
        self.unit.fail(self.b, self.state, fault, self.pc.value, lane.value, address.value)


def transfer(unit: Unit, b: Builder, form: Form, *arguments: Value) -> None:
    """Loads or stores. The arguments are the state, `data`, `place`, `base`, EXEC and the pc."""
    access = Access(unit, b, form, arguments)
    if form.space == SCRATCH or (form.size > 4 and form.action == "store"):
        return _scattered(unit, b, form, *arguments)
    step = access.register(access.place, 1) - access.register(access.place, 0)

    def otherwise() -> None:
        if form.action == "load":
            b.branch(step.eq(0).value, lambda: _test_rows(access, 0), onward)
        else:
            onward()

    def onward() -> None:
        access.fall_back(_scattered)

    if form.size > 4:
        return otherwise()
    b.branch(step.eq(form.size).value, lambda: _test_rows(access, form.size), otherwise)
    return None


def _test_rows(access: Access, step: int) -> None:
    b, chunk = access.b, access.unit.chunk
    firsts = {row: access.offsets(row) for row in range(0, access.unit.lanes, ROW)}
    differences = []
    for at in access.chunks():
        steps = b.constant([step * (at % ROW + n) for n in range(chunk)], vector(chunk, I32))
        differences.append(
            access.offsets(at, chunk) - b.tile(firsts[at & -ROW].value, chunk) ^ steps
        )
    lows = list(firsts.values())
    tests = [~access.mismatch(differences), *(low < 2**32 - step * ROW for low in lows if step)]
    addresses = [access.origin(0) + low.to("u64") for low in lows]
    access.by_rows(step, addresses, lows, tests, lambda: access.fall_back(_scattered))


def _scattered(unit: Unit, b: Builder, form: Form, *arguments: Value) -> None:
    access, chunk = Access(unit, b, form, arguments), unit.chunk
    origin, view = access.origin(0), access.view(form.space, access.address(0), 0)
    # The offsets that are in bounds run from `least` up to `most`.
    ahead = (view.start - origin).as_signed
    least, most = ahead.max(0), (ahead + view.length - form.size).min(2**32 - 1)
    if form.space == BUFFER:
        most = most.min(_word(b, access.state, Wave.RECORDS) - form.size)
    low, reach = (Number(b, b.tile(x.to("u32").value, chunk)) for x in (least, most - least))
    farthest = reduce(Number.max, [access.offsets(at, chunk) - low for at in access.chunks()])
    fits = access.mask.eq(unit.everyone) & (least <= most) & (least < 2**32)
    fits &= view.holds(access.address(0), form.size)
    fits &= ~access.mismatch([farthest.max(reach) ^ reach])
    host, apart = view.at(origin), unit.scratch * (form.space == SCRATCH)
    group = chunk if form.size == 16 else 4

    def move(start: Value) -> None:
        first = Number(b, start)
        lanes = [first + at for at in range(group)]
        places = [host + access.offsets(lane).to("u64") + lane * apart for lane in lanes]
        if form.size == 16:
            return _move_quads(access, first, places)
        for lane, place in zip(lanes, places, strict=True):
            _move_lane(access, lane, place, range(access.count))
        return None

    def gather() -> None:
        b.loop(0, unit.lanes, group, move, unroll=0)

    b.branch(fits.value, gather, lambda: access.fall_back(lane_by_lane), likely=True)


def _move_lane(access: Access, lane: Number, host: Number, words: range) -> None:
    for word in words:
        if access.form.action == "load":
            access.set_register(_load(access.element, host + 4 * word), access.data, lane, word)
        else:
            value = access.register(access.data, lane, word).value
            _store(access.b.resize(value, access.element), host + 4 * word)


def _move_quads(access: Access, first: Number, places: Sequence[Number]) -> None:
    """Moves four words for each lane of a chunk, by transposing squares of four."""
    b, chunk = access.b, len(places)
    if access.form.action == "load":
        quads = [_load(vector(4, I32), place) for place in places]
        for word, value in enumerate(_transposed(b, [b.concat(quads[at::4]) for at in range(4)])):
            access.set_register(value, access.data, first, word)
        return
    rows = _transposed(b, [access.register(access.data, first, at, chunk).value for at in range(4)])
    for lane, place in enumerate(places):
        _store(b.slice(rows[lane % 4], lane // 4 * 4, 4), place)


def _transposed(b: Builder, rows: Sequence[Value]) -> list[Value]:
    length = length_of(rows[0].type)

    def mix(x: Value, y: Value, picks: Sequence[int]) -> Value:
        order = [at + n % 4 + n // 4 * length for at in range(0, length, 4) for n in picks]
        return b.permute([x, y], order)

    pairs = [
        [mix(rows[at], rows[at + 1], p) for at in (0, 2)] for p in ((0, 4, 1, 5), (2, 6, 3, 7))
    ]
    return [mix(x, y, picks) for x, y in pairs for picks in ((0, 1, 4, 5), (2, 3, 6, 7))]


def lane_by_lane(unit: Unit, b: Builder, form: Form, *arguments: Value) -> None:
    """An atomic takes two more arguments: the homes of its second operand and of its result."""
    access = Access(unit, b, form, arguments)
    is_atomic = form.action not in ("load", "store")

    def touch(space: str, lane: Number, address: Number, words: range) -> None:
        view, size = access.view(space, address, lane), min(4 * words.stop, form.size)
        faults = {LDS: Fault.LDS, SCRATCH: Fault.SCRATCH}
        fault = faults.get(space, Fault.READ if form.action == "load" else Fault.WRITE)
        b.branch(view.holds(address, size).value, tuple, lambda: access.fail(fault, lane, address))
        if is_atomic:
            _atomic(access, lane, address, view.at(address), shared=space not in faults)
        else:
            _move_lane(access, lane, view.at(address), words)

    def skip(lane: Number, words: range) -> None:
        for word in words if form.action != "store" else ():
            home = access.more[1] if is_atomic else access.data
            access.set_register(b.constant(0, I32), home, lane, word)

    def visit(number: Value) -> None:
        lane, words = Number(b, number), range(access.count)
        address = access.address(lane)

        def within(space: str) -> Callable[[], None]:
            return lambda: touch(space, lane, address & 0xFFFFFFFF, words)

        def outside_lds() -> None:
            private = (address >> 32).eq(PRIVATE_APERTURE).value
            b.branch(private, within(SCRATCH), lambda: touch(GLOBAL, lane, address, words))

        if form.space == FLAT:
            b.branch((address >> 32).eq(SHARED_APERTURE).value, within(LDS), outside_lds)
        elif form.space == BUFFER:  # Each word is checked against the descriptor on its own.
            offset = access.offsets(lane)
            for part in [words] if is_atomic else [range(at, at + 1) for at in words]:
                b.branch(
                    access.in_records(offset, min(4 * part.stop, form.size)).value,
                    partial(touch, BUFFER, lane, address, part),
                    partial(skip, lane, part),
                )
        else:
            touch(form.space, lane, address, words)

    each_lane(b, access.mask.value, unit.lanes, visit)


def _atomic(access: Access, lane: Number, address: Number, host: Number, shared: bool) -> None:
    """Only memory that is `shared` between workgroups can be reached by another thread."""
    b, form, (second, result) = access.b, access.form, access.more
    aligned = ((host | address) & form.size - 1).eq(0)
    b.branch(aligned.value, tuple, lambda: access.fail(Fault.MISALIGNED, lane, address))

    def operand(home: Number) -> Number:
        words = [access.register(home, lane, word) for word in range(access.count)]
        return Pair(*words).whole if form.size == 8 else words[0]

    operands, pointer = (operand(access.data), operand(second)), b.pointer(host.value)
    old = _load(operands[0].value.type, host)

    def attempt(expected: Value) -> tuple[Value, list[Value]]:
        new = update(form.action, Number(b, expected), *operands).value
        place = {"buffer": pointer, "offset": b.constant(0), "ordering": "seq_cst"}
        swap = b.emit(
            "wave.atomic", [new.type], value=new, kind="cmpxchg", expected=expected, **place
        )
        return b.compare("ne", swap.result, expected), [swap.result]

    if shared:
        [old] = b.repeat([old], attempt, lambda found: [found])
    else:
        _store(update(form.action, Number(b, old), *operands).value, host)
    for word, part in enumerate(Pair.of(Number(b, old).to("u64"))[: access.count]):
        access.set_register(part.value, result, lane, word)


def load_scalars(
    unit: Unit, b: Builder, form: Form, state: Value, home: Value, place: Value, pc: Value
) -> None:
    """Compilers widen a scalar load to a whole word, and three words to four. The rest reads 0."""
    address, size = Number(b, place), form.size
    view = _region(unit, state, address, False)

    def whole() -> None:
        value = _load(shaped(-(-size // 4), INTEGERS[8 * min(size, 4)]), view.at(address))
        b.store(b.resize(value, I32, form.signed), state, home)

    def copy(at: Value) -> None:
        b.store(_load(I8, view.at(address) + at), state, b.add(home, at))

    def partly() -> None:
        needed = 12 if size == 16 else size - 3 if size >= 4 else size
        b.branch(
            view.holds(address, needed).value,
            tuple,
            lambda: unit.fail(b, state, Fault.READ, pc, detail=place),
        )
        b.store(b.constant(0, shaped(-(-size // 4), I32)), state, home)
        b.loop(0, (view.start + view.length - address).value, 1, copy, unroll=0)

    b.branch(view.holds(address, size).value, whole, partly, likely=True)

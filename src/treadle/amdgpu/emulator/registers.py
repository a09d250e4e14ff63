"""A wave's registers while one basic block is lifted.

Every register has a home in the wave's state, where it lies between blocks, so a wave can stop at
any block and routines can work on registers in place. Inside a block, values stay in SSA form.

Vector instructions that follow one another make a *run*: one loop whose every trip takes a chunk
of lanes, as wide as a host vector, through all of them. So the code does not grow with the wave,
and a VGPR needs one host register. Scalar instructions are placed ahead of the open run. EXEC is
the same throughout a run, which computes all lanes and applies EXEC only as it stores what is live.
"""

from __future__ import annotations

from collections.abc import Callable

from treadle.amdgpu.emulator.flow import Step
from treadle.amdgpu.emulator.layout import (
    KERNARG,
    PRIVATE_APERTURE,
    REGION_BITS,
    SHARED_APERTURE,
    VGPR,
    Fault,
)
from treadle.amdgpu.emulator.numbers import Number, Pair
from treadle.amdgpu.emulator.unit import Build, Refused, Unit
from treadle.amdgpu.isa import Operand
from treadle.amdgpu.isa.instruction import EXEC, NULL, PRIVATE_BASE, SCC, SHARED_BASE
from treadle.ir.core import Value
from treadle.loom.build import Builder, Scope
from treadle.loom.types import I32, I64, vector

_LONGEST_RUN = 400  # In ops. LLVM's time for a block grows faster than the block.


class Registers:
    """The builder is inside the open run if there is one, and else in the block.

    A block that `is_hot` is worth longer code: its runs are unrolled, and short routines inlined.
    """

    def __init__(self, unit: Unit, b: Builder, state: Value, step: Step, is_hot: bool) -> None:
        self.unit, self.b, self.state, self.step = unit, b, state, step
        self.block, self.is_hot = b.scope, is_hot
        self.following = -1, -1
        # Takes a form, a register for the address, one for the data and a base; see `leaders`.
        self.shaped_transfer: Callable[..., None] | None = None
        self.words = vector(unit.chunk, I32)
        self.mask_words = unit.lanes // 32
        self._scalars: dict[int, Value] = {}
        self._changed: set[int] = set()
        self._run: Scope | None = None
        self._vectors: dict[int, Value] = {}
        self._written: dict[int, None] = {}
        # Lane masks that the run makes: as active lanes see each, and with idle lanes right too.
        self._masks: dict[int, tuple[Number, Number]] = {}

    def begin(self, step: Step, following: tuple[int, int]) -> None:
        """`following` is what is live after the step, in active and in idle lanes."""
        self.step, self.following = step, following
        if step.full:
            for word in range(self.mask_words):
                self._scalars[EXEC + word] = self.b.constant(-1, I32)
        if step.kernarg is not None:
            for word, part in enumerate(divmod(KERNARG << REGION_BITS, 1 << 32)[::-1]):
                self._scalars[step.kernarg + word] = self.b.constant(part, I32)
        if self._run and len(self._run.block.ops) > _LONGEST_RUN:
            self.close()

    # Scalars. Only `settle` may end a run, so it must come before any lanes are read.

    def settle(self, operand: Operand) -> None:
        """Ends the run if it is still making a mask in these registers."""
        if self._masks and operand.kind == "scalar":
            reach = range(operand.value - self.mask_words + 1, operand.value + operand.count)
            if any(number in self._masks for number in reach):
                self.close()

    def is_pending(self, operand: Operand) -> bool:
        return operand.kind == "scalar" and operand.value in self._masks

    def scalar(self, number: int) -> Number:
        b = self.b
        if number not in self._scalars:
            with b.inside(self.block):
                is_null = number == NULL
                found = b.constant(0, I32) if is_null else b.load(I32, self.state, 4 * number)
            self._scalars[number] = found
        return Number(b, self._scalars[number])

    def set_scalar(self, number: int, word: Number) -> None:
        if number != NULL:
            self._scalars[number] = word.value
            self._changed.add(number)

    def uniform(self, operand: Operand, word: int = 0) -> Number:
        """One word of an operand that is not a VGPR."""
        kind, number = operand.kind, operand.value
        if kind == "scalar" and SHARED_BASE <= number < SCC:
            aperture = PRIVATE_APERTURE if number >= PRIVATE_BASE else SHARED_APERTURE
            number = aperture << 32 | 0xFFFFFFFF * ((number - SHARED_BASE) % 2)
        elif kind == "scalar":
            return self.scalar(NULL if word and number in (NULL, SCC) else number + word)
        elif kind == "vgpr":
            raise Refused("it has a vector register where a scalar belongs")
        return Number(self.b, self.b.constant(0 if kind == "off" else number >> 32 * word, I32))

    def wide(self, operand: Operand) -> Number:
        """A scalar operand of one or two words, as 64 bits."""
        with self.b.inside(self.block):
            if operand.count == 1:
                return self.uniform(operand).to("u64")
            return Pair(self.uniform(operand), self.uniform(operand, 1)).whole

    def set_wide(self, operand: Operand, value: Number) -> None:
        with self.b.inside(self.block):
            for word, part in enumerate(Pair.of(value.to("u64"))[: operand.count]):
                self.set_scalar(NULL if operand.value == NULL else operand.value + word, part)

    def mask_register(self, number: int) -> Operand:
        return Operand("", "read", "scalar", number, self.mask_words, "mask")

    @property
    def exec(self) -> Number:
        return self.wide(self.mask_register(EXEC))

    def forget(self, number: int, count: int) -> None:
        """These scalars are about to be written at home."""
        for each in range(number, number + count):
            self._scalars.pop(each, None)
            self._changed.discard(each)

    def flush(self, live: int = -1) -> None:
        """Sends the scalars home. There must be no open run."""
        for number in sorted(self._changed):
            if live >> number & 1:
                self.b.store(self._scalars[number], self.state, 4 * number)
        self._changed.clear()

    # Lanes. Each of these opens a run if there is none.

    def open(self) -> Value:
        """The byte offset of the run's chunk within a register."""
        if self._run is None:
            self._run = self.b.scope = self.b.nested(I64)
        return self._run.block.args[0]

    def vector(self, number: int) -> Number:
        if number not in self._vectors:
            self._vectors[number] = self.table(self.state, self.unit.vgpr(number)).value
        return Number(self.b, self._vectors[number])

    def set_vector(self, number: int, word: Number) -> None:
        self._vectors[number] = word.bits.value
        self._written[number] = None

    def vacate(self, number: int) -> None:
        """Ends the run if it has used a register whose home is about to be written."""
        if number in self._vectors:
            self.close()

    def table(self, buffer: Value, start: int = 0) -> Number:
        """The chunk's share of words in memory, of which there is one for each lane."""
        offset = self.open()
        return Number(self.b, self.b.load(self.words, buffer, self.b.add(offset, start)))

    def spread(self, scalar: Number) -> Number:
        self.open()
        if scalar.known is not None:
            return scalar.like(self.b.constant(scalar.known, self.words))
        with self.b.inside(self.block):
            return scalar.like(self.b.tile(scalar.value, self.unit.chunk))

    def lanes(self, operand: Operand, word: int = 0) -> Number:
        """One word of any operand."""
        if operand.kind == "vgpr":
            return self.vector(operand.value + word)
        return self.spread(self.uniform(operand, word))

    def lane_numbers(self) -> Number:
        b, first = self.b, self._first_lane().to("u32")
        steps = b.constant(range(self.unit.chunk), self.words)
        return Number(b, b.tile(first.value, self.unit.chunk)) + steps

    def mask(self, operand: Operand, exact: bool = False) -> Number:
        """A scalar operand's bit for each lane. Only if `exact` is it right in idle lanes."""
        if self.is_pending(operand):
            return self._masks[operand.value][exact]
        b, chunk, bits = self.b, self.unit.chunk, self.wide(operand)
        self.open()
        if bits.known is not None and bits.known & self.unit.everyone in (0, self.unit.everyone):
            return Number(b, b.constant(bits.known, self.words)).ne(0)
        own = b.tile((bits >> self._first_lane()).to("u32").value, chunk)
        return (Number(b, own) & b.constant([1 << at for at in range(chunk)], self.words)).ne(0)

    def set_mask(self, operand: Operand, condition: Number, exact: bool = False) -> None:
        """Idle lanes get zero, unless `condition` is `exact`."""
        if operand.value != NULL:
            on = condition if exact else condition & self.mask(self.mask_register(EXEC))
            self._masks[operand.value] = condition, on

    def _first_lane(self) -> Number:
        return Number(self.b, self.open()) >> 2

    def close(self, live: tuple[int, int] | None = None) -> None:
        """Ends the run. What is live, in active and idle lanes, is by default the step's."""
        if self._run is None:
            return
        b, unit, run = self.b, self.unit, self._run
        active, idle = live or (self.step.active, self.step.idle)
        masks = {n: m for n, (_, m) in self._masks.items() if active >> n & 2 * self.mask_words - 1}
        self._masks = {}
        for number in self._written:
            value, home = self._vectors[number], unit.vgpr(number)
            if number >= 0 and idle >> VGPR + number & 1:
                on = self.mask(self.mask_register(EXEC))
                value = b.select(on.value, value, self.table(self.state, home).value)
            elif number >= 0 and not active >> VGPR + number & 1:
                continue
            b.store(value, self.state, b.add(self.open(), home))
        gathered = []
        for mask in masks.values():
            run.block.args.append(earlier := Value(I64))
            gathered.append((Number(b, b.bits(mask.value)) << self._first_lane() | earlier).value)
        body = b.close(run, gathered)
        b.scope, self._run, self._vectors, self._written = self.block, None, {}, {}
        zero = b.constant(0)
        loop = b.emit(
            "scf.for",
            [I64] * len(masks),
            [body],
            lower_bound=zero,
            upper_bound=b.constant(unit.stride),
            step=b.constant(4 * unit.chunk),
            inits=[zero] * len(masks),
            bounded=True,
            unroll="full" if self.is_hot else 0,
        )
        for number, bits in zip(masks, loop.results, strict=True):
            self.set_wide(self.mask_register(number), Number(b, bits))

    # Leaving the block's own code

    def call(self, build: Build, form: object, *arguments: Number | int) -> list[Value]:
        """Calls a routine with the state and these arguments, ahead of any open run."""
        values = [x.value if isinstance(x, Number) else x for x in arguments]
        with self.b.inside(self.block):
            return self.unit.call(self.b, build, form, self.state, *values)

    def inline(self, build: Build, form: object, *arguments: Number | int) -> None:
        """The same as `call`, but a hot block gets its own copy of the routine."""
        if not self.is_hot:
            self.call(build, form, *arguments)
            return
        values = [x.value if isinstance(x, Number) else self.b.constant(x) for x in arguments]
        with self.b.inside(self.block):
            build(self.unit, self.b, form, self.state, *values)

    def require(self, condition: Number, fault: Fault, detail: Number) -> None:
        def fail() -> None:
            pc = self.step.address
            self.unit.fail(self.b, self.state, fault, pc, detail=detail.to("u64").value)

        with self.b.inside(self.block):
            self.b.branch(condition.value, tuple, fail)

"""ALU instructions: their operands, as a row's signature types them, and their modifiers."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from treadle.amdgpu.emulator.crossing import fetch_dpp
from treadle.amdgpu.emulator.numbers import FLOATS, Number, Pair, width_of
from treadle.amdgpu.emulator.registers import Registers
from treadle.amdgpu.emulator.semantics import Row, row_of
from treadle.amdgpu.emulator.semantics.floats import flushed
from treadle.amdgpu.emulator.unit import Refused, Unit
from treadle.amdgpu.isa import Instruction, Operand
from treadle.amdgpu.isa.instruction import EXEC, NULL, SCC, VCC
from treadle.ir.core import Value
from treadle.loom.build import Builder

Write = Callable[[], None]

_SCALES = {1: 2.0, 2: 4.0, 3: 0.5}
_ROUNDS = re.compile(r"_(add|sub|subrev|mul|fma\w*|dot\w*|div_fmas|cvt_f32_[iu]32)(_|$)")
_LANEWISE_LOGIC = re.compile(r"s_(and|or|xor|xnor|nand|nor|and_not1|or_not1)_b(32|64)")


def scalar_alu(r: Registers, instruction: Instruction) -> None:
    operation = _Operation(r, instruction)
    writes_exec = any(o.kind == "scalar" and o.value | 1 == EXEC + 1 for o in operation.results)
    if not writes_exec and not r.following[0] >> SCC & 1 and _joins_masks(r, instruction):
        masks = [r.mask(operand, exact=True) for operand in operation.sources]
        r.set_mask(operation.results[0], operation.row.function(*masks), exact=True)
        return
    if writes_exec:
        r.close()
    for operand in (*operation.sources, *operation.results):
        r.settle(operand)
    with r.b.inside(r.block):
        operation.evaluate()()


def _joins_masks(r: Registers, instruction: Instruction) -> bool:
    """Whether it is logic on whole lane masks, one of which the open run is making."""
    operands = instruction.operands
    return (
        bool(_LANEWISE_LOGIC.fullmatch(instruction.name))
        and operands[0].count == r.mask_words
        and any(map(r.is_pending, operands[1:]))
    )


def vector_alu(r: Registers, instruction: Instruction) -> None:
    operations = [_Operation(r, part) for part in instruction.halves or (instruction,)]
    for operation in operations:
        for at, operand in enumerate(operation.sources):
            if operation.type_of(at) != "mask":
                r.settle(operand)
    if "fi" in instruction.modifiers:
        operations[0].sources[0], operations[0].enabled = fetch_dpp(r, instruction)
    r.open()
    # Both halves of a pair read before either writes.
    for write in [operation.evaluate() for operation in operations]:
        write()
    if any(o.kind == "scalar" and o.value | 1 == EXEC + 1 for o in operations[0].results):
        # What the run wrote, it wrote under the old EXEC.
        r.close((r.step.active | r.following[0] | r.following[1], r.step.idle))


class _Operation:
    def __init__(self, r: Registers, instruction: Instruction) -> None:
        row = row_of(instruction.name)
        assert row is not None
        self.r, self.row, self.name = r, row, instruction.name
        self.modifiers = instruction.modifiers
        self.is_scalar = self.name.startswith(("s_", "v_s_"))
        operands, implicit = instruction.operands, instruction.implicit
        self.sources = [o for role in ("read", "both") for o in operands if o.role == role]
        unasked = [o for o in implicit if o.role != "write"]
        self.sources += [o for o in unasked if self.name[0] == "s" or o.value == VCC]
        self.results = [o for o in operands if o.role != "read"]
        self.results += sorted((o for o in implicit if o.role != "read"), key=lambda o: o.value)
        self.enabled: Number | None = None  # The lanes that DPP lets write.

    def type_of(self, source: int) -> str:
        return self.row.sources[min(source, len(self.row.sources) - 1)]

    def evaluate(self) -> Write:
        if self.name.startswith("v_pk_"):
            low, high = (self._encode(self._compute(half)[0]) for half in (0, 1))
            return lambda: self._put(self.results[0], 0, low | high << 16)
        values = self._compute()
        if len(values) < len(self.results):
            values.append(values[-1].ne(0))

        def write() -> None:
            for operand, value in zip(self.results, values, strict=True):
                self._write(operand, value)

        return write

    def _compute(self, half: int | None = None) -> list[Any]:
        row = self.row
        values = [self._source(at, half) for at in range(len(self.sources))]
        if row.sources[-1] == "lane":
            values.append(self.r.lane_numbers())
        if self._saturates:
            if len(self.results) > 1:
                raise Refused("it has both a carry and clamp")
            values = [x.to("i64") if isinstance(x, Number) else x for x in values]
        if row.shared:
            return _call(self.r, row, values)
        found = row.function(*values)
        return list(found) if type(found) is tuple else [found]

    @property
    def _saturates(self) -> bool:
        on_integers = self.row.result not in (*FLOATS, "mask") and self.type_of(0) not in FLOATS
        return on_integers and bool(self.modifiers.get("clamp"))

    # Reading

    def _source(self, at: int, half: int | None) -> Any:
        operand, type = self.sources[at], self.type_of(at)
        if type == "mask":
            return self.r.uniform(operand).ne(0) if self.is_scalar else self.r.mask(operand)
        if "_mix" in self.name:
            is_half = self._bit("op_sel_hi", at)
            high = is_half and self._bit("op_sel", at) and operand.kind != "constant"
            return self._read(operand._replace(high=high), "f16" if is_half else "f32")
        if half is not None:
            return self._read(self._half(at, half, type), type)
        if "x" in type:
            type, count = type.split("x")
            if count == "2":
                return [self._read(self._half(at, half, type), type) for half in (0, 1)]
            type = type.replace("iu", "i" if self._bit("neg_lo", at) else "u")
            return [self._get(operand, 0).field(type, index) for index in range(int(count))]
        if type == "f32" and "neg_lo" in self.modifiers:
            operand = operand._replace(neg=self._bit("neg_lo", at), abs=self._bit("neg_hi", at))
        return self._read(operand, type)

    def _bit(self, modifier: str, at: int) -> bool:
        return bool(self.modifiers.get(modifier, 0) >> at & 1)

    def _half(self, at: int, half: int, type: str) -> Operand:
        """One half of a packed source."""
        operand = self.sources[at]
        if "neg_lo" not in self.modifiers:
            return operand._replace(high=bool(half))
        negated = type in FLOATS and self._bit(("neg_lo", "neg_hi")[half], at)
        return operand._replace(high=self._bit(("op_sel", "op_sel_hi")[half], at), neg=negated)

    def _get(self, operand: Operand, word: int) -> Number:
        return (self.r.uniform if self.is_scalar else self.r.lanes)(operand, word)

    def _read(self, operand: Operand, type: str) -> Number | Pair:
        word = self._get(operand, 0)
        if type == "pair":
            return Pair(word, self._get(operand, 1))
        bits = width_of(type)
        if operand.kind == "immediate":
            return word.field(type[0] + "16")
        if bits == 64 and operand.kind == "literal" and type == "i64":
            word = word.as_signed.to("i64")
        elif bits == 64:
            word = Pair(word, self._get(operand, 1)).whole
        index = self.modifiers.get("byte_sel", 0) if bits == 8 else operand.high and bits == 16
        sign = 1 << bits * (index + 1) - 1
        word = word & ~sign if operand.abs else word
        value = (word ^ sign if operand.neg else word).field(type, index)
        return flushed(value, bits) if self._flushes(type, 1) else value

    def _mode(self, type: str) -> int:
        """The type's rounding mode, with its denormal mode four bits up."""
        if self.r.step.mode is None:
            raise Refused("the float mode here depends on the path taken")
        return self.r.step.mode >> 2 * (type != "f32") & 0x33

    def _flushes(self, type: str, side: int) -> bool:
        """`side` is 1 for a source and 2 for a result."""
        if type not in ("f16", "f32", "f64") or "_div_" in self.name:
            return False
        return not self._mode(type) >> 4 & side

    # Writing

    def _encode(self, value: Number) -> Number:
        type = self.row.result
        if type not in FLOATS:
            return (value.saturated(type) if self._saturates else value).encoded(type)
        rounding = self._mode(type) & 3
        if rounding and _ROUNDS.search(self.name):
            raise Refused("only conversions between floats follow a directed rounding mode")
        if scale := self.modifiers.get("omod"):
            value *= _SCALES[scale]
        if self.modifiers.get("clamp"):
            inside = value.test("ogt" if self.r.unit.clamps_nan else "ugt", 0)
            value = inside.pick(value.min(1.0), 0.0)
        code = value.encoded(type, rounding)
        if self._flushes(type, 2):
            code = flushed(code.field(type), width_of(type)).encoded(type)
        return code

    def _write(self, operand: Operand, value: Number | Pair) -> None:
        r = self.r
        if isinstance(value, Number) and value.width == 1:
            if self.is_scalar:
                r.set_scalar(SCC, value.to("u32"))
            else:
                r.set_mask(operand, value & self.enabled if self.enabled else value)
            return
        if isinstance(value, Number):
            code = self._encode(value)
            if self.row.result.endswith("16") and not self.is_scalar:
                old, high = r.vector(operand.value), operand.high or "mixhi" in self.name
                code = old & 0xFFFF | code << 16 if high else old & 0xFFFF0000 | code
            if code.width == 32:
                return self._put(operand, 0, code)
            value = Pair.of(code)
        for word, part in enumerate(value):
            self._put(operand, word, part)

    def _put(self, operand: Operand, word: int, value: Number) -> None:
        r, number = self.r, operand.value + word
        if self.is_scalar:
            r.set_scalar(NULL if operand.value == NULL else number, value)
        else:
            r.set_vector(
                number, self.enabled.pick(value, r.vector(number)) if self.enabled else value
            )


def _call(r: Registers, row: Row, sources: Sequence[Number]) -> list[Number]:
    """Conditions cross a call as words, since LLVM would pack them and unpack them."""
    form = row.function, tuple(x.signed for x in sources), tuple(x.width == 1 for x in sources)
    values = [(x.pick(-1, 0) if x.width == 1 else x).value for x in sources]
    first, *flags = (Number(r.b, value) for value in r.unit.call(r.b, _shared, form, *values))
    return [first, *(flag.as_signed < 0 for flag in flags)]


def _shared(unit: Unit, b: Builder, form: Any, *values: Value) -> list[Value]:
    function, signs, conditions = form
    sources = [Number(b, value, signed) for value, signed in zip(values, signs, strict=True)]
    found = function(
        *(x.as_signed < 0 if c else x for x, c in zip(sources, conditions, strict=True))
    )
    first, *flags = found if type(found) is tuple else [found]
    return [first.value, *(flag.pick(-1, 0).value for flag in flags)]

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
from treadle.sass.isa import RZ, Immediate, Instruction, Register
from treadle.sass.lowering import Lowered
from treadle.sass.passes.banks import bank_reads, takes_address
from treadle.sass.passes.placing import rewrite_of, shapes_of
from treadle.sass.patch import Refused, Rewrite, patch_cubin
from treadle.sass.schedule.code import Code
from treadle.sass.schedule.registers import registers_needed
from treadle.support.wording import counted

_STACK_POINTER = Register("R", 1)
_BARRIERS = 16
_SHARED_MEMORY = frozenset(("ATOMS", "LDGSTS", "LDS", "LDSM", "STS", "STSM"))
# The driver sets a launch up for these by the slot's attributes: pools, clusters, tensor memory.
_SET_UP = ("USETMAXREG", "UCGABAR", "UTC", "LDTM", "STTM")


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
        home = _home(function, slot.cubin)
        moves = _kept(lowered, slot) if home and home.name == slot.name else {}
        for problem in (*_reads(function, slot, home), *_needs(function, slot, moves)):
            raise Rejected(slot.name, f"the module {problem}")
    except Rejected as error:
        raise Refused(slot.cubin.path, slot.name, error.reason) from None
    return rewrite_of(slot, lowered, moves)


def _home(function: Function, cubin: Cubin) -> Kernel | None:
    """The kernel that the function was lifted from: its namesake, if most instructions agree."""
    kernel = next((each for each in cubin.kernels if each.name == function.name), None)
    lowered = Lowered(function)
    return kernel if kernel and 4 * len(_kept(lowered, kernel)) > 3 * len(lowered.moved) else None


def _kept(lowered: Lowered, kernel: Kernel) -> dict[int, int]:
    """Where the kernel's instructions are now, going by their offsets and mnemonics."""
    olds = {n * WORD: _mnemonic(old) for n, old in enumerate(shapes_of(kernel, lowered.function))}
    return {
        op["at"]: now
        for op, now in lowered.addresses.items()
        if olds.get(op.get("at")) == _mnemonic(shape_of(op))
    }


def _mnemonic(shape: Shape) -> str:
    return shape.instruction.mnemonic if shape.instruction else ""


def _reads(function: Function, slot: Kernel, home: Kernel | None) -> Iterator[str]:
    """Bank 0 has the driver's values, then the parameters. The others belong to a cubin."""
    room, own = slot.parameter_range, function.parameters
    span = f"the slot's parameters, {room.start:#x} to {room.stop:#x}"
    for read in bank_reads(function):
        if read.bank:
            is_private = home and read.bank in (*home.constant_sections, *slot.constant_sections)
            if not home or (is_private and home.name != slot.name):
                yield f"has {read}, but bank {read.bank} holds other data for the slot"
        elif read.is_indexed or takes_address(function, read):
            if own is None or max(own.stop, read.offset + read.size) > room.stop:
                yield f"has {read}, which may read outside {span}"
        elif slot.is_entry and not 0 <= read.offset <= room.stop - read.size:
            yield f"has {read}, which reads outside {span}"


def _needs(function: Function, slot: Kernel, moves: dict[int, int]) -> Iterator[str]:
    ops, olds = function.instructions(), shapes_of(slot, function)
    instructions = {op["instruction"] for op in ops}
    mnemonics = {each.mnemonic for each in instructions}
    if function.is_entry != slot.is_entry:
        yield f"is {'a' if function.is_entry else 'no'} kernel, unlike the slot"
    if function.shared is None and mnemonics & _SHARED_MEMORY:
        yield "uses shared memory, but its sass.func does not say how much, as in `shared = 1024`"
    if (function.shared or 0) > slot.shared_size:
        yield f"needs {function.shared} bytes of shared memory, and the slot has {slot.shared_size}"
    stack = max(function.stack or 0, *map(_frame, instructions))
    if stack > (room := max(slot.stack_size or 0, slot.frame_size)):
        yield f"needs {stack} bytes of stack, and the slot has {room}"
    known = {old.instruction for old in olds if old.instruction}
    if (barriers := max(map(_barriers, instructions - known), default=0)) > slot.barriers:
        yield f"needs {counted(barriers, 'barrier')}, and the slot has {slot.barriers}"
    for mnemonic in sorted(mnemonics - {each.mnemonic for each in known}):
        if mnemonic.startswith(_SET_UP):
            yield f"uses {mnemonic}, for which the slot is not set up"
    symbols = {each.offset - each.offset % WORD: each.symbol.name for each in slot.relocations}
    for op in ops:
        symbol = symbols.get(op["at"]) if op.get("at") in moves else None
        if op.get("relocation") != symbol:
            yield f"and the slot differ in the relocation for {op.get('relocation') or symbol}"


def _frame(instruction: Instruction) -> int:
    """By how much an instruction lowers the stack pointer."""
    words = [each for each in instruction.operands if each != RZ and _is_word(each)]
    if "IADD" in instruction.mnemonic and words[:-1] == [_STACK_POINTER] * 2:
        step = words[-1].value % (1 << 32) if isinstance(words[-1], Immediate) else 0
        return (1 << 32) - step if step >> 31 else 0
    return 0


def _is_word(operand: object) -> bool:
    return not isinstance(operand, Register) or operand.file != "P"


def _barriers(instruction: Instruction) -> int:
    """How many barriers it takes for this one's to exist. A register may name any."""
    if instruction.mnemonic != "BAR" or not instruction.operands:
        return 0
    number = instruction.operands[0]
    return number.value + 1 if isinstance(number, Immediate) else _BARRIERS

"""Makes an edited function whole again.

A register is stated twice, by an op's instruction and by its value. The op's shape remembers what
both said before, so whichever differs from it is the edit, and the other follows. If both were
changed, and differently, that is an error.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from treadle.ir.core import Op, Value
from treadle.sass.dialect.consistency import check_control_flow, check_values, refusal
from treadle.sass.dialect.function import Function
from treadle.sass.dialect.registers import FILES, Location, registers_in
from treadle.sass.dialect.shapes import CARRIER, Shape
from treadle.sass.dialect.ssa import construct
from treadle.sass.isa import Access, Control, EncodingError, Instruction
from treadle.sass.isa.forms import OPCODE
from treadle.sass.isa.syntax import split

_NAME = re.compile(r"sass\.(\w+?)(?:_0[xX]([0-9a-fA-F]+))?((?:\.\w+)*)")
_CONTROL_LIMITS = Control(15, 1, 7, 7, 63, 15)
_location = attrgetter("type")


def settle(function: Function) -> None:
    """Takes in every edit. Raises `SourceError` if the function contradicts itself."""
    changed = _take_edits(function)
    if check_values(function) or changed:
        construct(function)


def rebuild(function: Function) -> None:
    """Takes in every edit, then lets each use read whatever reaches its register."""
    _take_edits(function)
    construct(function)


def named_as(name: str, instruction: Instruction) -> tuple[Instruction, int | None]:
    """An instruction with the mnemonic and modifiers of an op's name, and that name's opcode."""
    found = _NAME.fullmatch(name)
    if not found or name == CARRIER:
        raise EncodingError(f"{name!r} is not the name of an instruction, as sass.FADD.FTZ is")
    _, mnemonic, modifiers, _ = split(found[1] + found[3])
    renamed = instruction._replace(mnemonic=mnemonic, modifiers=tuple(modifiers.split(".")[1:]))
    return renamed, int(found[2], 16) if found[2] else None


def _take_edits(function: Function) -> bool:
    ops = function.instructions()
    stated: dict[Op, Shape] = {}
    controls: set[Control] = set()
    origins: set[int] = set()
    # Results come first, since a use follows its value to another register.
    for op in ops:
        shape, attrs = op.trivia, op.attrs
        if attrs["control"] not in controls:
            controls.add(attrs["control"])
            _check_control(function, op)
        if "at" in attrs:
            if attrs["at"] in origins:  # A copy of an op is a new one.
                del attrs["at"]
            else:
                origins.add(attrs["at"])
        if op.kind is not shape.kind or attrs["instruction"] != shape.instruction:
            stated[op] = _stated(function, op)
            _move_results(op, shape, stated[op])
    changed = bool(stated)
    for op in ops:
        shape = op.trivia
        if (
            op in stated
            or None in op.operands
            or list(map(_location, op.operands)) != shape.uses
            or list(map(_location, op.results)) != shape.writes
        ):
            changed |= _merge(function, op, shape, stated.get(op, shape))
    check_control_flow(function)
    return changed


def _check_control(function: Function, op: Op) -> None:
    for field, value, limit in zip(Control._fields, op["control"], _CONTROL_LIMITS, strict=True):
        if not 0 <= value <= limit:
            raise refusal(function, op, f"{field} is {value}, but runs from 0 to {limit}")


def _stated(function: Function, op: Op) -> Shape:
    """The shape that the op's name and instruction ask for."""
    old, instruction, opcode = op.trivia, op.attrs["instruction"], None
    if instruction is None:
        raise refusal(function, op, f"{op.name} has no instruction")
    try:
        if op.kind is not old.kind:
            renamed, opcode = named_as(op.name, instruction)
            unchanged = old.instruction and instruction[:2] == old.instruction[:2]
            if renamed != instruction and not unchanged:
                raise EncodingError(f"the name {op.name} is not that of its instruction")
            instruction = renamed
        shape = function.shapes.of(instruction)
    except EncodingError as error:
        raise refusal(function, op, str(error)) from None
    same = old.instruction and old.instruction.mnemonic == instruction.mnemonic
    aimed = "target" in op.attrs or old.flow == "branch"
    if same and aimed and instruction.operands[-1:] != old.instruction.operands[-1:]:
        raise refusal(function, op, "its address comes from its target or its terminator")
    if opcode not in (None, old.word & OPCODE, shape.word & OPCODE):
        problem = f"these operands make this {shape.kind.name}, with another opcode"
        raise refusal(function, op, problem)
    return shape


def _layout(shape: Shape, written: bool) -> list[tuple[str, int]]:
    return [(access.file, access.width) for access in shape.accesses if access.written == written]


def _move_results(op: Op, old: Shape, new: Shape) -> None:
    """A result goes where the instruction now puts it, unless it was itself moved."""
    results = op.results
    if _layout(old, True) == _layout(new, True):
        for value, before, after in zip(results, old.writes, new.writes, strict=False):
            if value.type is before:
                value.type = after
    elif [value.type for value in results[: len(old.writes)]] == old.writes:
        # Those that stay in their register are still the same values; so is a lone one.
        if len(old.writes) == len(new.writes) == 1:
            results[0].type = new.writes[0]
        kept = {value.type: value for value in results}
        op.results = [kept.get(location) or Value(location, None, op) for location in new.writes]


def _merge(function: Function, op: Op, old: Shape, new: Shape) -> bool:
    """Gives the op the shape that its instruction and its values come to. Says if that is news."""
    if new.flow != old.flow:
        op.operands = op.operands[: len(op.operands) - op.attrs.pop("reads", 0).bit_count()]
        if op.attrs.pop("writes", 0):
            op.results = op.results[: len(new.writes)]
    operands = _without_implied(function, op, op.operands, "reads")
    results = _without_implied(function, op, op.results, "writes")
    implied = op.operands[len(operands) :]
    if len(results) != len(new.writes):
        raise _mismatch(function, op, "writes", new.writes, results)
    if new is not old and _layout(old, True) == _layout(new, True):
        for value, before, after in zip(results, old.writes, new.writes, strict=True):
            if after is not before and value.type is not after:
                raise _mismatch(function, op, "writes", new.writes, results)
    operands = _operands(function, op, old, new, operands)
    numbers: dict[int, int] = {}
    values = {False: iter(operands), True: iter(results)}
    for access in new.accesses:
        width = len(FILES[access.file][access.number : access.number + access.width])
        group = [next(values[access.written]) for _ in range(width)]
        number = _number(function, op, access, group)
        if access.position is not None and numbers.setdefault(access.position, number) != number:
            raise refusal(function, op, "it updates a register in place, so both must be the same")
    shape = _renumbered(function, op, new, numbers)
    for value, location in zip(operands[len(shape.reads) :], shape.kept, strict=True):
        if value and value.type is not location:
            problem = f"where its guard is false {location.name} keeps its value, which {value!r}"
            raise refusal(function, op, f"{problem} in {value.type.name} cannot be")
    op.operands = operands + implied
    op.kind, op.attrs["instruction"], op.trivia = shape.kind, shape.instruction, shape
    return shape is not old or None in operands


def _without_implied(function: Function, op: Op, values: list[Value], mask: str) -> list[Value]:
    implied = registers_in(op.attrs.get(mask, 0))
    named = max(len(values) - len(implied), 0)
    if len(values) - named < len(implied):
        raise _mismatch(function, op, f"{mask} by convention", implied, values)
    for value, location in zip(values[named:], implied, strict=True):
        if value and value.type is not location:
            problem = f"it {mask} {location.name} by convention, but {value!r} is in"
            raise refusal(function, op, f"{problem} {value.type.name}")
    return values[:named]


def _operands(function: Function, op: Op, old: Shape, new: Shape, given: list[Value]) -> list[Any]:
    """A value for each of `new.uses`, or None where the instruction's register decides."""
    locations = [value and value.type for value in given]
    if not any(given):
        return [None] * len(new.uses)
    if locations == new.uses:
        return given
    alike = _layout(old, False) == _layout(new, False) and len(old.uses) == len(new.uses)
    if alike and len(given) == len(new.uses):
        merged: list[Value | None] = []
        for value, before, after in zip(given, old.uses, new.uses, strict=True):
            if value and after is not before and value.type not in (before, after):
                raise _mismatch(function, op, "reads", new.uses, given)
            merged.append(None if value and value.type is before is not after else value)
        return merged
    if locations == old.uses or locations == new.reads:
        held = dict(zip(locations, given, strict=True))
        return [held.get(location) for location in new.uses]
    raise _mismatch(function, op, "reads", new.uses, given)


def _number(function: Function, op: Op, access: Access, group: Sequence[Value | None]) -> int:
    """The first register of the tuple that these values make."""
    first = access.number
    if group[0] and access.position is not None:
        first = group[0].type.number
    wanted = FILES[access.file][first : first + len(group)]
    if len(wanted) < len(group) or any(
        value and value.type is not location for value, location in zip(group, wanted, strict=True)
    ):
        found = ", ".join(f"{value!r} in {value.type.name}" for value in group if value)
        need = f"{len(group)} {access.file} registers in a row"
        if len(group) == 1 or access.position is None:
            need = wanted[0].name if access.position is None else f"one {access.file} register"
        raise refusal(function, op, f"found {found}, wanted {need}")
    if first != access.number and first % min(1 << (len(group) - 1).bit_length(), 4):
        raise refusal(function, op, f"{len(group)} registers cannot start at {wanted[0].name}")
    return first


def _renumbered(function: Function, op: Op, shape: Shape, numbers: dict[int, int]) -> Shape:
    if shape.instruction is None:
        return shape
    registers = shape.instruction.registers()
    wanted = [numbers.get(at, register.number) for at, register in enumerate(registers)]
    if wanted == [register.number for register in registers]:
        return shape
    try:
        return function.shapes.of(shape.instruction.renumbered(wanted))
    except EncodingError as error:
        raise refusal(function, op, str(error)) from None


def _mismatch(
    function: Function, op: Op, verb: str, wanted: Sequence[Location], found: Sequence[Value]
) -> Exception:
    named = ", ".join(location.name for location in wanted) or "nothing"
    values = ", ".join(f"{value!r} in {value.type.name}" for value in found if value) or "none"
    return refusal(function, op, f"the instruction {verb} {named}, but its values are {values}")

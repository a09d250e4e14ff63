"""Prints functions as MLIR. What an op's line owes to its word alone is put together once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import attrgetter

from treadle.ir.core import Block, Op, Value
from treadle.sass.dialect.editing import settle
from treadle.sass.dialect.function import BR, COND_BR, SWITCH, Function, edges, word_of
from treadle.sass.dialect.registers import spell
from treadle.sass.dialect.shapes import Shape
from treadle.sass.dialect.ssa import construct
from treadle.sass.isa import Control
from treadle.sass.isa.instruction import CONTROL_SHIFT, WORD
from treadle.sass.text import FORMAT
from treadle.sass.text.fields import guard_of, operands_of, quoted, sched_text
from treadle.support.memo import Memo

OPENING = f"module attributes {{sass.format = {FORMAT}}} {{\n"
CLOSING = "}\n"
_CONTROL_DIGITS = 6  # The first of `raw`'s high half. Three of their bits are no control bits.
_ODD_BITS = [1 << 4 * _CONTROL_DIGITS | odd & 1 | odd >> 1 << 22 for odd in range(8)]
_type_of = attrgetter("text")


def print_module(functions: Iterable[Function], just_lifted: bool = False) -> str:
    """Unless they are `just_lifted`, the functions are settled, and their values named anew."""
    return "".join([OPENING, *(print_function(each, just_lifted) for each in functions), CLOSING])


def print_function(function: Function, just_lifted: bool = False) -> str:
    if not just_lifted:
        settle(function)
        construct(function)
    facts = [f"sym_name = {quoted(function.name)}", f'arch = "{function.arch}"']
    sizes = {"registers": function.registers, "shared": function.shared, "stack": function.stack}
    facts += [f"{key} = {size}" for key, size in sizes.items() if size is not None]
    if (span := function.parameters) is not None:
        facts.append(f"parameters = [{span.start:#x}, {span.stop:#x}]")
    if not function.is_entry:
        facts.append("kernel = false")
    if function.lifted_from is not None:
        facts.append(f"lifted_from = {quoted(function.lifted_from)}")
    lines = [f'  "sass.func"() <{{{", ".join(facts)}}}> ({{\n']
    labels = _labels(function)
    led_to: set[Block] = set()
    for block in function.blocks:
        args = ", ".join([f"%{arg.name}: {arg.type.text}" for arg in block.args])
        lines.append(f"  ^{block.label}({args}):\n" if args else f"  ^{block.label}:\n")
        # Elsewhere, an argument's register is that of the values that it is given.
        states_inputs = bool(args) and (block not in led_to or block in function.subroutines)
        if states_inputs or block in labels:
            lines.append(_label(function, block, labels.get(block), states_inputs))
        _print_instructions(block, labels, lines)
        lines.append(_terminator(block))
        led_to.update(block.ops[-1].attrs.values())
    lines.append("  }) : () -> ()\n")
    return "".join(lines)


def _print_instructions(block: Block, labels: dict[Block, str], lines: list[str]) -> None:
    for op in block.ops[:-1]:
        shape, attrs = op.trivia, op.attrs
        if shape.flow or len(attrs) != 3 or "at" not in attrs:
            lines.append(_any_instruction(op, block, labels))
            continue
        name, fields, low, odd, tail, types = shape.text or parts_of(shape)
        sched, high = _CONTROLS[attrs["control"]]
        results, values = op.results, op.operands
        if len(results) == 1:
            names = f"    %{results[0].name} = "
        else:
            names = f"    {_names(results)} = " if results else "    "
        # Spelling out the commonest counts saves a tenth of the printer's time.
        if len(values) == 2:
            operands = f"%{values[0].name}, %{values[1].name}"
        elif len(values) == 1:
            operands = f"%{values[0].name}"
        elif len(values) == 3:
            operands = f"%{values[0].name}, %{values[1].name}, %{values[2].name}"
        else:
            operands = _names(values)
        lines.append(
            f"{names}{name}{operands}{_OFFSETS[attrs['at']]}{fields}{sched}"
            f"{low}{high[odd]}{tail}{types}\n"
        )


def parts_of(shape: Shape) -> tuple[str, str, str, int, str, str]:
    """What an op's line owes to its word: its name, `guard` and `operands`, `raw` around the
    control code, and its types."""
    instruction, word = shape.instruction, shape.word
    assert instruction
    fields = f', operands = "{", ".join(operands_of(instruction))}"'
    digits = word.to_bytes(WORD).hex()
    shape.text = parts = (
        _OPENINGS[shape.kind.name],
        f', guard = "{guard_of(instruction)}"{fields}' if instruction.guard else fields,
        f", raw = #sass.raw<0x{digits[16:]}, 0x",
        word >> CONTROL_SHIFT - 1 & 1 | word >> 125 & 6,
        f"{digits[_CONTROL_DIGITS:16]}>}} : ",
        _SIGNATURES[(*map(_type_of, shape.uses), "->", *map(_type_of, shape.writes))],
    )
    return parts


def _control_parts(control: Control) -> tuple[str, list[str]]:
    """`sched`, and the first digits of `raw`'s high half for each value of their other bits."""
    bits = control.bits >> CONTROL_SHIFT - 1
    digits = [hex(bits | odd)[3:] for odd in _ODD_BITS]
    return f", sched = {sched_text(control)}", digits


def _signature(types: tuple[str, ...]) -> str:
    """`types` are the operands', an arrow, and the results'."""
    at = types.index("->")
    results = types[-1] if len(types) == at + 2 else f"({', '.join(types[at + 1 :])})"
    return f"({', '.join(types[:at])}) -> {results}"


_CONTROLS, _SIGNATURES = Memo(_control_parts), Memo(_signature)
_OPENINGS, _OFFSETS = Memo[str, str]('"{}"('.format), Memo[int, str](") {{at = {:#x}".format)


def _any_instruction(op: Op, block: Block, labels: dict[Block, str]) -> str:
    shape, attrs, end = op.trivia, op.attrs, block.ops[-1]
    branches = op is block.ops[-2] and "taken" in end.attrs
    fields = [f"at = {attrs['at']:#x}"] if "at" in attrs else []
    if instruction := shape.instruction:
        operands = operands_of(instruction)
        last = len(instruction.operands) - 1
        if branches:
            del operands[last]
        elif target := attrs.get("target"):
            operands[last] = labels.get(target, target)
        elif shape.distance is not None:
            operands[last] = f".{shape.distance:+#x}"
        fields += [f'guard = "{guard_of(instruction)}"'] * bool(instruction.guard)
        fields += [f'operands = "{", ".join(operands)}"'] * bool(operands)
        fields.append(f"sched = {sched_text(attrs['control'])}")
    fields += [f'{key} = "{spell(attrs[key])}"' for key in ("reads", "writes") if attrs.get(key)]
    if "relocation" in attrs:
        fields.append(f"relocation = {quoted(attrs['relocation'])}")
    high, low = divmod(word_of(op), 1 << 64)
    fields.append(f"raw = #sass.raw<{low:#018x}, {high:#018x}>")
    names, types = _names(op.results), [value.type.text for value in op.results]
    if branches and end.kind is COND_BR:
        names, types = f"%taken_{block.label}", ["i1"]
    signature = _SIGNATURES[(*[value.type.text for value in op.operands], "->", *types)]
    call = f'"{op.name}"({_names(op.operands)}) {{{", ".join(fields)}}} : {signature}'
    return f"    {names} = {call}\n" if names else f"    {call}\n"


def _terminator(block: Block) -> str:
    end = block.ops[-1]
    if end.kind is BR or end.kind is COND_BR:
        targets = ", ".join(
            [
                f"^{to.label}({_names(values)} : {_types(values)})" if values else f"^{to.label}"
                for to, values in edges(block)
            ]
        )
        condition = f"%taken_{block.label}, " if end.kind is COND_BR else ""
        return f"    {end.name} {condition}{targets}\n"
    successors = ""
    if end.kind is SWITCH:
        successors = f"[{', '.join(f'^{to.label}' for to in end.attrs.values())}]"
    return (
        f'    "{end.name}"({_names(end.operands)}){successors} : ({_types(end.operands)}) -> ()\n'
    )


def _labels(function: Function) -> dict[Block, str]:
    """Names for the blocks whose addresses matter to more than a branch."""
    named = {function.blocks[0], *function.subroutines}
    for block in function.blocks:
        named.update([op.attrs["target"] for op in block.ops if "target" in op.attrs])
        if block.ops[-1].kind is SWITCH:
            named.update(block.successors())
    labels: dict[str, Block] = {}
    for block in function.blocks:
        if block in named:
            name = f"L_{function.origins[block]:x}" if block in function.origins else ""
            labels[name if name and name not in labels else f"L__{block.label}"] = block
    return {block: name for name, block in labels.items()}


def _label(function: Function, block: Block, name: str | None, states_inputs: bool) -> str:
    fields = [f'name = "{name}"'] if name else []
    if block in function.origins:
        fields.append(f"at = {function.origins[block]:#x}")
    if block in function.subroutines:
        fields.append(f"subroutine = {quoted(function.subroutines[block])}")
    if states_inputs:
        fields.append(f'inputs = "{", ".join(arg.type.name for arg in block.args)}"')
    return f'    "sass.label"() {{{", ".join(fields)}}} : () -> ()\n'


def _names(values: Sequence[Value]) -> str:
    return "%" + ", %".join([value.name for value in values]) if values else ""  # type: ignore[misc]


def _types(values: Sequence[Value]) -> str:
    return ", ".join([value.type.text for value in values])

"""Reads lifted MLIR, as printed, as edited by hand, or as mlir-opt has printed it again.

`raw` only tells the reader what an op was before any edit. The op is built from its other
fields, and `settle` then weighs them against each other.
"""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from treadle.ir.core import Block, Op, Value
from treadle.sass.containers.chips import chip_named
from treadle.sass.dialect.consistency import BRANCH_TARGET
from treadle.sass.dialect.editing import settle
from treadle.sass.dialect.function import (
    BR,
    COND_BR,
    END,
    LEPC,
    SWITCH,
    Function,
    edges,
    terminator,
    word_of,
)
from treadle.sass.dialect.registers import BY_NAME, Location
from treadle.sass.dialect.shapes import CONTROLS, WITHOUT_CONTROL
from treadle.sass.isa.instruction import CONTROL_SHIFT
from treadle.sass.text import FORMAT, fields
from treadle.sass.text.instructions import read_instruction
from treadle.sass.text.printer import parts_of
from treadle.sass.text.syntax import NAMES, Line, Parser, Statement, WrittenBlock
from treadle.support.errors import Error
from treadle.support.garbage import collector_paused
from treadle.support.source import Source, Span

_TERMINATORS = {kind.name for kind in (BR, COND_BR, SWITCH, END)}
_REGISTER_NAME = re.compile(r"U?[RP][0-9]+(?=_|$)")
_new = object.__new__  # Filling the slots is quicker than the constructor.

_FACTS = ["sym_name", "arch", "registers", "shared", "stack", "parameters", "kernel", "lifted_from"]


class Read(NamedTuple):
    """`raws` has the `raw` that the text gives each op, which an edit has perhaps outdated."""

    functions: list[Function]
    raws: dict[Op, int]


def read_module(source: Source) -> Read:
    """The functions are settled."""
    with collector_paused():
        return _read(Parser(source))


def _read(parser: Parser) -> Read:
    head, written = parser.module()
    head.allow(["sass.format"])
    version = head.read("sass.format", fields.read_number)
    if version not in (None, FORMAT):
        problem = f"this is format {version}, but this Treadle reads only up to {FORMAT}"
        raise head.fault(problem, "sass.format")
    if not written:
        raise Error(f"{parser.source.path}: error: the file holds no sass.func")
    raws: dict[Op, int] = {}
    return Read([_Reader(parser, each, raws).read(blocks) for each, blocks in written], raws)


class _Reader:
    def __init__(self, parser: Parser, head: Statement, raws: dict[Op, int]) -> None:
        head.allow(_FACTS)
        name, arch = (head.read(key, fields.read_string) for key in ("sym_name", "arch"))
        if name is None or arch is None:
            raise head.fault("a sass.func needs a sym_name and an arch")
        registers = head.read("registers", fields.read_number)
        parameters = head.read("parameters", fields.read_range)
        is_entry = head.read("kernel", fields.read_truth) is not False
        try:
            self.function = Function(name, chip_named(arch), registers, parameters, is_entry)
        except Error as error:
            raise head.fault(str(error).removeprefix("error: "), "arch") from None
        self.function.shared = head.read("shared", fields.read_number)
        self.function.stack = head.read("stack", fields.read_number)
        self.function.lifted_from = head.read("lifted_from", fields.read_string)
        self.parser = parser
        self.raws = raws
        self.values: dict[str, Value] = {}
        self.blocks: dict[str, Block] = {}
        self.labels: dict[str, Block | str] = {LEPC: LEPC}
        self.users: list[tuple[Op, Statement, list[str]]] = []
        self.unedited: list[tuple[Op, Line, list[str]]] = []  # All but their operands, perhaps.

    def read(self, written: list[WrittenBlock]) -> Function:
        function = self.function
        for each in written:
            self._begin(each)
        for block, each in zip(function.blocks, written, strict=True):
            self._fill(block, each)
        self._connect_unedited()
        for op, statement, names in self.users:
            try:
                op.operands = [self.values[name] for name in names]
            except KeyError:
                op.operands = [self._value(statement, name) for name in names]
        self._place_arguments(written)
        for op, statement, _ in self.users:
            if statement.types and statement.name != COND_BR.name:
                _check_types(op, statement)
        settle(function)
        for op, statement, _ in self.users:
            if op.trivia and op.trivia.instruction and word_of(op) != self.raws.get(op):
                _check_legal(function, op, statement)
        return function

    def _connect_unedited(self) -> None:
        """Those whose operands are not in the registers of their word join the other users."""
        value_named = self.values.get
        for op, line, names in self.unedited:
            op.operands = operands = []
            for name, location in zip(names, op.trivia.uses, strict=True):
                value = value_named(name)
                if value is None or value.type is not location:
                    self.users.append((op, self.parser.in_full(line), names))
                    break
                operands.append(value)

    def _value(self, statement: Statement, name: str) -> Value:
        value = self.values.get(name) or self.values.get(f"{name}#0")
        if value is None:
            raise statement.fault(f"nothing defines a register's value %{name}", f"%{name}")
        return value

    def _define(self, statement: Statement, name: str, location: Location | None) -> Value:
        """A name such as `%R4_10` says what register the value is in."""
        if name in self.values:
            raise statement.fault(f"%{name} is defined twice", f"%{name}")
        if not (location and name.startswith(f"{location.name}_")):
            found = _REGISTER_NAME.match(name)
            if found and "#" not in name:
                location = BY_NAME.get(found[0])
                if location is None:
                    raise statement.fault(f"there is no register {found[0]}", f"%{name}")
        value = self.values[name] = Value(location, name)  # type: ignore[arg-type]
        return value

    def _begin(self, written: WrittenBlock) -> None:
        head, _, statements = written
        if head.name in self.blocks:
            raise head.fault(f"^{head.name} is defined twice")
        block = self.blocks[head.name] = Block((), (), f"bb{len(self.blocks)}")
        self.function.blocks.append(block)
        block.args = [self._define(head, name, None) for name in head.results]
        if statements and _name(statements[0]) == "sass.label":
            self._label(block, self.parser.in_full(statements.pop(0)))
        if not statements or _name(statements[-1]) not in _TERMINATORS:
            problem = "a block must end in cf.br, cf.cond_br, sass.switch or sass.exit"
            raise self.parser.in_full(statements[-1] if statements else head).fault(problem)

    def _label(self, block: Block, label: Statement) -> None:
        label.allow(["name", "at", "subroutine", "inputs"])
        if (name := label.read("name", fields.read_string)) is not None:
            if not re.fullmatch(r"L_\w+", name) or name in self.labels:
                raise label.fault("a label needs a name of its own that starts with L_", "name")
            self.labels[name] = block
        if (at := label.read("at", fields.read_number)) is not None:
            self.function.origins[block] = at
        if (symbol := label.read("subroutine", fields.read_string)) is not None:
            self.function.subroutines[block] = symbol
        if (inputs := label.read("inputs", fields.read_registers)) is not None:
            pairs = list(zip(block.args, inputs, strict=False))
            if len(inputs) != len(block.args) or any(a.type not in (None, r) for a, r in pairs):
                raise label.fault("these are not the registers of the block's arguments", "inputs")
            for arg, location in pairs:
                arg.type = location

    def _fill(self, block: Block, written: WrittenBlock) -> None:
        end = self.parser.in_full(written.statements[-1])
        condition, aimless = None, None
        for each in written.statements[:-1]:
            if not isinstance(each, Statement) and (plain := self._unedited(each)):
                block.ops.append(plain)
                continue
            statement = self.parser.in_full(each)
            if statement.name in _TERMINATORS or statement.name == "sass.label":
                place = "start" if statement.name == "sass.label" else "end"
                raise statement.fault(f"{statement.name} can only {place} a block")
            names = statement.results
            op, raw, locations, needs_target = read_instruction(
                self.function, statement, self.labels
            )
            if needs_target:
                aimless = statement
                if len(names) == 1:
                    condition, names = names[0], []
            if len(names) != len(locations):
                wanted = ", ".join(location.name for location in locations) or "nothing"
                if op.trivia.flow == "branch":
                    raise statement.fault(BRANCH_TARGET, "operands")
                raise statement.fault(f"found {len(names)} results, but it writes {wanted}")
            for name, location in zip(names, locations, strict=True):
                op.results.append(value := self._define(statement, name, location))
                value.op = op
            if raw is not None:
                self.raws[op] = raw
            self.users.append((op, statement, statement.operands))
            block.ops.append(op)
        if aimless and end.name not in (BR.name, COND_BR.name):
            raise aimless.fault(BRANCH_TARGET)
        block.ops.append(self._terminator(block, end, condition, bool(aimless)))

    def _unedited(self, line: Line) -> Op | None:
        """The op, if the line says just what the printer would of its `raw`."""
        _, results, name, operands, at, own, sched, low, high, types = line.groups()
        raw = int(high + low, 16)
        shape, control = self.function.shapes[raw & WITHOUT_CONTROL], CONTROLS[raw >> CONTROL_SHIFT]
        if shape.flow:
            return None
        parts = shape.text or parts_of(shape)
        if name != parts[0] or own != parts[1] or types != parts[-1]:
            return None
        defined = results[1:].split(", %") if results else ()
        used = operands[1:].split(", %") if operands else []
        if len(defined) != len(shape.writes) or len(used) != len(shape.uses):
            return None
        if sched != fields.sched_text(control):
            return None
        op, values = _new(Op), self.values
        op.results = []
        for name, location in zip(defined, shape.writes, strict=True):
            if name in values or name.partition("_")[0] != location.name:
                for value in op.results:
                    del values[value.name]  # type: ignore[arg-type]
                return None
            values[name] = value = _new(Value)
            value.type, value.name, value.op = location, name, op
            op.results.append(value)
        op.kind, op.trivia, op.regions = shape.kind, shape, ()
        op.attrs = {"instruction": shape.instruction, "control": control, "at": int(at, 16)}
        op.span = tuple.__new__(Span, (self.parser.source, line.start(1), line.end()))
        self.raws[op] = raw
        self.unedited.append((op, line, used))
        return op

    def _terminator(self, block: Block, end: Statement, condition: str | None, jumps: bool) -> Op:
        end.allow(["operandSegmentSizes"] * (end.name == COND_BR.name))
        for name in end.successors:
            if name not in self.blocks:
                raise end.fault(f"there is no block ^{name}", f"^{name}")
        successors, operands = [self.blocks[name] for name in end.successors], end.operands
        wanted = {BR.name: 1, COND_BR.name: 2, END.name: 0}.get(end.name, len(successors) or 1)
        if len(successors) != wanted or end.results:
            raise end.fault(f"{end.name} has {wanted} successors and no result")
        if end.name == COND_BR.name:
            if not jumps or operands[:1] != [condition]:
                raise end.fault("the condition must be the result of the branch just before it")
            op, operands = terminator(successors[0], successors[1]), operands[1:]
        elif end.name == SWITCH.name:
            guarded = len(successors) > 1 and block.ops and block.ops[-1].trivia.is_conditional
            op = terminator(None, successors.pop() if guarded else None, successors)
        elif jumps:
            op = terminator(taken=successors[0])
        else:
            op = terminator(next=successors[0] if successors else None)
        op.span = end.span
        self.users.append((op, end, operands))
        return op

    def _place_arguments(self, written: list[WrittenBlock]) -> None:
        """An argument whose name does not say its register has that of the values it is given."""
        blocks = self.function.blocks
        if any(arg.type is None for block in blocks for arg in block.args):
            receivers: dict[Value, list[Value]] = {}
            for to, values in (edge for block in blocks for edge in edges(block)):
                for value, arg in zip(values, to.args, strict=False):
                    receivers.setdefault(value, []).append(arg)
            known = [value for value in receivers if value.type]
            for value in known:
                for arg in receivers.get(value, ()):
                    if arg.type is None:
                        arg.type = value.type
                        known.append(arg)
        for block, (head, types, _) in zip(blocks, written, strict=True):
            for arg, text in zip(block.args, types, strict=True):
                if arg.type is None:
                    raise head.fault(f"nothing says what register {arg!r} is in", repr(arg))
                if arg.type.text != text:
                    raise head.fault(
                        f"{arg!r} is in {arg.type.name}, so it is no {text}", repr(arg)
                    )


def _check_legal(function: Function, op: Op, statement: Statement) -> None:
    """For an edited op. Whatever was lifted must come back, legal or not."""
    if not function.isa.allows(word_of(op)):
        problem = "the chip does not allow this instruction that stall, yield and reuse"
        raise statement.fault(problem, "sched")
    for file, number, width, *_ in op.trivia.accesses:
        if file == "R" and width in (2, 4) and number % width:
            raise statement.fault(f"{width} registers cannot start at R{number}", "operands")


def _name(written: Statement | Line) -> str:
    return written.name if isinstance(written, Statement) else written[3][1:-2]


@cache
def _types(text: str) -> list[str]:
    return [name for name in NAMES.findall(text) if name != "i1"]


def _check_types(op: Op, statement: Statement) -> None:
    assert statement.types
    found = [value.type.text for value in op.operands]
    found.append("->")
    found += [value.type.text for value in op.results]
    if found != _types(statement.types):
        operands, _, results = ", ".join(found).partition("->")
        wanted = f"({operands.strip(', ')}) -> ({results.strip(', ')})"
        raise statement.fault(f"its values have the types {wanted}", statement.types)

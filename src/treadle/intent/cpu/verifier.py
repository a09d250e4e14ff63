"""Checks that a CPU program is whole and well formed, with nothing but the program at hand."""

from __future__ import annotations

from treadle.intent.cpu import ops as cpu
from treadle.ir.core import Block, Op, Value
from treadle.loom.types import I64, Shaped

_ROLES = {
    cpu.MAP: {"parallel", "ordered"},
    cpu.REDUCE: {"parallel", "reduce"},
    cpu.SCAN: {"parallel", "scan"},
    cpu.PRODUCT: {"parallel", "m", "n", "reduce"},
    cpu.HOLDS: {"parallel"},
}


class InvalidProgram(AssertionError):
    """A fault of the compiler's, never of a kernel's author."""


def verify(program: Op) -> None:
    _block(program.regions[0].entry, set(), program, None)


def _require(condition: object, op: Op, what: str) -> None:
    if not condition:
        raise InvalidProgram(f"{op.name} at {op.span}: {what}")


def _block(block: Block, outer: set[Value], program: Op, statement: Op | None) -> None:
    known = {*outer, *block.args}
    for op in block.ops:
        _require(known.issuperset(op.uses()), op, "uses a value that is not in scope")
        _require(not op.name.startswith("kir."), op, "belongs to KIR")
        _require((op.kind.effect == "terminator") == (op is block.ops[-1]), op, "is out of place")
        if op.kind in _ROLES or op.kind in (cpu.TASKS, cpu.BUFFER):
            _require(statement is None, op, "is inside a statement")
        if op.kind in _ROLES:
            _statement(op, program["capabilities"])
        elif op.kind in cpu.ACCESSES:
            view, element = op["view"].type, (op.results or op.operands)[0].type
            _require(isinstance(view, Shaped) and view.element is element, op, "has the wrong type")
            _require(
                [x.type for x in op["indices"]] == [I64] * len(view.shape), op, "has wrong indices"
            )
        for region in op.regions:
            _block(region.entry, known, program, op if op.kind in _ROLES else statement)
        known.update(op.results)


def _statement(op: Op, capabilities: cpu.Capabilities) -> None:
    roles, rank = op["roles"], len(op["roles"])
    _require(len(op["starts"]) == len(op["extents"]) == rank, op, "has a ragged box")
    _require(_ROLES[op.kind].issuperset(roles), op, "has an axis of the wrong role")
    _require("lanes" not in op.attrs or roles[op["lanes"]] != "ordered", op, "has ordered lanes")
    for block in cpu.indexed(op):
        _require([arg.type for arg in block.args[:rank]] == [I64] * rank, op, "takes no point")
    yields = [[x.type for x in region.entry.ops[-1].operands] for region in op.regions]
    taken = [[arg.type for arg in region.entry.args] for region in op.regions]
    if op.kind in (cpu.REDUCE, cpu.SCAN):
        held = [value.type for value in op["identities"]]
        agree = yields[0] == yields[1] == taken[2][rank:] == held and taken[1] == held * 2
        _require(agree, op, "has regions that disagree on types")
    elif op.kind is cpu.PRODUCT:
        _require({"m", "n", "reduce"} <= {*roles}, op, "lacks an axis")
        _require(
            yields[0] == yields[1] == taken[2][rank:], op, "has regions that disagree on types"
        )
        name = op["microprogram"]
        _require(name in cpu.MICROPROGRAMS, op, "has an unknown microprogram")
        _require(capabilities.allows(name), op, f"needs {cpu.MICROPROGRAMS[name].needs}")

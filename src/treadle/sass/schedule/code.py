"""A function as the hardware sees it: words, and where control goes from each.

Everything is read from the lowered bytes. Only what a cubin keeps beside them is taken from the
function: symbols, jump tables, relocations and the register count. Instructions are numbered
from 0, and a block is known by its first.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable
from itertools import pairwise

from treadle.ir.core import Op
from treadle.ir.graph import reverse_postorder
from treadle.sass.dialect import Function, Shape
from treadle.sass.dialect.flow import reached
from treadle.sass.dialect.shapes import CONTROLS, JUMPS, WITHOUT_CONTROL, WORD
from treadle.sass.isa import Instruction, format_instruction, words
from treadle.sass.isa.instruction import CONTROL_SHIFT
from treadle.sass.lowering import Lowered, lower
from treadle.support.errors import Error
from treadle.support.lazy import lazy


class Rejected(Error):
    """Code that is wrong, or beyond proof. `reason` can follow the kernel's name and a colon."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"error: {self.args[0]}: {self.reason}"


def snapshot(function: Function, settled: bool = True) -> Code:
    """The function as it is now. Say `settled=False` if it was edited and not yet settled."""
    return Code(lower(function, settled))


def key_of(op: Op) -> Hashable:
    """What an op has in common with itself in another version of its function."""
    key: Hashable = op.attrs.get("at", op)
    return key


def instruction_of(shape: Shape) -> Instruction:
    assert shape.instruction
    return shape.instruction


class Code:
    """Later edits to the function do not show here. Ask `require_known` before the flow."""

    def __init__(self, lowered: Lowered) -> None:
        function = lowered.function
        self.name = function.name
        self.arch = function.arch
        self.isa = function.isa
        self.registers = function.registers
        self.is_entry = function.is_entry
        self.ops = list(lowered.addresses)
        self.keys = [op.attrs.get("at", op) for op in self.ops]
        code, shapes = words(lowered.code), function.shapes
        self.shapes = [shapes[word & WITHOUT_CONTROL] for word in code]
        self.controls = [CONTROLS[word >> CONTROL_SHIFT] for word in code]
        self.symbols = [lowered.starts[block] // WORD for block in function.subroutines]
        self.relocations: dict[int, str] = {
            at: op.attrs["relocation"] for at, op in enumerate(self.ops) if "relocation" in op.attrs
        }
        self.tables = {
            lowered.addresses[block.ops[-2]] // WORD: [
                lowered.starts[case] // WORD for name, case in cases.items() if name != "next"
            ]
            for block in function.blocks
            if "case0" in (cases := block.ops[-1].attrs)
        }

    def describe(self, at: int) -> str:
        """An instruction's text, with the offset that it was lifted from."""
        key, instruction = self.keys[at], self.shapes[at].instruction
        text = format_instruction(instruction, at * WORD) if instruction else "the word"
        return f"'{text}' at {key:#06x}" if isinstance(key, int) else f"the new '{text}'"

    def rejection(self, at: int, problem: str) -> Rejected:
        return Rejected(self.name, f"{self.describe(at)} {problem}")

    def require_known(self) -> None:
        """Rejects code whose effects or whose flow cannot be told."""
        for at in self.special:
            shape = self.shapes[at]
            if shape.flow == "unknown":
                raise self.rejection(at, f"is no known instruction of {self.arch}")
            if shape.flow in ("indirect", "branch") and not self.destinations(at):
                raise self.rejection(at, "goes to a place that is not known")

    @lazy
    def special(self) -> list[int]:
        """The instructions that jump, hold an address or are unknown."""
        return [at for at, shape in enumerate(self.shapes) if shape.flow]

    @lazy
    def targets(self) -> dict[int, int]:
        """The instruction that each word points at, where it is one of this code."""
        found = {}
        for at in self.special:
            distance = self.shapes[at].distance
            if distance is not None and not distance % WORD and at not in self.relocations:
                found[at] = at + distance // WORD
        return {at: to for at, to in found.items() if 0 <= to < len(self.shapes)}

    def destinations(self, at: int) -> list[int]:
        """Where a branch or a direct call goes when it is taken."""
        shape = self.shapes[at]
        if shape.flow == "indirect":
            return self.tables.get(at, [])
        by_pointer = shape.flow == "call" and any(a.file[-1] == "R" for a in shape.accesses)
        is_direct = shape.flow in ("branch", "call") and at in self.targets and not by_pointer
        return [self.targets[at]] if is_direct else []

    @lazy
    def calls(self) -> dict[int, int | None]:
        """Each call's subroutine, or None if that is out of sight.

        A CALL to no subroutine is a mere branch: ptxas leaves long loops so.
        """
        found = {
            at: next(iter(self.destinations(at)), None)
            for at in self.special
            if self.shapes[at].flow == "call"
        }
        return {at: to for at, to in found.items() if to is None or to in self.symbols}

    @lazy
    def ends(self) -> dict[int, int]:
        """Each block's last instruction, in the order of the code."""
        size = len(self.shapes)
        starts = {0, size, *self.symbols, *self.targets.values()}
        starts.update(at + 1 for at in self.special if self.shapes[at].flow in JUMPS)
        starts.update(case for table in self.tables.values() for case in table)
        ordered = sorted(starts)
        return {start: after - 1 for start, after in pairwise(ordered)}

    def block_of(self, at: int) -> int:
        return self._starts[bisect_right(self._starts, at) - 1]

    @lazy
    def _starts(self) -> list[int]:
        return list(self.ends)

    @lazy
    def local(self) -> dict[int, list[int]]:
        """Each block's successors, where a call leads to the next block and a return nowhere."""
        found = {}
        for start, end in self.ends.items():
            shape = self.shapes[end]
            jumps = shape.flow in JUMPS and end not in self.calls
            found[start] = list(self.destinations(end)) if jumps else []
            # Only a trap, or a call that never returns, is followed by a subroutine.
            stops = end + 1 in self.symbols and instruction_of(shape).mnemonic in ("BPT", "CALL")
            if (not jumps or shape.is_conditional) and end + 1 in self.ends and not stops:
                found[start].append(end + 1)
        return found

    def onward(self, start: int) -> list[int]:
        """A block's successors, where a call leads both into its callee and past it."""
        callee = self.calls.get(self.ends[start])
        return self.local[start] + ([] if callee is None else [callee])

    @lazy
    def bodies(self) -> dict[int, list[int]]:
        """The blocks of the entry and of each subroutine, without those of their callees."""
        roots = [root for root in (0, *self.symbols) if root in self.ends]
        return {root: reverse_postorder(root, self.local.__getitem__) for root in roots}

    @lazy
    def returns(self) -> dict[int, list[int]]:
        """The blocks that end in a return, for each of `bodies`."""
        return {
            root: [start for start in body if self.shapes[self.ends[start]].flow == "return"]
            for root, body in self.bodies.items()
        }

    @lazy
    def exposed(self) -> list[int]:
        """The entry, and the subroutines that something else than a direct call may enter."""
        called = set(self.calls.values())
        by_pointer = any(to is None and at not in self.relocations for at, to in self.calls.items())
        return [root for root in self.bodies if by_pointer or root not in called]

    @lazy
    def departures(self) -> list[int]:
        """The calls and returns that lead to code out of sight, which may use any register."""
        returns = {self.ends[start] for root in self.exposed for start in self.returns[root]}
        return sorted(returns.union(at for at, to in self.calls.items() if to is None))

    @lazy
    def successors(self) -> dict[int, list[int]]:
        """Each block's successors, through calls and back from returns."""
        found = {start: list(successors) for start, successors in self.local.items()}
        for start, end in self.ends.items():
            if (callee := self.calls.get(end)) is not None:
                found[start] = [callee, *self.local[start] * self.shapes[end].is_conditional]
                for last in self.returns[callee]:
                    found[last] += self.local[start]
        return found

    @lazy
    def order(self) -> list[int]:
        """The blocks that can run, in reverse postorder."""
        return reached(self.exposed[::-1], self.successors.__getitem__)

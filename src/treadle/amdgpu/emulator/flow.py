"""The instructions that a kernel can reach, as a control-flow graph.

Compilers call and jump far through a register that they compute from `s_getpc_b64`, and return
through the one that the call wrote. A jump whose target is not plain to see may go to any address
that was formed so, that a relocation names, or that follows a call; any other is a fault.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from treadle.amdgpu.isa import Instruction, Isa, Operand, Unknown
from treadle.amdgpu.isa.constants import signed
from treadle.amdgpu.objects import CodeObject
from treadle.ir.graph import reverse_postorder
from treadle.support import elf

UNKNOWN = "unknown"
BARRIERS = "s_barrier", "s_barrier_wait"
CALLS = "s_call_b64", "s_swappc_b64"
INDIRECT = "s_setpc_b64", "s_swappc_b64"
ENDS = "s_endpgm", "s_endpgm_saved", "s_endpgm_ordered_ps_done"
_NO_WAY_ON = {*ENDS, *CALLS, *INDIRECT, "s_branch", "s_code_end", UNKNOWN}
_SUMS = "s_add_u32", "s_add_co_u32", "s_add_nc_u64"


class Effects(NamedTuple):
    """Sets of registers as bits. `idle` ones are read in lanes that are off, too."""

    reads: int = 0
    writes: int = 0
    idle: int = 0


class Step:
    """An instruction at its address, with what the analyses find to hold just before it.

    `active` and `idle` have a bit for each register whose value may yet be needed, in the lanes
    that EXEC has on and off, and `wanted` for each that may go into an address. `full` is whether
    EXEC has all lanes on. `mode` is the MODE register's low byte, or None if paths disagree.
    `kernarg` is the pair of registers that came with the arguments' address, if it still has it.
    """

    __slots__ = (
        "active",
        "address",
        "effects",
        "full",
        "idle",
        "instruction",
        "kernarg",
        "mode",
        "wanted",
    )

    def __init__(self, address: int, instruction: Instruction | Unknown) -> None:
        self.address = address
        if isinstance(instruction, Unknown):
            instruction = Instruction(UNKNOWN, "", instruction.code, (), {})
        self.instruction = instruction
        self.active = self.idle = -1
        self.wanted = 0
        self.effects = Effects()
        self.full = False
        self.kernarg: int | None = None
        self.mode: int | None = None

    @property
    def following(self) -> int:
        return self.address + self.instruction.size

    @property
    def target(self) -> int | None:
        last = self.instruction.operands[-1:]
        return self.address + last[0].value if last and last[0].kind == "branch" else None


class BasicBlock:
    """Its sets of registers hold at its end. `is_open` if it ends in a jump to who knows where."""

    def __init__(self, steps: list[Step]) -> None:
        self.steps = steps
        self.address = steps[0].address
        self.successors: list[BasicBlock] = []
        self.is_open = False
        self.active = self.idle = -1
        self.wanted = 0


def blocks_of(code_object: CodeObject, isa: Isa, entry: int) -> list[BasicBlock]:
    """In reverse postorder."""
    steps, leaders, taken = _explore(code_object, isa, entry)
    blocks = {}
    for address in leaders:
        run = [steps[address]]
        while not _ends_block(run[-1]) and run[-1].following not in leaders:
            run.append(steps[run[-1].following])
        blocks[address] = BasicBlock(run)
    for block in blocks.values():
        last = block.steps[-1]
        targets = _direct(last)
        if last.instruction.name in INDIRECT:
            targets = [to for step, to in _formed(block.steps) if step is last and to in blocks]
            block.is_open = not targets
        block.successors = [blocks[to] for to in (sorted(taken) if block.is_open else targets)]
    return reverse_postorder(blocks[entry], lambda block: block.successors)


def operands_of(instruction: Instruction) -> list[Operand]:
    """The registers that it names or implies."""
    return [
        operand
        for part in instruction.halves or (instruction,)
        for operand in (*part.operands, *part.implicit)
        if operand.kind in ("vgpr", "scalar")
    ]


def address_of(instruction: Instruction) -> Operand | None:
    """The VGPRs of an access whose address is just them plus a scalar."""
    encoding, modifiers = instruction.encoding, instruction.modifiers
    plain = modifiers.get("offen") and not (modifiers.get("idxen") or modifiers.get("offset"))
    if encoding in ("GLOBAL", "FLAT", "DS") or (encoding == "MUBUF" and plain):
        return instruction.get("addr") or instruction.get("vaddr")
    return None


def _explore(
    code_object: CodeObject, isa: Isa, entry: int
) -> tuple[dict[int, Step], set[int], set[int]]:
    """Every step, the addresses where blocks begin, and those that a register may jump to."""
    code = [
        range(segment.address, segment.address + segment.size, 4)
        for segment in code_object.segments
        if segment.flags & elf.PF_X
    ]

    def is_code(address: int) -> bool:
        return any(address in segment for segment in code)

    steps: dict[int, Step] = {}
    leaders, taken, pending = {entry}, set[int](), [entry]
    while pending:
        address, run = pending.pop(), list[Step]()
        while address not in steps and not (run and _ends_block(run[-1])):
            found = isa.decode(code_object.image, address) if is_code(address) else Unknown(b"")
            run.append(steps.setdefault(address, Step(address, found)))
            address += found.size
        if not run:
            continue
        last = run[-1]
        pointed = [to for _, to in _formed(run)]
        if last.instruction.name in CALLS:
            pointed.append(last.following)
            pointed += [r.symbol.value + r.addend for r in code_object.relocations]
        pointed = list(filter(is_code, pointed))
        taken.update(pointed)
        leaders.update(onward := [*_direct(last), *pointed])
        pending += onward
    return steps, leaders, taken


def _ends_block(step: Step) -> bool:
    name = step.instruction.name
    return name in _NO_WAY_ON or name in BARRIERS or step.target is not None


def _direct(step: Step) -> list[int]:
    onward = [] if step.instruction.name in _NO_WAY_ON else [step.following]
    return onward if step.target is None else [*onward, step.target]


def _formed(steps: Sequence[Step]) -> Iterator[tuple[Step, int]]:
    """The steps that add to a program counter, or that jump to one, each with that address."""
    held: dict[int, int] = {}
    for step in steps:
        name, operands = step.instruction.name, step.instruction.operands
        if not held and name != "s_getpc_b64":
            continue
        sources = [o for o in operands if o.role == "read"]
        bases = [held[o.value] for o in sources if o.kind == "scalar" and o.value in held]
        added = [signed(o.value % 2**32, 32) for o in sources if o.kind in ("literal", "constant")]
        for operand in operands:
            if operand.kind == "scalar" and operand.role != "read":
                for number in range(operand.value, operand.value + operand.count):
                    held.pop(number, None)
        if name == "s_getpc_b64":
            held[operands[0].value] = step.following
        elif name in _SUMS and bases and added:
            held[operands[0].value] = bases[0] + added[0]
            yield step, bases[0] + added[0]
        elif name in INDIRECT and bases:
            yield step, bases[0]

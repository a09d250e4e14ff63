"""What a function sets up on entry, and which functions can fail."""

from __future__ import annotations

from collections.abc import Container, Mapping

from treadle.codegen.builder import Function, Lanes
from treadle.ir.core import Op, Value

STACK_BUDGET = 128 * 1024
OUT_OF_MEMORY = -1


def size_of(alloca: Op) -> int:
    """A size past any address space is cut to one that adds up safely and is still refused."""
    return min(int(alloca["byte_length"].op["value"]) % (1 << 64), 1 << 60)


def alignment_of(alloca: Op) -> int:
    """Anything that may hold whole vectors starts on a cache line."""
    return max(int(alloca.get("base_alignment", 1)), 64 if size_of(alloca) >= 64 else 16)


def allocate(function: Function, alignment: int, size: Lanes) -> Lanes:
    function.unit.declare("declare noalias ptr @aligned_alloc(i64, i64) nounwind")
    function.unit.declare("declare void @free(ptr) nounwind")
    return function.call("ptr", 1, "aligned_alloc", f"i64 {alignment}, {size}")


def granted(memory: Lanes, status: Lanes, failed: str) -> Lanes:
    """`memory`, unless it is null, when the function fails."""
    fail_if(memory.compare("eq", 0), OUT_OF_MEMORY, status, failed)
    return memory


def fail_if(condition: Lanes, number: int, status: Lanes, failed: str) -> None:
    function = status.function
    refusal, onward = function.name(), function.name()
    function.branch(condition, refusal, onward, likely=False)
    function.start(refusal)
    status.store(function.constant("i64", 1, number))
    function.jump(failed)
    function.start(onward)


class Frame:
    """The scratch of one `func.def`. The smallest pieces go on the stack, the rest in one block."""

    def __init__(self, definition: Op, watched: Container[Op] = ()) -> None:
        self.definition = definition
        self.callees: set[str] = set()
        self.fails = False
        self.reserves: list[Op] = []
        allocas = []
        for op in definition.walk():
            name = op.kind.name
            if name == "buffer.alloca":
                allocas.append(op)
            elif name == "func.call":
                self.callees.add(op["callee"])
            elif name in ("wave.fail", "wave.parallel", "wave.scratch", "wave.reserve"):
                self.fails = True
                self.reserves += [op] * (name == "wave.reserve")
            elif op in watched:
                self.fails = True
        self.stack: list[Op] = []
        self.heap: list[Op] = []
        used = 0
        for op in sorted(allocas, key=size_of):
            used += size_of(op) + alignment_of(op)
            (self.stack if used <= STACK_BUDGET else self.heap).append(op)
        self.fails |= bool(self.heap)

    def allocate(
        self, function: Function, status: Lanes, failed: str, values: dict[Value, Lanes]
    ) -> Lanes | None:
        """Gives each `buffer.alloca` its value. Returns the block that every exit must free."""
        for op in self.stack:
            values[op.result] = function.alloca(size_of(op), alignment_of(op))
        block = self._allocate_heap(function, status, failed, values) if self.heap else None
        for op in self.stack + self.heap:
            if op.get("zeroed"):
                rest = f"i8 0, i64 {size_of(op)}, i1 false"
                function.call_void("llvm.memset", values[op.result], rest)
        return block

    def _allocate_heap(
        self, function: Function, status: Lanes, failed: str, values: dict[Value, Lanes]
    ) -> Lanes:
        alignment = max(map(alignment_of, self.heap))
        offsets = [0]
        for op in self.heap:
            offsets.append(offsets[-1] + -(-size_of(op) // alignment) * alignment)
        total = min(offsets[-1], 1 << 62)
        size = function.constant("i64", 1, total)
        block = granted(allocate(function, alignment, size), status, failed)
        for op, offset in zip(self.heap, offsets, strict=False):
            values[op.result] = block.at(offset)
        return block


def failing_functions(frames: Mapping[str, Frame]) -> set[str]:
    failing: set[str] = set()
    while True:
        found = {name for name, frame in frames.items() if frame.fails or frame.callees & failing}
        if found == failing:
            return failing
        failing = found

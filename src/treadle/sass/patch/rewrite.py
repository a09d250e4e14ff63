"""What a caller asks of one kernel, and where that puts each old address."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from treadle.sass.containers.kernel import WORD, Kernel
from treadle.support.elf import printable
from treadle.support.errors import Error

EXITS, RELATIVE_POINTER_CALLS = {0x94D}, {0x344, 0x544}
ABSOLUTE_CALLS = {0x343, 0x543, 0x943, 0xB43}
CALLS = ABSOLUTE_CALLS | RELATIVE_POINTER_CALLS | {0x944, 0xB44}
INDIRECT_BRANCHES = {0x949, 0x94C, 0x958, 0x959}  # BRX, JMX, BRXU and JMXU.
_NOP = (0x000FC000 << 96 | 0x7918).to_bytes(WORD, "little")
_LINE = 128


class Rewrite(NamedTuple):
    """A kernel's new code. Offsets count bytes from the start of the kernel.

    `registers` is the new count, as `Kernel.registers` gives it; None keeps the old.

    `moves` has the new offset of each old instruction that is still there. None says that none
    has moved; an empty map says that the code is all new, as in an overlay.

    `labels` has the new offset of each old offset that control can reach: the starts of blocks.
    One that is left out follows the first instruction at or after it that is still there.

    `renames` has new numbers by (old offset, "R" or "UR", old number), for the registers that
    `.nv.info` names beside an instruction. Only debugging tools read those.
    """

    code: bytes
    registers: int | None = None
    moves: Mapping[int, int] | None = None
    labels: Mapping[int, int] | None = None
    renames: Mapping[tuple[int, str, int], int] | None = None


class Refused(Error):
    """A patch that cannot be made safely. `reason` can follow the kernel's name and a colon."""

    def __init__(self, path: str, name: str, reason: str) -> None:
        super().__init__(path, name, reason)
        self.reason = reason

    def __str__(self) -> str:
        path, name, reason = self.args
        return f"{path}: error: cannot patch {printable(name)}: {printable(reason)}"


class Change:
    """A rewrite of a certain kernel, checked, with its code padded as ptxas pads it."""

    def __init__(self, kernel: Kernel, rewrite: Rewrite) -> None:
        self.kernel = kernel
        self.old, self.code = kernel.code, rewrite.code
        self.renames = rewrite.renames or {}
        self._labels = rewrite.labels or {}
        if not self.code or len(self.code) % WORD:
            raise self.refusal(f"the new code is {len(self.code)} bytes, not whole instructions")
        if rewrite.moves is None and len(self.code) != len(self.old):
            raise self.refusal("the code has a new size, but no map of what moved")
        still = {at: at for at in range(0, len(self.old), WORD)}
        self._moves = still if rewrite.moves is None else rewrite.moves
        self._kept = sorted(at for at in self._moves if at < len(self.old))
        for old, new in (*self._moves.items(), *self._labels.items()):
            if new % WORD or not 0 <= new <= len(self.code) - WORD * (old < len(self.old)):
                raise self.refusal(f"{old:#x} would move to {new:#x}, which is no instruction")
        if len(self.code) != len(self.old) and len(self.old) % _LINE == 0:
            self.code += _NOP * (-len(self.code) % _LINE // WORD)
        self.has_moves = len(self.code) != len(self.old) or any(
            self.place(at) != at for at in still
        )

    def refusal(self, reason: str) -> Refused:
        return Refused(self.kernel.cubin.path, self.kernel.name, reason)

    def instruction(self, old: int) -> int | None:
        """Where the instruction at `old` is now, if it is anywhere."""
        return self._moves.get(old)

    def place(self, old: int) -> int:
        """Where control that went to `old` goes now."""
        if not 0 < old <= len(self.old):
            return old
        if old == len(self.old):
            return len(self.code)
        if old in self._labels:
            return self._labels[old]
        at = bisect_left(self._kept, old)
        return self._moves[self._kept[at]] if at < len(self._kept) else len(self.code)

    def address(self, old: int) -> int:
        """The same for an address that the code loads. A return address stays with its call."""
        call = self.instruction(old - WORD)
        is_return = call is not None and opcode(self.old, old - WORD) in CALLS
        return call + WORD if call is not None and is_return else self.place(old)


def opcode(code: bytes, at: int) -> int:
    return int.from_bytes(code[at : at + 2], "little") & 0xFFF


def offsets_of(code: bytes, opcodes: set[int]) -> list[int]:
    return [at for at in range(0, len(code), WORD) if opcode(code, at) in opcodes]

"""A kernel as text: the instruction set's listing, with what only the cubin knows."""

from __future__ import annotations

from collections.abc import Iterator

from treadle.sass.containers.files import Selection
from treadle.sass.containers.kernel import WORD, Kernel
from treadle.sass.isa import has_table, instruction_set
from treadle.support.elf import printable
from treadle.support.errors import Error

_HALVES = {0x38: "32@lo({})", 0x39: "32@hi({})"}


def keep_supported(selection: Selection) -> list[str]:
    """Takes out and names the chips that have no instruction tables. If all, that is an error."""
    chips = list(dict.fromkeys(module.chip for module in selection.modules))
    selection.modules = [module for module in selection.modules if has_table(module.chip)]
    if not selection.modules:
        try:
            instruction_set(chips[-1])
        except Error as error:
            raise Error(f"{selection.file.path}: {error}") from None
    return [chip for chip in chips if not has_table(chip)]


def listing(kernel: Kernel, control: bool = False) -> str:
    """Subroutines get labels. Relocations and indirect branches get comments."""
    text = instruction_set(kernel.chip).listing(kernel.code, control)
    pieces: list[str] = []
    done = 0
    for offset, is_note, remark in sorted(_remarks(kernel), key=lambda each: each[:2]):
        if 0 <= offset < kernel.section.size:
            line = text.index(f"/*{offset:04x}*/", max(text.rfind("\n", 0, done), 0))
            at = text.index("\n", line) if is_note else text.rfind("\n", 0, line) + 1
            pieces += text[done:at], remark
            done = at
    return "".join([f"\n.text.{printable(kernel.name)}:\n", *pieces, text[done:]])


def _remarks(kernel: Kernel) -> Iterator[tuple[int, bool, str]]:
    """Each one's instruction, whether it comes after that, and its text."""
    for name, offset, _ in kernel.subroutines:
        yield offset - offset % WORD, False, f"{printable(name)}:\n"
    for offset, note in _notes(kernel):
        yield offset - offset % WORD, True, f"  // {printable(note)}"


def _notes(kernel: Kernel) -> Iterator[tuple[int, str]]:
    for relocation in kernel.relocations:
        address = relocation.symbol.name + (f"{relocation.addend:+#x}" if relocation.addend else "")
        yield relocation.offset, _HALVES.get(relocation.type, "{}").format(address)
    for offset, targets in kernel.branch_targets.items():
        yield offset, f"to {', '.join(map(hex, targets))}"

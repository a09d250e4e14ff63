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
    notes = list(_notes(kernel))
    if notes or kernel.subroutines:
        lines = text.splitlines()
        for offset, note in notes:
            if offset // WORD < len(lines):
                lines[offset // WORD] += f"  // {printable(note)}"
        for name, offset, _ in kernel.subroutines:
            if offset // WORD < len(lines):
                lines[offset // WORD] = f"{printable(name)}:\n{lines[offset // WORD]}"
        text = "\n".join([*lines, ""])
    return f"\n.text.{printable(kernel.name)}:\n{text}"


def _notes(kernel: Kernel) -> Iterator[tuple[int, str]]:
    for relocation in kernel.relocations:
        address = relocation.symbol.name + (f"{relocation.addend:+#x}" if relocation.addend else "")
        yield relocation.offset, _HALVES.get(relocation.type, "{}").format(address)
    for offset, targets in kernel.branch_targets.items():
        yield offset, f"to {', '.join(map(hex, targets))}"

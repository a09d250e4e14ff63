"""Rewrites a kernel's own `.nv.info` section, and the jump tables that it describes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from struct import pack

from treadle.sass.containers import info
from treadle.sass.containers.info import Attribute
from treadle.sass.patch.editor import Editor
from treadle.sass.patch.rewrite import EXITS, INDIRECT_BRANCHES, Change, offsets_of

_MOST_WORDS = 0xFFFF // 4
_MASK_IN_REGISTER = 0x050000  # Above the register's number, in COOP_GROUP_MASK_REGIDS.


def rewrite_attributes(editor: Editor, change: Change, registers: int) -> None:
    kernel, records = change.kernel, []
    # Exits are read off the code, so that new ones are listed too.
    exits = offsets_of(change.code, EXITS)
    has_new_exits = exits != offsets_of(change.old, EXITS)
    for attribute in kernel.attributes:
        words: Sequence[int] = attribute.words
        if attribute.code == info.EXIT_INSTR_OFFSETS and has_new_exits:
            words, exits = exits, []
        elif attribute.code == info.MAXREG_COUNT and len(words) == 1:
            words = [max(words[0], registers) if registers != kernel.registers else words[0]]
        elif attribute.format == info.SIZED and attribute.code != info.EXIT_INSTR_OFFSETS:
            words = _moved(change, attribute)
        records.append(_record(change, attribute, words))
    if has_new_exits and exits:
        records.append(
            _record(change, Attribute(info.SIZED, info.EXIT_INSTR_OFFSETS, b"", 0), exits)
        )
    if kernel.info_section is not None:
        editor.section(kernel.info_section)[:] = b"".join(records)


def _record(change: Change, attribute: Attribute, words: Sequence[int]) -> bytes:
    if tuple(words) == attribute.words:
        return info.record(attribute.format, attribute.code, attribute.data)
    if len(words) > _MOST_WORDS:
        raise change.refusal(f"attribute {attribute.code:#x} would have too many entries")
    data = pack(f"<{len(words)}{'I' if attribute.format == info.SIZED else 'H'}", *words)
    return info.record(attribute.format, attribute.code, data) if words else b""


def _moved(change: Change, attribute: Attribute) -> Sequence[int]:
    code, words = attribute.code, attribute.words
    if code in info.OPAQUE and change.has_moves:
        raise change.refusal(
            f"its attribute {code:#x} may name code, in a layout that is not known"
        )
    if code == info.INDIRECT_BRANCH_TARGETS:
        return list(_branches(change, attribute))
    if code == info.COOP_GROUP_MASK_REGIDS:
        offsets = change.kernel.offset_lists.get("COOP_GROUP_INSTR_OFFSETS", ())
        return [
            _renamed(change, at, "R", mask) if mask >> 8 == _MASK_IN_REGISTER else mask
            for at, mask in zip(offsets, words, strict=False)
            if change.instruction(at) is not None
        ]
    if code not in info.OFFSET_LISTS:
        return words
    _, width, column, header = info.OFFSET_LISTS[code]
    kept = []
    for start in range(header, len(words) - width + 1, width):
        row = list(words[start : start + width])
        at = row[column]
        if code in (info.ATOM16_EMUL_INSTR_REG_MAP, info.MBARRIER_INSTR_OFFSETS):
            row[1] = _renamed(change, at, "R", row[1])
        if code == info.MBARRIER_INSTR_OFFSETS:
            row[3] = _renamed(change, at, "UR", row[3] >> 16) << 16 | row[3] & 0xFFFF
        if (new := change.instruction(at)) is not None:
            kept += [*row[:column], new, *row[column + 1 :]]
    return [*words[:header], *kept] if kept else []


def _renamed(change: Change, at: int, file: str, word: int) -> int:
    """`word` has a register's number in its low byte."""
    return word & ~0xFF | change.renames.get((at, file, word & 0xFF), word & 0xFF)


def _branches(change: Change, attribute: Attribute) -> Iterator[int]:
    for branch, flags, targets in info.branch_rows(attribute, change.kernel.cubin.path):
        if (new := change.instruction(branch)) is not None:
            yield from (new, flags, len(targets), *map(change.place, targets))


def rewrite_jump_tables(editor: Editor, change: Change) -> None:
    """Nothing says where a table is, so each is found by its contents, and only if beyond doubt."""
    kernel = change.kernel
    old_branches = offsets_of(change.old, INDIRECT_BRANCHES)
    kept = {change.instruction(at): at for at in old_branches}
    for at in offsets_of(change.code, INDIRECT_BRANCHES):
        if at not in kept:
            raise change.refusal(f"the new indirect branch at {at:#x} has no jump table")
        if kept[at] not in kernel.branch_targets and change.has_moves:
            raise change.refusal(
                f"the targets of the indirect branch at {kept[at]:#x} are not listed"
            )
    claimed: set[tuple[int, int]] = set()
    for targets in sorted(set(kernel.branch_targets.values()), key=len, reverse=True):
        branches = [at for at, others in kernel.branch_targets.items() if others == targets]
        found = {
            (t.section, t.offset) for t in kernel.jump_tables if t.targets == targets
        } - claimed
        claimed |= {(section, at + 4 * n) for section, at in found for n in range(len(targets))}
        moved = tuple(map(change.place, targets))
        if moved == targets or all(change.instruction(at) is None for at in branches):
            continue
        if len(found) > len(branches) or not (found or _is_relocated(change, targets)):
            problem = "is not the only data that looks like it" if found else "cannot be found"
            raise change.refusal(f"the jump table of the branch at {branches[0]:#x} {problem}")
        for section, at in found:
            editor.section(section)[at : at + 4 * len(moved)] = pack(f"<{len(moved)}I", *moved)


def _is_relocated(change: Change, targets: tuple[int, ...]) -> bool:
    """Whether the linker fills in the table, from relocations."""
    kernel = change.kernel
    return set(targets) <= {
        relocation.symbol.value + (relocation.addend or 0)
        for section in kernel.constant_sections.values()
        for relocation in kernel.cubin.relocations(section)
        if relocation.symbol.section == kernel.index
    }

"""Writes a cubin with new code for some of its kernels."""

from __future__ import annotations

from collections.abc import Mapping

from treadle.sass.containers import info
from treadle.sass.containers.chips import number_of
from treadle.sass.containers.cubin import Cubin
from treadle.sass.containers.kernel import MOST_REGISTERS
from treadle.sass.patch import rewrite as words
from treadle.sass.patch.attributes import rewrite_attributes, rewrite_jump_tables
from treadle.sass.patch.editor import Editor
from treadle.sass.patch.references import move_relocations, move_symbols
from treadle.sass.patch.rewrite import Change, Rewrite, offsets_of
from treadle.support.elf import ET_REL, aligned

_SECOND_COPY = (".nv.capmerc.", ".nv.merc.")
_REGISTER_FILE = 65536


def patch_cubin(cubin: Cubin, rewrites: Mapping[str, Rewrite]) -> bytes:
    """The cubin with each named kernel rewritten. If none changes, that is the same bytes.

    From sm_100 a cubin has a second form of every kernel, of which the driver can make code for a
    sibling chip. That would undo a patch, so a changed cubin loses it.
    """
    editor, changes = Editor(cubin.elf), {}
    for name, rewrite in rewrites.items():
        kernel = cubin.kernel(name)
        if rewrite.code != kernel.code or rewrite.registers not in (None, kernel.registers):
            change = Change(kernel, rewrite)
            registers = _register_count(change, rewrite.registers)
            if change.code != change.old or registers != kernel.registers:
                changes[kernel.index] = change
                _patch(editor, change, registers)
    if not changes:
        return cubin.data
    _drop_second_copy(editor, cubin, next(iter(changes.values())))
    move_relocations(editor, cubin, changes)
    return editor.finish()


def _patch(editor: Editor, change: Change, registers: int) -> None:
    kernel, cubin = change.kernel, change.kernel.cubin
    if number_of(kernel.chip) < 70:
        raise change.refusal(f"code for {kernel.chip} is not supported")
    if change.has_moves and cubin.section_named(".nv_debug_info_reg_sass"):
        raise change.refusal("it was built with -G, and that debugging information cannot be moved")
    if offsets_of(change.code, words.RELATIVE_POINTER_CALLS) and any(
        change.place(subroutine.offset) != subroutine.offset for subroutine in kernel.subroutines
    ):
        raise change.refusal("it calls through function pointers, so its subroutines cannot move")
    editor.section(kernel.index)[:] = change.code
    rewrite_attributes(editor, change, registers)
    rewrite_jump_tables(editor, change)
    move_symbols(editor, change)
    if kernel.section.info >> 24:
        editor.infos[kernel.index] = registers << 24 | kernel.symbol
    if count := cubin.function_facts.get((info.REGCOUNT, kernel.symbol)):
        editor.put(cubin.index_of(".nv.info"), count.at + 4, 4, registers)


def _register_count(change: Change, wanted: int | None) -> int:
    kernel = change.kernel
    old = kernel.registers
    if wanted is None or wanted == old:
        return old
    if not 0 < wanted <= MOST_REGISTERS:
        raise change.refusal(f"a thread can have 1 to {MOST_REGISTERS} registers, not {wanted}")
    shares_registers = any(each.code == info.REG_RECONFIG for each in kernel.attributes)
    if wanted < old:
        # The count also covers callees in other sections, and the pool that setmaxnreg draws on.
        return old if shares_registers or offsets_of(change.code, words.ABSOLUTE_CALLS) else wanted
    if shares_registers:
        raise change.refusal("it uses setmaxnreg, so its register count cannot grow")
    if not kernel.is_entry:
        raise change.refusal("it is a device function, and its callers have no registers to spare")
    threads = aligned(kernel.max_threads or 0, 128)
    if aligned(wanted, 8) * threads > max(_REGISTER_FILE, aligned(old, 8) * threads):
        raise change.refusal(f"{kernel.max_threads} threads cannot have {wanted} registers each")
    return wanted


def _drop_second_copy(editor: Editor, cubin: Cubin, change: Change) -> None:
    """Its sections come last, so no other section gets a new index."""
    is_second = [section.name.startswith(_SECOND_COPY) for section in cubin.elf.sections]
    if True not in is_second:
        return
    if cubin.elf.type == ET_REL:
        raise change.refusal(
            "nvlink builds from the second copy of relocatable code; link it first"
        )
    editor.count = is_second.index(True)
    if not all(is_second[editor.count :]):
        raise change.refusal("the cubin's second copy of its kernels lies among its other sections")
    for attribute in cubin.attributes(cubin.section_named(".nv.compat")):
        if attribute.code == info.COMPAT_CAN_FASTPATH_FINALIZE:
            editor.put(cubin.index_of(".nv.compat"), attribute.at, len(attribute.data), 0)

"""How `disasm` and `inspect` tell AMD files from NVIDIA's, and pick code out of them."""

from __future__ import annotations

import argparse
import re
import sys
from typing import TYPE_CHECKING

from treadle.cli.options import at_least
from treadle.support.errors import Error
from treadle.support.files import display_name, map_bytes
from treadle.support.wording import no_such_kernel

if TYPE_CHECKING:
    from treadle.amdgpu.files import CodeFile
    from treadle.amdgpu.objects import CodeObject
    from treadle.sass.containers import Selection

_EM_AMDGPU = 224


def add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a code object, cubin, bundle, fatbin, host file or .s file")
    add("--target", "--arch", metavar="CHIP", help="of the file's chips, this one")
    add("--index", type=at_least(0), metavar="N", help="of that chip's code objects, this one")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--kernel", metavar="NAME", help="the kernel with this name, or those whose names hold it")
    add(
        "--fn",
        action="append",
        default=[],
        metavar="GLOB",
        help="the kernels that match; repeatable",
    )


def select_nvidia(args: argparse.Namespace) -> Selection | None:
    """The chosen kernels, or None for an AMD file. Its bytes are kept in `args.data`."""
    from treadle.amdgpu.formats import size_limit
    from treadle.sass.containers import CodeFile
    from treadle.sass.containers.files import MAGICS

    args.data = map_bytes(args.file, size_limit(args.file))
    if _is_amd(args):
        return None
    if not args.data[:8].startswith(MAGICS):
        raise Error(
            f"{args.file}: error: not a code object, a cubin, a bundle, a fatbin or host code"
        )
    file = CodeFile(args.data, display_name(args.file))
    if not file.modules and not file.ptx_chips:
        raise Error(f"{file.path}: error: the file holds no AMD or NVIDIA GPU code")
    selection = file.select(args.target, args.fn)
    if args.index is not None:
        if args.index >= len(selection.modules):
            raise Error(f"{file.path}: error: the last --index is {len(selection.modules) - 1}")
        selection.modules = [selection.modules[args.index]]
    if args.kernel is not None:
        names = _named(args, [kernel.name for kernel in selection.kernels()])
        part = re.sub(r"[*?[]", r"[\g<0>]", args.kernel)
        selection.globs = [part if args.kernel in names else f"*{part}*"]
    return selection


def _is_amd(args: argparse.Namespace) -> bool:
    from treadle.amdgpu import formats
    from treadle.sass.containers.hosts import LINKED, HostElf
    from treadle.support import elf

    head = args.data[:32]
    if not head.startswith(elf.MAGIC):
        return bool(
            head.startswith(formats.MAGICS) or args.file.lower().endswith(formats.ASSEMBLY_SUFFIXES)
        )
    file = HostElf(memoryview(args.data), args.file)
    names = {section.name for section in file.sections}
    is_asked_for = LINKED not in names or "gfx" in (args.target or "")
    return file.machine == _EM_AMDGPU or (".hip_fatbin" in names and is_asked_for)


def _named(args: argparse.Namespace, names: list[str]) -> set[str]:
    """The kernels that `--kernel` means."""

    wanted = {args.kernel} & set(names) or {name for name in names if args.kernel in name}
    if not wanted:
        raise Error(no_such_kernel(args.file, args.kernel, names))
    return wanted


def select(args: argparse.Namespace) -> tuple[CodeFile, list[tuple[int, CodeObject, list[str]]]]:
    """The file, and each chosen code object with its index and the names of its chosen kernels."""
    from fnmatch import fnmatchcase

    from treadle.amdgpu.chips import chip_named
    from treadle.amdgpu.files import open_code

    chip = chip_named(args.target) if args.target else None
    file = open_code(args.file, chip, args.data[:])
    objects = list(enumerate(file.code_for(chip)))
    if chip is None and len(file.processors) > 1:
        shown, others = objects[0][1].chip.name, ", ".join(file.processors)
        print(f"note: this is the code for {shown}; --target takes {others}", file=sys.stderr)
    if args.index is not None:
        if args.index >= len(objects):
            raise Error(f"{args.file}: error: the last --index is {len(objects) - 1}")
        objects = [objects[args.index]]
    names = [name for _, code in objects for name in code.kernels]
    if args.kernel is None and not args.fn:
        return file, [(at, code, list(code.kernels)) for at, code in objects]
    for glob in args.fn:
        if not any(fnmatchcase(name, glob) for name in names):
            raise Error(f"{args.file}: error: no kernel matches {glob!r}")
    matching = {name for name in names if any(fnmatchcase(name, glob) for glob in args.fn)}
    wanted = matching or _named(args, names)
    chosen = [(at, code, [name for name in code.kernels if name in wanted]) for at, code in objects]
    return file, [choice for choice in chosen if choice[2]]

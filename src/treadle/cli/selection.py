"""How `disasm` and `inspect` pick code objects out of a file that holds several."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from treadle.cli.options import at_least
from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.amdgpu.files import CodeFile
    from treadle.amdgpu.objects import CodeObject


def add_selection(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="a code object, offload bundle, host library or .s file")
    add("--target", metavar="CHIP", help="of a bundle's chips, this one (gfx1201, or the newest)")
    add("--index", type=at_least(0), metavar="N", help="of that chip's code objects, this one")
    add("--kernel", metavar="NAME", help="the kernel with this name, or those whose names hold it")


def select(args: argparse.Namespace) -> tuple[CodeFile, list[tuple[int, CodeObject, list[str]]]]:
    """The file, and each chosen code object with its index and the names of its chosen kernels."""
    from treadle.amdgpu.chips import chip_named
    from treadle.amdgpu.files import no_such_kernel, open_code

    chip = chip_named(args.target) if args.target else None
    file = open_code(args.file, chip)
    objects = list(enumerate(file.code_for(chip)))
    if chip is None and len(file.processors) > 1:
        shown, others = objects[0][1].chip.name, ", ".join(file.processors)
        print(f"note: this is the code for {shown}; --target takes {others}", file=sys.stderr)
    if args.index is not None:
        if args.index >= len(objects):
            raise Error(f"{args.file}: error: the last --index is {len(objects) - 1}")
        objects = [objects[args.index]]
    names = [name for _, code in objects for name in code.kernels]
    if args.kernel is None:
        return file, [(at, code, list(code.kernels)) for at, code in objects]
    wanted = {args.kernel} & set(names) or {name for name in names if args.kernel in name}
    if not wanted:
        raise Error(no_such_kernel(args.file, args.kernel, names))
    chosen = [(at, code, [name for name in code.kernels if name in wanted]) for at, code in objects]
    return file, [choice for choice in chosen if choice[2]]

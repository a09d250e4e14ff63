"""`treadle disasm`: a code object as assembly that `treadle asm` turns back into it."""

from __future__ import annotations

import argparse
import sys

from treadle.cli.options import protect_inputs
from treadle.cli.selection import add_selection, select
from treadle.cli.tool import write_output
from treadle.support.errors import Error


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Print a whole .s file: code, data, descriptors and metadata."
    add_selection(parser)
    parser.add_argument("--output", "-o", default="-", metavar="FILE", help="default stdout")


def run(args: argparse.Namespace) -> int:
    from treadle.amdgpu.disassembly import disassemble

    protect_inputs([args.file], [args.output])
    _, chosen = select(args)
    if len(chosen) == 1:
        write_output(args.output, disassemble(chosen[0][1]).encode())
        return 0
    indices = ", ".join(str(at) for at, _, _ in chosen)
    problem = f"there are {len(chosen)} code objects for {chosen[0][1].chip.name}"
    advice = f"a .s file holds one, so pick it with --kernel, or with --index ({indices})"
    if args.output != "-":
        raise Error(f"{args.file}: error: {problem}; {advice}")
    print(f"note: {problem}, printed one after another; {advice}", file=sys.stderr)
    for at, code_object, _ in chosen:
        write_output("-", f"; --index={at}\n{disassemble(code_object)}\n".encode())
    return 0

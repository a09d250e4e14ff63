"""`treadle disasm`: AMD code as assembly that `treadle asm` takes, NVIDIA's as nvdisasm's text."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from treadle.amdgpu.formats import holds_code
from treadle.cli.options import protect_inputs
from treadle.cli.selection import add_selection, select, select_nvidia
from treadle.cli.tool import UsageError, write_output
from treadle.support.errors import Error
from treadle.support.files import MAX_BINARY, read_bytes

if TYPE_CHECKING:
    from treadle.cli.progress import Progress
    from treadle.sass.containers import Selection


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Print AMD code as a whole .s file, and NVIDIA code as a listing."
    add_selection(parser)
    parser.add_argument("--output", "-o", default="-", metavar="FILE", help="default stdout")
    parser.add_argument("--control", action="store_true", help="NVIDIA: show the control codes")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.file], [args.output])
    if args.file.endswith(".code") and not holds_code(args.file):
        return _run_bare(args)
    if selection := select_nvidia(args):
        return _run_nvidia(args, selection)
    if args.control:
        raise UsageError("--control is for NVIDIA code; AMD code has no control codes")
    return _run_amd(args)


def _run_bare(args: argparse.Namespace) -> int:
    from treadle.sass.containers.bare import name_and_chip
    from treadle.sass.isa import instruction_set

    if args.kernel or args.fn or args.index:
        raise UsageError("a .code file holds one kernel, so there is nothing to pick")
    code = read_bytes(args.file, MAX_BINARY)
    _, chip = name_and_chip(args.file, len(code), args.target)
    write_output(args.output, instruction_set(chip).listing(code, args.control).encode())
    return 0


def _run_nvidia(args: argparse.Namespace, selection: Selection) -> int:
    from treadle.cli.progress import Progress
    from treadle.sass.containers.listing import keep_supported

    if skipped := keep_supported(selection):
        print(f"note: skipping the code for {', '.join(skipped)}: not supported", file=sys.stderr)
    with Progress(0) as progress:
        progress.write(_listings(selection, args.control, progress), args.output)
    return 0


def _listings(selection: Selection, control: bool, progress: Progress) -> Iterator[bytes]:
    from treadle.sass.containers import map_kernels
    from treadle.sass.containers.listing import listing

    module = None
    for label, text in map_kernels(lambda k: listing(k, control).encode(), selection, progress):
        if label.module != module:
            yield f"{chr(10) * (module is not None)}.target {label.chip}\n".encode()
            module = label.module
        yield text


def _run_amd(args: argparse.Namespace) -> int:
    from treadle.amdgpu.disassembly import disassemble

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

"""`treadle asm`: AMD assembly to a code object. It takes the flags that clang would need, too."""

from __future__ import annotations

import argparse
import os
import sys

from treadle.cli.options import protect_inputs
from treadle.cli.tool import UsageError, write_output
from treadle.support.errors import Error
from treadle.support.files import read_source


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Assemble gfx11 or gfx12 code, in LLVM's syntax, into an HSACO."
    add = parser.add_argument
    add("file", metavar="FILE", help="assembly text; - is stdin")
    add("--output", "-o", metavar="FILE", help="- is stdout (default NAME.hsaco)")
    add("--target", "-target", help="amdgpu:CHIP, or clang's amdgcn-amd-amdhsa")
    add("-mcpu", "--mcpu", metavar="CHIP", help="the chip, if the file names none (gfx1201)")
    add("-x", choices=["assembler"], help="as for clang; changes nothing")
    add("-I", dest="folders", action="append", default=[], metavar="DIR", help="for .include")
    add("--defsym", action="append", default=[], type=_symbol, metavar="NAME=N", help="as .set")
    add(
        "-mcode-object-version", type=int, choices=(4, 5, 6), default=6, help="if the file has none"
    )
    add("-mwavefrontsize64", dest="wave", action="store_const", const=64, help="assume wave64")
    add("-mno-wavefrontsize64", dest="wave", action="store_const", const=32, help="assume wave32")
    add("-mcumode", action="store_true", help="default to .amdhsa_workgroup_processor_mode 0")
    add("-nogpulib", action="store_true", help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    from treadle.amdgpu.assembler import Options, assemble
    from treadle.amdgpu.chips import TRIPLE, chip_named

    named = [name for name in (args.target, args.mcpu) if name not in (None, TRIPLE, "amdgpu")]
    if args.target in named and "gfx" not in args.target:
        raise Error(f"error: the target {args.target} is not supported; it must be {TRIPLE}")
    chips = {chip_named(name) for name in named}
    if len(chips) > 1:
        raise UsageError(f"--target={args.target} and -mcpu={args.mcpu} name different chips")
    stem = os.path.splitext(os.path.basename(args.file))[0]
    output = args.output or ("-" if args.file == "-" else f"{stem}.hsaco")
    if output == "-" and sys.stdout.isatty():
        raise UsageError("a code object is not text, so give --output")
    options = Options(
        chip=next(iter(chips), None),
        wave_size=args.wave,
        version=args.mcode_object_version,
        cu_mode=args.mcumode,
        symbols=dict(args.defsym),
        include_folders=args.folders,
    )
    assembly = assemble(read_source(args.file), options)
    protect_inputs([args.file, *assembly.included], [output])
    write_output(output, assembly.data)
    return 0


def _symbol(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        return name, int(value, 0)
    except ValueError:
        raise argparse.ArgumentTypeError(f"found {text!r}, wanted NAME=NUMBER") from None

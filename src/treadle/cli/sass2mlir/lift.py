"""`sass2mlir lift` and `harvest`: machine code to MLIR, in one module or a file for each kernel."""

from __future__ import annotations

import argparse
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from treadle.cli.options import protect_inputs
from treadle.cli.progress import Progress
from treadle.cli.sass2mlir.inputs import Input, add_input
from treadle.cli.sass2mlir.outputs import (
    is_folder,
    output_folder,
)
from treadle.cli.tool import UsageError
from treadle.sass.containers import Label
from treadle.sass.dialect import Function
from treadle.sass.isa.instruction import WORD
from treadle.sass.text.printer import CLOSING, OPENING, print_function
from treadle.support.files import write_atomically, write_pieces

_Lifted = tuple[Label, tuple[bytes, bytes]]


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    default = "default: stdout for one lifted kernel, else the input's folder"
    add_input(parser, f"a folder, or for lift a .mlir file; {default}")


def run(args: argparse.Namespace) -> int:
    source, output, harvests = Input(args), args.output, args.subcommand == "harvest"
    source.require_code(args.subcommand)
    protect_inputs([args.input], [output])
    if harvests and output == "-":
        raise UsageError("harvest writes several files, so -o must be a folder")
    with Progress(0) as progress:
        rest = source.map(_text_and_code, progress)
        first = list(islice(rest, 2))
        lifted: Iterable[_Lifted] = chain(first, rest)
        if not args.quiet:
            lifted = _announced(lifted, args.subcommand, progress)
        is_module = output and (output == "-" or output.endswith(".mlir"))
        if not harvests and not is_folder(output) and (is_module or len(first) == 1):
            progress.write(_module(text for _, (text, _) in lifted), output)
            return 0
        folder = output_folder(args, source.chips)
        for label, (text, code) in lifted:
            stem = folder.stem(label.name, label.chip)
            write_pieces(f"{stem}.mlir", _module([text]))
            if harvests:
                write_atomically(f"{stem}.code", code)
    return 0


def _text_and_code(function: Function, code: bytes) -> tuple[bytes, bytes]:
    return print_function(function, just_lifted=True).encode(), code


def _module(functions: Iterable[bytes]) -> Iterable[bytes]:
    return chain([OPENING.encode()], functions, [CLOSING.encode()])


def _announced(lifted: Iterable[_Lifted], command: str, progress: Progress) -> Iterator[_Lifted]:
    for label, (text, code) in lifted:
        progress.note(f"{command}: {label.chip} {label.name}: {len(code) // WORD} instructions")
        yield label, (text, code)

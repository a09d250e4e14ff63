"""`sass2mlir lower`: MLIR to bare machine code. It says which words differ from their `raw`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping

from treadle.cli.options import protect_inputs
from treadle.cli.sass2mlir.inputs import Input, add_input
from treadle.cli.sass2mlir.outputs import (
    is_folder,
    output_folder,
    refuse_terminal,
)
from treadle.cli.tool import UsageError, write_output
from treadle.ir.core import Op
from treadle.sass.dialect import word_of
from treadle.sass.isa import Control
from treadle.sass.lowering import Lowered, lower
from treadle.sass.text.fields import sched_text
from treadle.support.errors import Error


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add_input(parser, "a file or folder; default: stdout for one function, else the input's folder")


def run(args: argparse.Namespace) -> int:
    source, output = Input(args), args.output
    if source.raws is None:
        raise Error(f"{source.path}: error: lower takes MLIR, and this is machine code")
    results = [lower(function, settled=True) for function in source.functions]
    paths = [output or "-"]
    if len(results) > 1 or is_folder(output):
        if output and (output == "-" or output.endswith(".code")):
            raise UsageError(f"there are {len(results)} functions: pick one with --fn, or a folder")
        folder = output_folder(args, source.chips)
        paths = [f"{folder.stem(each.name, each.arch)}.code" for each in source.functions]
    protect_inputs([args.input], paths)
    refuse_terminal(paths[0])
    for path, lowered in zip(paths, results, strict=True):
        write_output(path, lowered.code)
        for line in () if args.quiet else _account(lowered, source.raws):
            print(line, file=sys.stderr)
    return 0


def _account(lowered: Lowered, raws: Mapping[Op, int]) -> Iterator[str]:
    function = lowered.function
    changed = {op: at for op, at in lowered.addresses.items() if raws.get(op) != word_of(op)}
    counts = f"{len(lowered.addresses)} instructions, {len(changed)} encoded anew"
    yield f"lower: {function.arch} {function.name}: {counts}"
    for op, at in changed.items():
        old, new = (
            f"{function.isa.text(word, at)} {sched_text(Control.of(word))}" if word else "nothing"
            for word in (raws.get(op), word_of(op))
        )
        yield f"  {at:#06x}: {new}, where raw has {old}"

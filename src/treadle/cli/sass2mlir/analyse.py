"""`sass2mlir cfg`, `defuse`, `liveness` and `uniform`. With -q, functions get no heading."""

from __future__ import annotations

import argparse
from importlib import import_module

from treadle.cli.options import protect_inputs
from treadle.cli.progress import Progress
from treadle.cli.sass2mlir.inputs import Input, add_input
from treadle.cli.sass2mlir.outputs import (
    is_folder,
    output_folder,
)
from treadle.sass.dialect import Function
from treadle.support.files import write_atomically


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add_input(parser, "a file, or a folder for a file per function; default stdout")
    parser.set_defaults(dot=False)
    if parser.prog.endswith("cfg"):
        parser.add_argument("--dot", action="store_true", help="write a Graphviz graph")


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.input], [args.output])
    source, analysis = Input(args), import_module(f"treadle.sass.analysis.{args.subcommand}")

    def work(function: Function, code: bytes) -> bytes:
        heading = [f"{args.subcommand}: {function.arch} {function.name}"] * (not args.quiet)
        lines = analysis.dot(function) if args.dot else [*heading, *analysis.report(function)]
        return "\n".join([*lines, ""]).encode(errors="replace")

    with Progress(0) as progress:
        reports = source.map(work, progress)
        if not is_folder(args.output):
            progress.write((text for _, text in reports), args.output)
            return 0
        folder = output_folder(args, source.chips)
        for label, text in reports:
            stem = folder.stem(label.name, label.chip)
            write_atomically(f"{stem}.dot" if args.dot else f"{stem}.{args.subcommand}.txt", text)
    return 0

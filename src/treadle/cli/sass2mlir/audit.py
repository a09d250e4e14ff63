"""`sass2mlir roundtrip` and `crosscheck`: a line for each function, and status 1 on a mismatch."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from treadle.cli.options import protect_inputs
from treadle.cli.progress import Progress
from treadle.cli.sass2mlir.inputs import Input, add_input
from treadle.sass.audits import Audit, crosscheck, roundtrip
from treadle.sass.dialect import Function
from treadle.sass.isa.instruction import WORD


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add_input(parser)


def run(args: argparse.Namespace) -> int:
    protect_inputs([args.input], [args.output])
    source, is_roundtrip, failed = Input(args), args.subcommand == "roundtrip", False
    if is_roundtrip:
        source.require_code(args.subcommand)

    def work(function: Function, code: bytes) -> Audit:
        return roundtrip(function, code) if is_roundtrip else crosscheck(function, source.raws)

    def lines() -> Iterator[bytes]:
        nonlocal failed
        for label, audit in source.map(work, progress):
            head = f"{args.subcommand}: {label.chip} {label.name}:"
            if audit.mismatches or not args.quiet:
                yield f"{head} {_summary(audit, is_roundtrip)}\n".encode()
            for at, *pair in audit.mismatches[: 1 if is_roundtrip else None]:
                failed = True
                old, new = ("none" if w is None else w.to_bytes(WORD, "little").hex() for w in pair)
                yield f"{head} mismatch at {at:#06x}: expected {old}, actual {new}\n".encode()
            if failed and is_roundtrip:
                return

    with Progress(0) as progress:
        progress.write(lines(), args.output)
    return int(failed)


def _summary(audit: Audit, is_roundtrip: bool) -> str:
    total, wrong = audit.total, len(audit.mismatches)
    text = f"{total - wrong}/{total} instructions byte-identical ({wrong} mismatches)"
    if is_roundtrip:
        return text
    return f"{text}; {audit.residues} needed residue bits; {audit.unknown} unknown"

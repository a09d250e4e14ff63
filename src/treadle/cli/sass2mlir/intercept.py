"""`sass2mlir intercept`: runs a command, and captures or rewrites the kernels that it loads."""

from __future__ import annotations

import argparse
import os
from contextlib import suppress

from treadle.cli.sass2mlir.apply import add_pass_flags
from treadle.cli.tool import UsageError
from treadle.codegen.cache import cached
from treadle.codegen.target import Target
from treadle.sass.intercept import child, shim
from treadle.sass.intercept.captures import Captures
from treadle.sass.intercept.loading import Loader
from treadle.sass.intercept.session import Session
from treadle.sass.passes import load_config
from treadle.sass.text.reader import read_module
from treadle.support.files import make_folder, read_source
from treadle.support.wording import counted

_NOT_FOUND, _NOT_RUNNABLE = 127, 126  # As a shell has them.


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.usage = "%(prog)s [flags] -- COMMAND ..."
    add = parser.add_argument
    add("command", nargs="+", metavar="COMMAND", help="the program and its arguments")
    add("--out", "-o", default="sass2mlir-out", metavar="DIR", help="default ./sass2mlir-out")
    add("--filter", action="append", default=[], metavar="GLOB", help="capture only these kernels")
    add("--no-lift", action="store_true", help="write no .mlir")
    add("--apply", action="store_true", help="run the passes on each kernel as it is loaded")
    add_pass_flags(parser)
    add("--replace", action="append", default=[], metavar="MLIR", help="load these kernels instead")
    add("--quiet", "-q", action="store_true", help="print only warnings")


def run(args: argparse.Namespace) -> int:
    if not args.apply and (args.passes or args.config or args.report_only):
        raise UsageError("--passes, --config and --report-only need --apply")
    config = load_config(args.config, args.passes, args.report_only) if args.apply else None
    replacements = [f for path in args.replace for f in read_module(read_source(path)).functions]
    library = cached(shim.identity(), Target("shim", "", "", frozenset(), 0, 0), shim.build)
    make_folder(args.out)

    captures = Captures(args.out, args.filter, not args.no_lift, _warn)
    say = (lambda _: None) if args.quiet else _say
    loader = Loader(captures, config, replacements, say, _warn)
    session = Session(captures, loader, _warn)
    with child.holding_signals() as mask, session.serving(library) as environment:
        try:
            status = child.run(args.command, environment, mask)
        except OSError as error:
            _say(f"error: cannot run {args.command[0]}: {error.strerror}")
            return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUNNABLE
    captures.finish()
    for problem in loader.unmatched():
        _warn(problem)
    launches = counted(session.launches, "launch", "launches")
    say(f"captured {counted(captures.count, 'kernel')} and {launches} in {args.out}")
    if status < 0:
        child.die_of(-status)
    return status if status >= 0 else 128 - status


def _say(text: str) -> None:
    with suppress(OSError):  # A closed stream must cost neither a patch nor the exit status.
        os.write(2, os.fsencode(f"sass2mlir: {text}\n"))


def _warn(text: str) -> None:
    _say(f"warning: {text}")

"""`--from` and `--to`: whether a module is stored as text or as bytecode."""

from __future__ import annotations

import argparse
import sys

from treadle.cli.tool import UsageError
from treadle.ir.core import Module
from treadle.loom.bytecode.container import SUFFIX
from treadle.loom.text import to_text

_FORMS = {"text": "text", "bc": "bytecode", "bytecode": "bytecode"}


def add_forms(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--from", dest="source", choices=("auto", *_FORMS), help="what the inputs must be")
    add("--to", choices=_FORMS, help=f"text by default, or bytecode if the output ends in {SUFFIX}")


def source_form(args: argparse.Namespace) -> str | None:
    return _FORMS.get(args.source)


def wants_bytecode(args: argparse.Namespace) -> bool:
    return _FORMS[args.to] == "bytecode" if args.to else (args.output or "").endswith(SUFFIX)


def encode(module: Module, args: argparse.Namespace) -> bytes:
    if not wants_bytecode(args):
        return to_text(module).encode()
    if args.output in (None, "-") and sys.stdout.isatty():
        raise UsageError("bytecode is not text, so give --output")
    from treadle.loom.bytecode.writer import to_bytecode

    return to_bytecode(module)

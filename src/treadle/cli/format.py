"""`treadle format` and `loom-format`."""

from __future__ import annotations

import argparse
import gc
import sys

from treadle.cli.options import protect_inputs
from treadle.cli.stored import add_forms, encode, source_form, wants_bytecode
from treadle.cli.tool import UsageError, run_tool, write_output
from treadle.loom.bytecode.container import is_bytecode
from treadle.loom.text import decode
from treadle.support.errors import Error, SourceError
from treadle.support.files import display_name, read_bytes, write_atomically
from treadle.support.garbage import collector_paused
from treadle.support.source import Source, Span
from treadle.support.wording import counted


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Verify a Loom file, and write it as canonical text or as bytecode."
    add = parser.add_argument
    add(
        "files",
        nargs="*",
        metavar="FILE",
        help="Loom text or bytecode; - or none means standard input",
    )
    add("--check", action="store_true", help="fail for each file that is not canonical")
    add("--in-place", action="store_true", help="rewrite each file that verifies")
    add("--output", metavar="FILE", help="where one file goes (default: standard output)")
    add_forms(parser)
    if not upstream:
        add("--json", action="store_true", help="print what became of each file as JSON")


def run(args: argparse.Namespace) -> int:
    paths = args.files or ["-"]
    as_json = not args.upstream and args.json
    _check_usage(args, paths)
    with collector_paused():  # No part of a module is garbage until its file is done.
        records = [_process(path, args, as_json) for path in paths]
    states = [record["state"] for record in records]
    if as_json:
        import json

        print(json.dumps({"files": records}))
    elif args.check or args.in_place:
        counts = ", ".join(
            f"{states.count(state)} {state}" for state in sorted(map(str, {*states}))
        )
        print(f"{args.prog}: {counted(len(paths), 'file')}: {counts}", file=sys.stderr)
    return int("invalid" in states or (args.check and "noncanonical" in states))


def _check_usage(args: argparse.Namespace, paths: list[str]) -> None:
    if args.check and args.in_place:
        raise UsageError("--check and --in-place exclude each other")
    if (args.check or args.in_place) and args.output is not None:
        raise UsageError("--output cannot go with --check or --in-place")
    if args.in_place and "-" in paths:
        raise UsageError("--in-place needs files; it cannot rewrite standard input")
    if len(paths) > 1 and not (args.check or args.in_place):
        raise UsageError("several files need --check or --in-place")
    if wants_bytecode(args):
        if args.check or args.in_place:
            raise UsageError("--check and --in-place are for text, so they cannot go with --to=bc")
        if not args.upstream and args.json and args.output in (None, "-"):
            raise UsageError("--json with --to=bc needs --output")
        protect_inputs(paths, [args.output])


def _process(path: str, args: argparse.Namespace, as_json: bool) -> dict[str, object]:
    """Do what the flags ask to one file, and say what became of it."""
    record: dict[str, object] = {"path": path, "state": "invalid"}
    try:
        data, name, form = read_bytes(path), display_name(path), source_form(args)
        module = decode(data, name, form)
        is_text = form == "text" or not is_bytecode(data, name)
        if not is_text and (args.check or args.in_place):
            raise Error(f"{name}: error: --check and --in-place are for text, and this is bytecode")
        output = encode(module, args)
        difference = None
        if is_text and module.source and not wants_bytecode(args):
            difference = None if data == output else _difference(module.source, output.decode())
        if args.in_place and difference:
            write_atomically(path, output)
        elif as_json and not (args.check or args.in_place) and args.output in (None, "-"):
            record["text"] = output.decode()
        elif not (args.check or args.in_place):
            write_output(args.output or "-", output)
        changed = "rewritten" if args.in_place else "noncanonical"
        record["state"] = changed if difference else "canonical"
        if wants_bytecode(args) or not is_text:
            record["state"] = "converted"
        if args.check and difference:
            raise difference
    except UsageError:
        raise
    except Error as error:
        record["error"] = _describe(error)
        print(error, file=sys.stderr)
    gc.collect(0)
    return record


def _difference(source: Source, canonical: str) -> SourceError:
    """Where a file first departs from its canonical text."""
    text = source.text
    if text == canonical:  # Reading has hidden the difference.
        at, wanted = 0, "LF line ends and no byte order mark"
    else:
        pairs = enumerate(zip(text, canonical, strict=False))
        at = next((at for at, (old, new) in pairs if old != new), min(len(text), len(canonical)))
        line = canonical[canonical.rfind("\n", 0, at) + 1 :].partition("\n")[0]
        if at == len(canonical):
            wanted = "the file to end here"
        elif canonical[at:] == "\n" and at == len(text):
            wanted = "a newline at the end of the file"
        else:
            wanted = f"the line '{line}'" if line else "an empty line"
    message = f"not in canonical form (--in-place fixes it); wanted {wanted}"
    return SourceError("FORMAT/001", message, Span(source, at, at + 1))


def _describe(error: Error) -> dict[str, object]:
    if not isinstance(error, SourceError) or error.span is None:
        return {"message": str(error)}
    line, column = error.span.source.position(error.span.start)
    return {"code": error.code, "message": error.message, "line": line, "column": column}


def main() -> int:
    return run_tool("loom-format", configure, run)

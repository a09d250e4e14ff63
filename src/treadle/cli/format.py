"""`treadle format` and `loom-format`."""

from __future__ import annotations

import argparse
import gc
import os
import sys

from treadle.cli.tool import UsageError, run_tool, write_output
from treadle.loom.text import parse, to_text, verify
from treadle.support.errors import Error, SourceError
from treadle.support.files import read_source, write_atomically
from treadle.support.source import Source, Span

_NO_BYTECODE = "Loom bytecode (.loombc) is not supported"


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Verify Loom text and print it in canonical form."
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="a .loom file; - or none means standard input")
    add("--check", action="store_true", help="fail for each file that is not canonical")
    add("--in-place", action="store_true", help="rewrite each file that verifies")
    add("--output", metavar="FILE", help="where one file's text goes (default: standard output)")
    add(
        "--from",
        dest="source",
        choices=("auto", "text", "bc", "bytecode"),
        help="only text is read",
    )
    add("--to", choices=("text", "bc", "bytecode"), help="only text is written")
    if not upstream:
        add("--json", action="store_true", help="print what became of each file as JSON")


def run(args: argparse.Namespace) -> int:
    paths = args.files or ["-"]
    as_json = not args.upstream and args.json
    _check_usage(args, paths)
    gc.disable()  # A module is many small objects, and none is garbage until its file is done.
    try:
        records = [_process(path, args, as_json) for path in paths]
    finally:
        gc.enable()
    states = [record["state"] for record in records]
    if as_json:
        import json

        print(json.dumps({"files": records}))
    elif args.check or args.in_place:
        counts = ", ".join(
            f"{states.count(state)} {state}" for state in sorted(map(str, {*states}))
        )
        print(f"{args.prog}: {len(paths)} file{'s' * (len(paths) > 1)}: {counts}", file=sys.stderr)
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
    for flag, form in (("--from", args.source), ("--to", args.to)):
        if form in ("bc", "bytecode"):
            raise Error(f"{args.prog}: error: {flag}={form}: {_NO_BYTECODE}")


def _process(path: str, args: argparse.Namespace, as_json: bool) -> dict[str, object]:
    """Do what the flags ask to one file, and say what became of it."""
    record: dict[str, object] = {"path": path, "state": "invalid"}
    try:
        source = None if path.endswith(".loombc") else read_source(path)
        if source is None or source.text.startswith("LOOM"):
            raise Error(f"{path}: error: {_NO_BYTECODE}")
        module = parse(source)
        verify(module)
        text = to_text(module)
        difference = _difference(source, text, path)
        if args.in_place and difference:
            write_atomically(path, text.encode())
        elif as_json and not (args.check or args.in_place) and args.output in (None, "-"):
            record["text"] = text
        elif not (args.check or args.in_place):
            write_output(args.output or "-", text.encode())
        changed = "rewritten" if args.in_place else "noncanonical"
        record["state"] = changed if difference else "canonical"
        if args.check and difference:
            raise difference
    except Error as error:
        record["error"] = _describe(error)
        print(error, file=sys.stderr)
    gc.collect(0)
    return record


def _difference(source: Source, canonical: str, path: str) -> SourceError | None:
    """Where a file first departs from its canonical text, if it does."""
    text = source.text
    if text == canonical:
        # Reading drops a byte order mark and the CR of each CRLF, which the size still shows.
        if path == "-" or not os.path.isfile(path) or os.path.getsize(path) == len(text.encode()):
            return None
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

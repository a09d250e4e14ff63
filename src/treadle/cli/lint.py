"""`treadle lint` and `loom-lint`."""

from __future__ import annotations

import argparse
import sys

from treadle.cli.tool import run_tool
from treadle.loom.bytecode.container import SUFFIX, is_bytecode
from treadle.loom.lint import Finding, lint
from treadle.support.errors import Error
from treadle.support.files import decode_source, display_name, read_bytes
from treadle.support.source import Source

_KINDS = f".loom, {SUFFIX} or .loom-test"


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = (
        "Find badly named values. Exits with 1 if there are findings, and with 2 if a file cannot "
        "be read."
    )
    parser.add_argument("files", nargs="+", metavar="FILE", help=f"a {_KINDS} file, or -")
    if not upstream:
        parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    findings: list[Finding] = []
    errors = []
    for path in args.files:
        try:
            if path != "-" and not path.endswith((".loom", SUFFIX, ".loom-test")):
                raise Error(f"{path}: error: wanted a file that ends in {_KINDS}")
            for source in _sources(read_bytes(path), display_name(path)):
                findings += lint(source)
        except Error as error:
            errors.append(str(error))
            print(error, file=sys.stderr)
    if not args.upstream and args.json:
        import json

        print(json.dumps({"findings": list(map(_record, findings)), "errors": errors}))
    else:
        for finding in findings:
            print(finding, file=sys.stderr)
    return 2 if errors else int(bool(findings))


def _sources(data: bytes, name: str) -> list[Source]:
    """A text itself, or what bytecode keeps of its authors' files."""
    if not is_bytecode(data, name):
        return [decode_source(data, name)]
    from treadle.loom.text import decode

    return list(dict.fromkeys(op.span.source for op in decode(data, name).ops if op.span))


def _record(finding: Finding) -> dict[str, object]:
    rule, message, (source, start, _) = finding
    line, column = source.position(start)
    return {"path": source.path, "line": line, "column": column, "rule": rule, "message": message}


def main() -> int:
    return run_tool("loom-lint", configure, run)

"""The `treadle` command: picks a subcommand, and imports that one alone."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module

from treadle.cli.tool import run_tool
from treadle.support.version import __version__

COMMANDS = {
    "format": "verify Loom files and print them in canonical form",
    "lint": "find badly named values",
    "test": "run the check cases of Loom files",
    "bench": "verify and time their benchmarks",
    "compile": "build kernels ahead of time, or show a stage of the compiler",
    "explain": "write a page with a kernel's source beside each stage of the compiler",
    "link": "make one module of several Loom files, as text or bytecode",
    "asm": "assemble AMD GPU code into a code object",
    "disasm": "print a code object as assembly",
    "inspect": "explain a code object's code, descriptors and arguments",
    "run": "launch a kernel of a code object or of assembly",
}


def main(argv: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if command in COMMANDS:
        module = import_module(f"treadle.cli.{command}")
        return run_tool(f"treadle {command}", module.configure, module.run, rest, upstream=False)
    if command == "--version":
        print(f"treadle {__version__}")
        return 0
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    problem = f"unknown command {command!r}" if command else "a command is required"
    print(f"{_usage()}\n\ntreadle: error: {problem}", file=sys.stderr)
    return 2


def _usage() -> str:
    rows = "".join(f"  {name:9}{job}\n" for name, job in COMMANDS.items())
    return (
        "usage: treadle [--version] COMMAND ...\n\n"
        f"commands:\n{rows}\n`treadle COMMAND --help` lists a command's flags."
    )

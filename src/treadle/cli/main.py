"""The `treadle` command: picks a subcommand, and imports that one alone."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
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
    "disasm": "print AMD or NVIDIA machine code as assembly",
    "inspect": "explain the kernels of a code object, cubin or library",
    "run": "launch a kernel of a code object or of assembly",
    "doctor": "try every device and extra, and say how to add those that are missing",
}


def main(argv: Sequence[str] | None = None) -> int:
    table = {name: (name, job) for name, job in COMMANDS.items()}
    return dispatch("treadle", table, sys.argv[1:] if argv is None else argv)


def dispatch(prog: str, table: Mapping[str, tuple[str, str]], argv: Sequence[str]) -> int:
    """Runs a subcommand. `table` has each one's module within this package, and its job."""
    command, *rest = argv or [""]
    if command in table:
        module = import_module(f"treadle.cli.{table[command][0]}")
        return run_tool(f"{prog} {command}", module.configure, module.run, rest, upstream=False)
    if command == "--version":
        print(f"treadle {__version__}")
        return 0
    if command in ("-h", "--help"):
        print(_usage(prog, table))
        return 0
    problem = f"unknown command {command!r}" if command else "a command is required"
    print(f"{_usage(prog, table)}\n\n{prog}: error: {problem}", file=sys.stderr)
    return 2


def _usage(prog: str, table: Mapping[str, tuple[str, str]]) -> str:
    width = max(map(len, table)) + 2
    rows = "".join(f"  {name:{width}}{job}\n" for name, (_, job) in table.items())
    return (
        f"usage: {prog} [--version] COMMAND ...\n\n"
        f"commands:\n{rows}\n`{prog} COMMAND --help` lists a command's flags."
    )

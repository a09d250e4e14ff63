"""The `sass2mlir` command: picks a subcommand, and imports that one alone.

A subcommand's module has `configure(parser, upstream)` and `run(args)`. One module may serve
several, and finds which is meant in `args.subcommand`.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from treadle.cli.main import dispatch

# Each subcommand's module in this package, and its job.
COMMANDS = {
    "lift": ("lift", "turn machine code into MLIR"),
    "lower": ("lower", "turn MLIR into machine code"),
    "roundtrip": ("audit", "check that lifting, printing, reading and lowering change no byte"),
    "crosscheck": ("audit", "check that each instruction's named fields give its word"),
    "harvest": ("lift", "write each kernel's .code and .mlir"),
    "cfg": ("analyse", "print the control-flow graph"),
    "defuse": ("analyse", "print definitions, uses and reaching definitions"),
    "liveness": ("analyse", "print the registers that are live into and out of each block"),
    "uniform": ("analyse", "print which values are the same across a warp"),
    "regalloc": ("regalloc", "colour the registers: as they were, or anew"),
    "apply": ("apply", "run passes over kernels, check the result and patch it in"),
    "intercept": ("intercept", "run a command, and capture or rewrite the kernels that it loads"),
    "remap": ("remap", "move reads of constant bank 0, or put a module into a kernel's slot"),
}


def main(argv: Sequence[str] | None = None) -> int:
    table = {name: (f"sass2mlir.{module}", job) for name, (module, job) in COMMANDS.items()}
    return dispatch("sass2mlir", table, sys.argv[1:] if argv is None else argv)

"""`sass2mlir remap`: moves a module's reads of constant bank 0, or puts it into a kernel's slot."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Mapping
from fnmatch import fnmatchcase

from treadle.cli.options import protect_inputs
from treadle.cli.sass2mlir.inputs import Input, add_input
from treadle.cli.sass2mlir.outputs import (
    binary_output,
    warn_of,
)
from treadle.cli.tool import UsageError, write_output
from treadle.ir.core import Op
from treadle.ir.lexer import suggestion
from treadle.sass.check import finish_edited
from treadle.sass.containers import CodeFile, Module, open_code
from treadle.sass.containers.chips import chips_meant
from treadle.sass.dialect import Function, word_of
from treadle.sass.lowering import Lowered
from treadle.sass.passes import replace_kernels
from treadle.sass.passes.banks import shift_bank
from treadle.sass.patch import replace_cubins
from treadle.sass.text.printer import print_module
from treadle.support.elf import printable
from treadle.support.errors import Error
from treadle.support.wording import counted


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add_input(parser, "the new module, or with --overlay the patched file; default stdout")
    parser.add_argument(
        "--const-bank-shift",
        type=_shift,
        metavar="FROM:DELTA",
        help="add DELTA to the offsets into bank 0 at or above FROM",
    )
    parser.add_argument("--overlay", metavar="CUBIN", help="the cubin or fatbin that has the slot")
    parser.add_argument("--slot", metavar="KERNEL", help="default: the function's own name")


def _shift(text: str) -> tuple[int, int]:
    try:
        start, delta = (int(part, 0) for part in text.split(":"))
    except ValueError:
        start = delta = -1
    if start < 0:
        raise argparse.ArgumentTypeError(f"found {text!r}, wanted two numbers, as in 0x210:0x40")
    return start, delta


def run(args: argparse.Namespace) -> int:
    if args.slot and not args.overlay:
        raise UsageError("--slot needs --overlay")
    if not args.const_bank_shift and not args.overlay:
        raise UsageError("give --const-bank-shift, --overlay or both")
    output = binary_output(args.output, args.overlay) if args.overlay else args.output or "-"
    protect_inputs([args.input], [output])
    source = Input(args)
    if source.selection:
        raise Error(f"{source.path}: error: remap takes a lifted module; run sass2mlir lift first")
    notes = []
    for function in source.functions if args.const_bank_shift else ():
        is_edited = _is_edited(function, source.raws or {})
        moved = counted(shift_bank(function, *args.const_bank_shift), "reference")
        if is_edited:  # Other offsets alone need no other schedule.
            finish_edited(function, settled=True)
        notes.append(f"{function.arch} {printable(function.name)}: {moved} moved")
    if args.overlay:
        write_output(output, _overlaid(open_code(args.overlay), source.functions, args.slot, notes))
    else:
        write_output(output, print_module(source.functions).encode())
    for line in () if args.quiet else notes:
        print(f"remap: {line}", file=sys.stderr)
    return 0


def _is_edited(function: Function, raws: Mapping[Op, int]) -> bool:
    lowered = Lowered(function)
    return not lowered.is_in_place or any(raws.get(op) != word_of(op) for op in lowered.addresses)


def _overlaid(
    file: CodeFile, functions: list[Function], slot: str | None, notes: list[str]
) -> bytes:
    if slot and len(functions) > 1:
        functions = [each for each in functions if each.name == slot] or functions
        if len({each.arch for each in functions}) < len(functions):
            raise UsageError(f"{len(functions)} functions cannot share a slot: pick one with --fn")
    placed: dict[Module, dict[str, Function]] = {}
    for function in functions:
        for module, name in _slots(file, function.arch, slot or function.name):
            placed.setdefault(module, {})[name] = function
            notes.append(f"{module.chip} {printable(name)} now holds {printable(function.name)}")
    cubins = {m.number: replace_kernels(file.cubin(m), each) for m, each in placed.items()}
    data, rivals = replace_cubins(file, cubins)
    warn_of(rivals)
    return data


def _slots(file: CodeFile, arch: str, slot: str) -> list[tuple[Module, str]]:
    """One kernel, by its name or a glob, in each cubin for this chip that has it."""
    if not (chips := chips_meant(arch, file.select().chips)):
        found = ", ".join(file.chips)
        raise Error(f"{file.path}: error: its code is for {found}, and the module is for {arch}")
    modules = [module for module in file.modules if module.chip in chips]
    kernels = [(module, each.name) for module in modules for each in file.cubin(module).kernels]
    chosen = [(module, name) for module, name in kernels if fnmatchcase(name, slot)]
    if not chosen:
        hint = suggestion(slot, (name for _, name in kernels))
        hint = hint or f"; for a part of a name, write '*{slot}*'" * ("*" not in slot)
        raise Error(f"{file.path}: error: no {arch} kernel is named {slot!r}{printable(hint)}")
    if len(names := {name for _, name in chosen}) > 1:
        raise Error(f"{file.path}: error: {slot!r} matches {len(names)} kernels, and must name one")
    return chosen

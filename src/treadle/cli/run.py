"""`treadle run`: one launch of a kernel in machine code, with arrays from and to `.npy` files."""

from __future__ import annotations

import argparse
import re
from math import prod

from treadle.cli.options import at_least
from treadle.cli.tool import UsageError
from treadle.support.errors import Error


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Launch a kernel of machine code, on a card or the AMD emulator."
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf)")  # So that -1e-3 is no flag.
    add = parser.add_argument
    add("file", metavar="FILE", help="a code object, cubin, bundle, fatbin, library or .s file")
    add("kernel", metavar="KERNEL")
    add(
        "arguments", nargs="*", metavar="ARG", help="2.5, in:A.npy, inout:A.npy, out:A.npy:f32:1024"
    )
    add("--grid", type=_extents, default=(1,), metavar="X[,Y[,Z]]", help="workgroups (1)")
    add("--block", type=_extents, metavar="X[,Y[,Z]]", help="work-items in each")
    add(
        "--shared",
        type=at_least(0),
        default=0,
        metavar="BYTES",
        help="dynamic LDS or shared memory",
    )
    add("--device", help="cuda, or amdgpu[:hardware|:emulator] (default: as the file needs)")
    add("--target", metavar="CHIP", help="the chip, for a bundle or a .s file that names none")
    add(
        "--trace",
        nargs="?",
        const="0,0",
        type=_wave,
        metavar="GROUP,WAVE",
        help="print what each instruction of one wave writes (0,0)",
    )
    add("--lane", type=at_least(0), metavar="N", help="trace only this lane")
    add("--max-steps", type=at_least(1), metavar="N", help="stop a wave after N instructions")


def run(args: argparse.Namespace) -> int:
    from treadle.cli.operands import parse_operands
    from treadle.devices.machine_code import load_machine_code
    from treadle.devices.names import CUDA, EMULATOR, HARDWARE

    given = {"trace": args.trace, "lane": args.lane, "max_steps": args.max_steps}
    options = {name: value for name, value in given.items() if value is not None}
    if options and args.device in (HARDWARE, CUDA):
        raise UsageError(f"--trace, --lane and --max-steps need --device={EMULATOR}")
    device = EMULATOR if options and args.device in (None, "amdgpu") else args.device
    kernel = load_machine_code(args.file, device, args.target, **options)[args.kernel]
    block = args.block or kernel.required_block
    if not block:
        raise UsageError(f"give --block; {args.kernel} allows up to {kernel.most_items}")
    if args.trace or args.lane is not None:
        _check_trace(args, block, kernel.code.wave_size)
    operands = parse_operands(args.arguments, args.file)
    kernel.launch(*operands.values, grid=args.grid, block=block, shared=args.shared)
    operands.save()
    return 0


def _check_trace(args: argparse.Namespace, block: tuple[int, ...], wave_size: int) -> None:
    group, wave = args.trace or (0, 0)
    for what, chosen, count in (
        ("workgroup", group, prod(args.grid)),
        ("wave", wave, -(-prod(block) // wave_size)),
        ("lane", args.lane or 0, wave_size),
    ):
        if chosen >= count:
            raise Error(f"error: there is no {what} {chosen} to trace; the last is {count - 1}")


def _extents(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+([,x] ?[0-9]+){0,2}", text):
        raise argparse.ArgumentTypeError(f"found {text!r}, wanted X, X,Y or X,Y,Z")
    return tuple(map(int, re.split("[,x]", text)))


def _wave(text: str) -> tuple[int, int]:
    if not re.fullmatch(r"[0-9]+(,[0-9]+)?", text):
        raise argparse.ArgumentTypeError(f"found {text!r}, wanted GROUP,WAVE such as 3,0")
    group, _, wave = text.partition(",")
    return int(group), int(wave or 0)

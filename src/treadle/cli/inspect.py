"""`treadle inspect`: an AMD code object's three parts, explained. `cli.cubins` does NVIDIA's."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from typing import Any

from treadle.cli.options import at_least
from treadle.cli.selection import add_selection, select, select_nvidia
from treadle.support.elf import printable
from treadle.support.wording import counted

_MOST_IN_FULL = 4
_CAUSES = {"vgprs": "VGPRs", "sgprs": "SGPRs", "lds": "LDS"}


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Explain each kernel's code, resources and arguments, and its occupancy."
    add_selection(parser)
    add = parser.add_argument
    add("--block", type=at_least(1), metavar="N", help="threads in a block, for occupancy")
    add(
        "--shared",
        type=at_least(0),
        default=0,
        metavar="BYTES",
        help="dynamic shared memory, likewise",
    )
    add("--json", action="store_true", help="write everything, for a program")


def run(args: argparse.Namespace) -> int:
    if selection := select_nvidia(args):
        from treadle.cli.cubins import inspect

        inspect(args, selection, _MOST_IN_FULL)
        return 0
    from treadle.amdgpu.inspection import census, describe

    file, chosen = select(args)
    objects: list[dict[str, Any]] = [
        {
            "index": at,
            "chip": code.chip.name,
            "version": code.version,
            "size": len(code.data),
            "kernels": [
                describe(code, code.kernels[name], args.block, args.shared) for name in names
            ],
        }
        for at, code, names in chosen
    ]
    is_brief = not args.json and sum(len(names) for _, _, names in chosen) > _MOST_IN_FULL
    for (_, code, _), report in zip(chosen, objects, strict=True):
        for kernel in [] if is_brief else report["kernels"]:
            kernel["code"] |= census(code.chip, code.kernels[kernel["name"]])
    if args.json:
        print(json.dumps({"file": args.file, "chips": file.processors, "code_objects": objects}))
        return 0
    for (at, code, names), report in zip(chosen, objects, strict=True):
        which = f" --index={at}" * (len(file.members) > len(file.processors))
        count = counted(len(code.kernels), "kernel")
        print(f"{args.file}{which}: {code.chip.name}, code object version {code.version}, {count}")
        if is_brief and names:
            print("\n".join(_table(report["kernels"])), end="\n\n")
        for kernel in [] if is_brief else report["kernels"]:
            print("", *_in_full(kernel, code.chip.family), sep="\n")
    if is_brief:
        print("--kernel=NAME explains one kernel in full.")
    return 0


def _table(kernels: list[dict[str, Any]]) -> Iterator[str]:
    yield f"{'bytes':>8}{'VGPRs':>7}{'SGPRs':>7}{'LDS':>7}{'scratch':>9}{'waves':>7}  kernel"
    for kernel in kernels:
        registers, occupancy = kernel["registers"], kernel["occupancy"]
        scratch = kernel["descriptor"]["fields"]["private_segment_fixed_size"]
        yield (
            f"{kernel['code']['size']:8}{registers['vgprs']!s:>7}{registers['sgprs']!s:>7}"
            f"{occupancy['lds']:7}{scratch:9}{occupancy['waves_per_simd']:7}  {kernel['name']}"
        )


def _in_full(kernel: dict[str, Any], family: str) -> Iterator[str]:
    yield f"{kernel['name']} (wave{kernel['wave_size']})"
    yield from _code(kernel)
    yield from _descriptor(kernel["descriptor"], family)
    yield f"\nArguments: how the host packs {kernel['kernarg_size']} bytes, from the metadata note"
    yield f"  {'offset':>6}{'size':>6}  {'kind':28}name"
    for slot in kernel["arguments"]:
        name = slot["name"] or "(filled in by the runtime)"
        name += f": {slot['type']}" if slot["type"] else ""
        yield printable(f"  {slot['offset']:6}{slot['size']:6}  {slot['kind']:28}{name}")


def _code(kernel: dict[str, Any]) -> Iterator[str]:
    code, registers, occupancy = kernel["code"], kernel["registers"], kernel["occupancy"]
    yield f"\nCode: what each wave runs, {code['size']} bytes at {code['address']:#x}"
    if "instructions" in code:
        mix = ", ".join(f"{count} {unit}" for unit, count in code["mix"].items())
        yield f"  instructions  {code['instructions']}: {mix}"
    vgprs, sgprs = (code.get(f"{kind}_used", registers[kind]) for kind in ("vgprs", "sgprs"))
    yield f"  registers     {vgprs} VGPRs ({registers['vgprs_allocated']} allocated), {sgprs} SGPRs"
    if registers["vgprs_spilled"] or registers["sgprs_spilled"]:
        yield "  spilled       {vgprs_spilled} VGPRs, {sgprs_spilled} SGPRs".format(**registers)
    cause = occupancy["limited_by"]
    yield (
        f"  occupancy     {occupancy['waves_per_simd']} of {occupancy['most']} waves per SIMD"
        f"{f', limited by {_CAUSES.get(cause, cause)}' if cause else ''}, in workgroups of "
        f"{occupancy['block']} with {occupancy['lds']} bytes of LDS"
    )


def _descriptor(descriptor: dict[str, Any], family: str) -> Iterator[str]:
    from treadle.amdgpu.objects.descriptor import USER_SGPRS, fields_of

    yield f"\nDescriptor: how the GPU starts a wave, 64 bytes at {descriptor['address']:#x}"
    yield "  " + ", ".join(
        f"{word} {descriptor[word]:#010x}" for word in ("rsrc1", "rsrc2", "rsrc3")
    )
    for name, value in descriptor["fields"].items():
        meaning, passed = fields_of(family)[name].meaning, name.removeprefix("user_sgpr_")
        if passed != name and passed in descriptor["user_sgprs"]:
            first = descriptor["user_sgprs"][passed]
            meaning += f" in s[{first}:{first + 1}]" if USER_SGPRS[passed] == 2 else f" in s{first}"
        yield f"  {name:33}{value:6}  {meaning}"

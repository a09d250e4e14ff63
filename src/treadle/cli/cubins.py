"""What `treadle inspect` prints for NVIDIA code."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from itertools import chain, groupby, islice
from typing import Any

from treadle.cli.progress import Progress
from treadle.sass.containers import Label, Selection, map_kernels
from treadle.sass.containers.inspection import describe
from treadle.support.elf import printable
from treadle.support.wording import counted

_Rows = Iterator[tuple[Label, dict[str, Any]]]


def inspect(args: argparse.Namespace, selection: Selection, most_in_full: int) -> None:
    with Progress(0) as progress:
        rows = map_kernels(lambda k: describe(k, args.block, args.shared), selection, progress)
        first = list(islice(rows, most_in_full + 1))
        cubins = _cubins(selection, chain(first, rows), args.index)
        is_brief = len(first) > most_in_full
        for text in (_json if args.json else _text)(selection, cubins, is_brief):
            with progress.aside():
                print(text, end="")


def _cubins(selection: Selection, rows: _Rows, index: int | None) -> Iterator[dict[str, Any]]:
    indices = {module.number: at for at, module in enumerate(selection.modules, index or 0)}
    for number, group in groupby(rows, key=lambda row: row[0].module):
        module, kernels = selection.file.modules[number], [kernel for _, kernel in group]
        yield {
            "index": indices[number],
            "chip": module.chip,
            "size": module.entry.size,
            "kernels": kernels,
        }


def _json(selection: Selection, cubins: Iterator[dict[str, Any]], is_brief: bool) -> Iterator[str]:
    """One document, written a cubin at a time."""
    file = selection.file
    head = {"file": file.path, "chips": file.chips, "ptx": file.ptx_chips, "code_objects": []}
    yield json.dumps(head).removesuffix("]}")
    for at, cubin in enumerate(cubins):
        yield ", " * bool(at) + json.dumps(cubin)
    yield "]}\n"


def _text(selection: Selection, cubins: Iterator[dict[str, Any]], is_brief: bool) -> Iterator[str]:
    file = selection.file
    if not file.is_cubin:
        ptx = f", and PTX for {', '.join(file.ptx_chips)}" * bool(file.ptx_chips)
        yield f"{file.path}: code for {', '.join(file.chips)}{ptx}\n\n"
    for cubin in cubins:
        which, kernels = f" --index={cubin['index']}" * (len(file.modules) > 1), cubin["kernels"]
        lines = [f"{file.path}{which}: {cubin['chip']}, {counted(len(kernels), 'kernel')}"]
        lines += _table(kernels) if is_brief else chain(*map(_in_full, kernels))
        yield "\n".join(lines) + "\n\n"
    if is_brief:
        yield "--kernel=NAME explains one kernel in full.\n"


def _table(kernels: list[dict[str, Any]]) -> Iterator[str]:
    yield f"{'bytes':>8}{'registers':>11}{'shared':>8}{'stack':>7}{'warps':>7}  kernel"
    for kernel in kernels:
        warps = kernel["occupancy"]["warps"] if kernel["occupancy"] else "-"
        yield (
            f"{kernel['code']['size']:8}{kernel['registers']:11}{kernel['shared']:8}"
            f"{kernel['stack'] or kernel['frame']:7}{warps:>7}  {printable(kernel['name'])}"
        )


def _in_full(kernel: dict[str, Any]) -> Iterator[str]:
    yield f"\n{printable(kernel['name'])}{'' if kernel['is_entry'] else ' (a device function)'}"
    yield "  code          {instructions} instructions, {size} bytes".format(**kernel["code"])
    yield f"  registers     {kernel['registers']} per thread"
    yield f"  shared        {kernel['shared']} bytes, {counted(kernel['barriers'], 'barrier')}"
    callees = "an unknown size" if kernel["stack"] is None else kernel["stack"]
    yield f"  stack         {kernel['frame']} bytes per thread, {callees} with its callees"
    if kernel["local"]:
        yield f"  local         {kernel['local']} bytes per thread"
    for bank, size in kernel["constant"].items():
        yield f"  constant      {size} bytes in bank {bank}"
    if occupancy := kernel["occupancy"]:
        cause = f", limited by {occupancy['limited_by']}" * bool(occupancy["limited_by"])
        yield (
            f"  occupancy     {occupancy['warps']} of {occupancy['most']} warps per SM{cause}, in "
            f"blocks of {occupancy['block']} with {occupancy['shared']} bytes of shared memory"
        )
    for at, parameter in enumerate(kernel["parameters"]):
        size = counted(parameter["size"], "byte")
        yield f"  parameter {at:<4}c[0x0][{parameter['offset']:#x}], {size}"
    for subroutine in kernel["subroutines"]:
        yield f"  subroutine    {subroutine['offset']:#06x} {printable(subroutine['name'])}"

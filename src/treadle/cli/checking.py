"""What `test` and `bench` share: their flags, their input files, and how a failure is shown."""

from __future__ import annotations

import argparse
import os
import shlex
from textwrap import indent
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from treadle.checks.builds import is_amd, is_cuda
from treadle.checks.plan import MAX_SAMPLES, Plan
from treadle.checks.selection import Selection
from treadle.cli.options import add_config, at_least, refuse_unsupported, symbol
from treadle.ir.core import Module
from treadle.loom.config import parse_config
from treadle.loom.link.running import checks_of, read_linked
from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.checks.runner import Runner

OUTPUT_FOLDER = "treadle-output"
_SHOWN = 3  # Failed samples of a case that are shown in full.


class Input(NamedTuple):
    path: str
    module: Module
    plan: Plan


def add_checking(parser: argparse.ArgumentParser, upstream: bool) -> None:
    add = parser.add_argument
    inputs = "Loom text or bytecode; - is stdin" + "; or FILE.py:KERNEL" * (not upstream)
    add("files", nargs="?" if upstream else "*", metavar="FILE", help=inputs)
    add(
        "--device",
        default="cpu",
        help="cpu (the default), reference, cuda, or amdgpu[:hardware|:emulator]",
    )
    level = "; for a Python kernel, a level such as cpu:x86-64-v3" * (not upstream)
    add("--target", default="", help=f"the chip for a GPU device, as in amdgpu:gfx1100{level}")
    add("--case", action="append", default=[], type=symbol, metavar="NAME", help="only this case")
    add("--allow-empty", action="store_true", help="succeed if the input has nothing to run")
    add("--sample", type=at_least(-1), default=-1, metavar="N", help="only this sample, from 0")
    add(
        "--max-samples-per-case",
        type=at_least(1, 1_000_000),
        default=MAX_SAMPLES,
        metavar="N",
        help=f"cut each plan after N samples (default {MAX_SAMPLES})",
    )
    add_config(parser)
    add(
        "--file-output-dir",
        "--file-output-root",
        metavar="DIR",
        help=f"where check.file.write.npy writes (default {OUTPUT_FOLDER})",
    )
    if not upstream:
        add("--json", action="store_true", help="print a line of JSON for each file")


def spare_the_cores() -> None:
    """BLAS threads take time to start, and then spin on the cores that kernels need."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


class Session:
    """The inputs of one command, read and planned. Raises `Error` if any is wrong."""

    def __init__(self, args: argparse.Namespace) -> None:
        spare_the_cores()
        refuse_unsupported(args)
        suits = {"amdgpu": is_amd, "cuda": is_cuda}.get(args.device.partition(":")[0], "cpu".__eq__)
        if args.target and not suits(args.target):
            raise Error(
                f"error: --target={args.target} is not supported on the {args.device} device"
            )
        self.args = args
        self.config = parse_config(args.config, args.config_file)
        paths = ([args.files] if isinstance(args.files, str) else args.files) or ["-"]
        modules = {
            path: read_linked(path, args.library, self.config, checks_of)[0]
            for path in dict.fromkeys(paths)
        }
        self.inputs = [Input(path, module, Plan(module)) for path, module in modules.items()]
        self.plans = [each.plan for each in self.inputs]
        self.selection = Selection(
            cases=list(filter(None, args.case)),
            sample=None if args.sample < 0 else args.sample,
            limit=args.max_samples_per_case,
        )

    def open(self, file: Input, outputs: str = OUTPUT_FOLDER) -> tuple[Runner, dict[str, Any]]:
        """A runner for one file, and a description of its device."""
        from treadle.checks.runner import Runner
        from treadle.devices import Library, device_named

        args = self.args
        device = device_named(args.device, args.target)
        words = [
            *(["iree-test-loom"] if args.upstream else ["treadle", "test"]),
            f"./{file.path}" if file.path.startswith("-") and file.path != "-" else file.path,
            f"--device={args.device}",
            *([f"--target={args.target}"] if args.target not in ("", "cpu") else []),
            *(f"--library={path}" for path in args.library),
            *(f"--config-file={path}" for path in args.config_file),
            *(f"--config={assignment}" for assignment in args.config),
        ]
        runner = Runner(
            Library(file.module, device, self.config),
            device.name,
            os.path.dirname(file.path),
            args.file_output_dir or outputs,
            lambda case, ordinal: shlex.join([*words, f"--case=@{case}", f"--sample={ordinal}"]),
        )
        return runner, device.describe()


def assignments(parameters: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in parameters.items())


def describe_failure(sample: dict[str, Any]) -> str:
    """A failed sample for people: which it is, what went wrong, and how to run it again."""
    values = f" ({assignments(sample['parameters'])})" if sample["parameters"] else ""
    faults = (*sample["expectations"]["failures"], *sample.get("issues", ()))
    lines = [
        *(fault["message"] for fault in faults),
        *(f"wrote {path}" for path in sample.get("file_outputs", ())),
        f"repeat with: {sample['repeat_command']}",
    ]
    body = indent("\n".join(lines), "  ")
    return f"@{sample['case']} failed on sample {sample['sample_ordinal']}{values}\n{body}"


def show_failures(samples: list[dict[str, Any]], stream: TextIO, margin: str) -> None:
    failed = [sample for sample in samples if not sample["passed"]]
    unbuilt = any(
        issue["stage"] == "compile" for each in failed for issue in each.get("issues", ())
    )
    shown = 1 if unbuilt else _SHOWN
    lines = [describe_failure(sample) for sample in failed[:shown]]
    if rest := [str(sample["sample_ordinal"]) for sample in failed[shown:]]:
        more = f" and {len(rest) - 20} more" if len(rest) > 20 else ""
        lines.append(f"also failed: sample{'s' * (len(rest) > 1)} {', '.join(rest[:20])}{more}")
    for line in lines:
        print(indent(line, margin), file=stream, flush=True)

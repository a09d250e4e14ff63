"""`treadle compile` and `loom-compile`: build kernels ahead of time, without their checks."""

from __future__ import annotations

import argparse
import os
import sys

from treadle.checks.builds import build_for, chip_of, is_amd, is_cuda
from treadle.checks.reports import encode
from treadle.cli.options import (
    add_config,
    add_unsupported,
    protect_inputs,
    refuse_unsupported,
    symbol,
)
from treadle.cli.python_flags import add_python, is_python
from treadle.cli.tool import UsageError, run_tool, write_output
from treadle.ir.core import Module
from treadle.loom.config import parse_config
from treadle.loom.link.running import kernels_of, read_linked
from treadle.loom.schedule import launched_kernels
from treadle.support.errors import Error

_STAGES = ("loom", "wave", "llvm", "asm", "ptx", "object")
_CPU_FORMATS, _AMD_FORMATS = ("cpu", "cpu-elf"), ("amdgpu-hal", "amdgpu-hsaco")
_FORMATS = {"llvmir-text": "llvm", **dict.fromkeys(_CPU_FORMATS + _AMD_FORMATS, "object")}
_PYTHON_TARGETS = ("triton", "cutile", "mojo", "weft")


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Compile kernels to an object, an HSACO or a cubin, or show a stage."
    add = parser.add_argument
    inputs = "Loom text or bytecode; - is stdin" + "; or FILE.py:KERNEL" * (not upstream)
    add("file", nargs="?", default="-", metavar="FILE", help=inputs)
    add("--root", action="append", default=[], type=symbol, metavar="NAME", help="only this kernel")
    add_config(parser)
    targets = "cpu (this machine), cpu:x86-64-v2, -v3, -v4, cpu:aarch64, cpu:riscv64, "
    targets += "or such as amdgpu:gfx1201 or cuda:sm_90"
    targets += "; for Python, triton:CHIP, cutile:CHIP, mojo or weft" * (not upstream)
    add("--target", default="cpu", help=targets)
    stages = _STAGES if upstream else ("kir", "program", "source", "built", "header", *_STAGES)
    add("--stage", choices=stages, help="where to stop (default object)")
    add("--format", "--backend", default="", help=f"upstream's way: {', '.join(_FORMATS)}")
    default = "stdout" if upstream else "stdout for text, else NAME.o, NAME.hsaco or NAME.cubin"
    add("--output", "-o", metavar="FILE", help=f"- is stdout (default {default})")
    add("--emit-target-artifact", metavar="FILE", help="also write the object here")
    add("--compile-report", choices=("none", "summary", "details"), help="report on each kernel")
    add("--compile-report-output", metavar="FILE", help="where the report goes (default stderr)")
    add(
        "--artifact-manifest",
        choices=("none", "summary", "details", "analysis"),
        help="describe the object's entries in OUTPUT.manifest.json",
    )
    add("--emit-artifact-manifest", metavar="FILE", help="write the manifest here instead")
    add_unsupported(parser, {"--dump-ir-after": ()})
    if not upstream:
        add_python(parser, "compile")


def run(args: argparse.Namespace) -> int:
    if is_python(args, [args.file]):
        from treadle.cli import python_kernels

        return python_kernels.build(args)
    if not args.upstream and (args.json or args.stage in ("kir", "program", "source")):
        raise UsageError(
            "--json and the stages kir, program and source are only for Python kernels"
        )
    refuse_unsupported(args)
    stage = _stage(args)
    output = args.output or "-"
    if not args.output and stage == "object" and not args.upstream and args.file != "-":
        suffix = ".hsaco" if is_amd(args.target) else ".cubin" if is_cuda(args.target) else ".o"
        output = os.path.splitext(os.path.basename(args.file))[0] + suffix
    if stage == "object" and output == "-" and sys.stdout.isatty():
        raise UsageError("an object is not text, so give --output")
    report = args.compile_report or ("summary" if args.compile_report_output else "none")
    manifest = args.artifact_manifest or ("summary" if args.emit_artifact_manifest else "none")
    if manifest != "none" and output == "-" and not args.emit_artifact_manifest:
        raise UsageError("--artifact-manifest needs --output or --emit-artifact-manifest")
    if is_amd(args.target) or is_cuda(args.target):
        from treadle.gpu.worker import worker

        worker().start()  # LLVM loads while the file is read.
    config = parse_config(args.config, args.config_file)
    module, roots = read_linked(
        args.file, args.library, config, lambda file: args.root or kernels_of(file)
    )

    from treadle.loom.specialize import specialize

    kernels = [
        specialize(module, name, config, chip_of(args.target))
        for name in _roots(module, roots if args.library else args.root)
    ]
    build = build_for(kernels, args.target)
    files = [(output, build.stage(stage))]
    if args.emit_target_artifact:
        files.append((args.emit_target_artifact, build.stage("object")))
    if manifest != "none":
        path = args.emit_artifact_manifest or f"{output}.manifest.json"
        files.append((path, encode(build.manifest(manifest))))
    if report != "none" and args.compile_report_output:
        files.append((args.compile_report_output, encode(build.report(report))))
    elif report != "none":
        sys.stderr.write(encode(build.report(report)).decode())
    protect_inputs([args.file, *args.library, *args.config_file], [path for path, _ in files])
    for path, data in files:
        write_output(path, data)
    return 0


def main() -> int:
    return run_tool("loom-compile", configure, run)


def _stage(args: argparse.Namespace) -> str:
    if args.format and args.format not in _FORMATS:
        known = ", ".join(_FORMATS)
        raise Error(f"error: the backend {args.format} is not supported yet; there are {known}")
    if args.target.startswith(_PYTHON_TARGETS):
        raise Error(f"error: the target {args.target} is for Python kernels, as FILE.py:KERNEL")
    if args.target.startswith("spirv"):
        raise Error(
            f"error: the target {args.target} is not supported yet; CPUs, amdgpu and cuda are"
        )
    own = () if is_cuda(args.target) else _AMD_FORMATS if is_amd(args.target) else _CPU_FORMATS
    if _FORMATS.get(args.format) == "object" and args.format not in own:
        wanted = "cpu" if args.format in _CPU_FORMATS else "amdgpu:gfx1201"
        raise UsageError(f"--format={args.format} needs a --target such as {wanted}")
    named = _FORMATS.get(args.format)
    if named and args.stage and named != args.stage:
        raise UsageError(f"--format={args.format} means --stage={named}, not {args.stage}")
    if args.stage == "header" and not args.target.startswith("cpu"):
        raise UsageError("--stage=header needs a --target such as cpu")
    if args.stage == "ptx" and not is_cuda(args.target):
        raise UsageError("--stage=ptx needs a --target such as cuda:sm_90")
    return named or {"ptx": "asm"}.get(args.stage, args.stage) or "object"


def _roots(module: Module, names: list[str]) -> list[str]:
    kernels = [op["symbol"] for op in module.ops if op.name == "kernel.def"]
    if not names and not kernels:
        raise Error("error: the input has no kernel.def")
    programs = {op["symbol"]: op for op in module.ops if op.name == "command.program.def"}
    chosen = [
        kernel
        for name in names
        for kernel in (launched_kernels(module, programs[name]) if name in programs else [name])
    ]
    return list(dict.fromkeys(chosen)) if names else kernels

"""`treadle explain`: one compilation of one kernel, as a page."""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from treadle.cli.options import add_config, protect_inputs, refuse_unsupported, symbol
from treadle.cli.python_flags import add_python, is_python, shapes, values
from treadle.cli.tool import write_output
from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.explain.account import Account


def configure(parser: argparse.ArgumentParser, upstream: bool) -> None:
    parser.description = "Write a page with a kernel's source beside each stage of its compilation."
    add = parser.add_argument
    add("file", metavar="FILE[:KERNEL]", help="Python or Loom; a sole kernel needs no name")
    add("--target", default="cpu", help="any target of `treadle compile` (default cpu)")
    add("--output", "-o", metavar="FILE", help="- is stdout (default KERNEL.html)")
    add("--no-run", action="store_true", help="leave out the roofline, which runs the kernel")
    add_config(parser)
    add_python(parser, "explain")


def run(args: argparse.Namespace) -> int:
    from treadle.cli.checking import spare_the_cores
    from treadle.explain.page import page

    spare_the_cores()
    refuse_unsupported(args)
    path, _, name = args.file.rpartition(":")
    if not path or os.path.exists(args.file):
        path, name = args.file, ""
    protect_inputs([path, *args.library, *args.config_file], [args.output])
    account = _python(args) if is_python(args, [args.file]) else _loom(args, path, symbol(name))
    output = args.output or f"{account.name.replace(os.sep, '_')}.html"
    write_output(output, page(account).encode(errors="replace"))
    if not args.output:
        print(output)
    return 0


def _python(args: argparse.Namespace) -> Account:
    from treadle.checks.python.files import kernel_at
    from treadle.explain.python import explain

    constexprs, arguments = values("--constexpr", args.constexpr), values("--arg", args.arg)
    shape = shapes(args.shape)[-1]
    return explain(kernel_at(args.file), args.target, constexprs, shape, arguments, not args.no_run)


def _loom(args: argparse.Namespace, path: str, name: str) -> Account:
    from treadle.explain.loom import explain
    from treadle.ir.core import Module
    from treadle.loom.config import parse_config
    from treadle.loom.link.running import checks_of, kernels_of, read_linked

    def roots(file: Module) -> list[str]:
        kernels = kernels_of(file)
        if name not in kernels and (name or len(kernels) != 1):
            wanted = (
                f"no kernel is named '{name}'" if name else f"name a kernel, as in {path}:KERNEL"
            )
            raise Error(f"{path}: error: {wanted}; the file has {', '.join(kernels) or 'none'}")
        return [name or kernels[0], *checks_of(file)]

    config = parse_config(args.config, args.config_file)
    module, (kernel, *_) = read_linked(path, args.library, config, roots)
    return explain(path, module, kernel, config, args.target, not args.no_run)

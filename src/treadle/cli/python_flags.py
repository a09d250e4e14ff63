"""The flags with which `test`, `bench` and `compile` take a Python kernel. Imports no compiler."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from treadle.cli.tool import UsageError

_FLAGS = ("shape", "constexpr", "arg", "against", "rtol", "atol", "tune", "tuning")
_LOOM_FLAGS = (
    *("config", "config_file", "case", "benchmark", "root", "compare", "dry_run", "format"),
    *("file_output_dir", "artifact_bundle_dir", "artifact_manifest", "compile_report"),
    *("emit_target_artifact", "emit_artifact_manifest", "compile_report_output", "library"),
)


def add_python(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("Python kernels, named as FILE.py:KERNEL").add_argument
    for flag, form, meaning in (
        ("--shape", "R=512,C=R+1", "the sizes of dimensions"),
        ("--constexpr", "NAME=VALUE", "a compile-time parameter"),
        ("--arg", "NAME=VALUE|FILE.npy", "an input, in place of made-up data"),
    ):
        add(flag, action="append", default=[], metavar=form, help=meaning)
    if command == "compile":
        add("--json", action="store_true", help="print the stage in a line of JSON")
    if command in ("compile", "explain"):
        return
    add("--against", metavar="FILE.py:FUNC", help="compare with a NumPy or PyTorch function")
    for flag, kind in ("--rtol", "relative"), ("--atol", "absolute"):
        add(flag, type=_tolerance, metavar="X", help=f"the {kind} tolerance (default: by dtype)")
    if command == "bench":
        add("--tune", action="store_true", help="try configurations; -o then saves the winners")
    add("--tuning", metavar="FILE", help="use the winners that bench --tune saved")


def is_python(args: argparse.Namespace, files: Sequence[str]) -> bool:
    """Whether the inputs are Python kernels. Raises `UsageError` for flags of the other kind."""
    if args.upstream:
        return False
    kinds = {
        file.endswith(".py") or file.rpartition(":")[0].endswith((".py", ".py:")) for file in files
    }
    if len(kinds) > 1:
        raise UsageError("give either Loom files or Python kernels")
    python = kinds == {True}
    for name in _LOOM_FLAGS if python else _FLAGS:
        if (value := getattr(args, name, None)) not in (
            None,
            "",
            "none",
            [],
        ) and value is not False:
            kind = "Loom files" if python else "Python kernels, named as FILE.py:KERNEL"
            raise UsageError(f"--{name.replace('_', '-')} is only for {kind}")
    return python


def values(flag: str, assignments: Sequence[str]) -> dict[str, Any]:
    """Numbers and truth values by name. Anything else stays text."""
    return {name: _literal(text) for name, text in (_pair(flag, each) for each in assignments)}


def shapes(flags: Sequence[str]) -> list[dict[str, str]]:
    """The flags add up to one shape until a dimension comes again, which starts another."""
    found: list[dict[str, str]] = [{}]
    for flag in flags:
        sizes = dict(_pair("--shape", part) for part in flag.split(","))
        if sizes.keys() & found[-1].keys():
            found.append({})
        found[-1] |= sizes
    return found


def _pair(flag: str, text: str) -> tuple[str, str]:
    name, _, value = map(str.strip, text.partition("="))
    if not name.isidentifier() or not value:
        raise UsageError(f"argument {flag}: found {text!r}, wanted NAME=VALUE")
    return name, value


def _literal(text: str) -> Any:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return int(text, 0)
    with suppress(ValueError):
        return float(text)
    return text


def _tolerance(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"found {text}, wanted 0 or more")
    return float(text)

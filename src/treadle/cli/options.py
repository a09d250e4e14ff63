"""The flags that several commands share, and the refusal of upstream's that Treadle lacks."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable, Iterable

from treadle.cli.tool import UsageError
from treadle.support.errors import Error

# Upstream's flags, each with the values that ask for nothing.
_COMPILER_FLAGS: dict[str, tuple[str, ...]] = {
    "--pipeline": ("default",),
    "--sanitizer": ("none",),
    "--sanitizer-reporting": ("default",),
}
_HINTS = {
    "--sanitizer": "--device=reference checks every access, and finds races",
    "--dump-ir-after": "--stage shows the code between the compiler's stages",
}


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--library",
        action="append",
        default=[],
        metavar="PATH",
        help="a Loom file, or a folder of them, that defines what the input declares",
    )
    parser.add_argument(
        "--config", action="append", default=[], metavar="KEY=VALUE", help="set a config value"
    )
    parser.add_argument(
        "--config-file",
        action="append",
        default=[],
        metavar="FILE",
        help="read config values from JSON or JSONC",
    )
    add_unsupported(parser, _COMPILER_FLAGS)


def add_unsupported(parser: argparse.ArgumentParser, flags: dict[str, tuple[str, ...]]) -> None:
    """Accept flags so that `refuse_unsupported` can name them. A switch allows `false`."""
    for flag, harmless in flags.items():
        parser.add_argument(
            flag,
            dest="unsupported",
            action="append",
            default=[],
            type=_refusal(flag, harmless),
            help=argparse.SUPPRESS,
            **({"nargs": "?", "const": "true"} if "false" in harmless else {}),  # type: ignore[arg-type]
        )


def refuse_unsupported(args: argparse.Namespace) -> None:
    for message in filter(None, args.unsupported):
        raise Error(message)


def protect_inputs(inputs: Iterable[str], outputs: Iterable[str | None]) -> None:
    """Raises `UsageError` if writing an output would destroy an input."""
    sources = {os.path.realpath(path) for path in inputs if os.path.isfile(path)}
    for path in outputs:
        if path and os.path.realpath(path) in sources:
            raise UsageError(f"{path} is an input, so it cannot be an output")


def symbol(text: str) -> str:
    return text.removeprefix("@")


def at_least(least: int, most: int | None = None) -> Callable[[str], int]:
    """The type of a flag that takes a whole number."""

    def integer(text: str) -> int:
        number = int(text)
        if number < least:
            raise argparse.ArgumentTypeError(f"found {number}, wanted {least} or more")
        if most is not None and number > most:
            raise argparse.ArgumentTypeError(f"found {number}, and the limit is {most:,}")
        return number

    return integer


def _refusal(flag: str, harmless: tuple[str, ...]) -> Callable[[str], str]:
    hint = f"; {_HINTS[flag]}" if flag in _HINTS else ""
    return lambda value: (
        "" if value in ("", *harmless) else f"error: {flag}={value} is not supported{hint}"
    )

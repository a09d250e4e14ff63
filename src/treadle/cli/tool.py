"""What every command shares: argument parsing, exit statuses and the printing of errors.

A command module has `configure(parser, upstream)`, `run(args)` and, for its upstream name,
`main()`. This module is on the path of every command, so it imports next to nothing.
"""

from __future__ import annotations

import argparse
import errno
import io
import os
import sys
from collections.abc import Callable, Sequence

from treadle.support.errors import Error
from treadle.support.files import write_atomically
from treadle.support.version import __version__

OUT_OF_MEMORY = "error: there is not enough memory for this input"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class UsageError(Error):
    """Flags that make no sense together. Printed with the usage line, for status 2."""


def run_tool(
    prog: str,
    configure: Callable[[argparse.ArgumentParser, bool], None],
    run: Callable[[argparse.Namespace], int],
    argv: Sequence[str] | None = None,
    upstream: bool = True,
) -> int:
    """Run one command and give its exit status: 0, 1 for wrong input, 2 for bad usage.

    `run` also finds `upstream`, `prog` and `command_line` in its arguments. Any flag that
    `configure` adds with `store_true` may be written `--name=true` or `--name=false` as well.
    """
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):  # Results are UTF-8 in any locale, as files are.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    parser = argparse.ArgumentParser(prog=prog, allow_abbrev=False, formatter_class=_Formatter)
    parser.add_argument("--version", action="version", version=f"treadle {__version__}")
    parser.set_defaults(
        upstream=upstream,
        prog=prog,
        subcommand=prog.split()[-1],
        command_line=[*prog.split(), *argv],
    )
    configure(parser, upstream)
    try:
        try:
            return run(_parse(parser, argv))
        except UsageError as error:
            parser.error(str(error))
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except Error as error:
        print(error, file=sys.stderr)
        return 1
    except MemoryError:
        print(OUT_OF_MEMORY, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC):
            raise
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            return 141
        print(f"error: cannot write the output: {error.strerror}", file=sys.stderr)
        return 1


def write_output(path: str, data: bytes) -> None:
    """Write a result to a file, whole or not at all, or to stdout for `-`."""
    if path == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    else:
        write_atomically(path, data)


class _Formatter(argparse.HelpFormatter):
    """Has a fixed width, because asking for the terminal's imports `shutil` on every run."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=32, width=100)


def _parse(parser: argparse.ArgumentParser, argv: Sequence[str]) -> argparse.Namespace:
    switches = {
        name
        for action in parser._actions
        if action.const is True and action.nargs == 0
        for name in action.option_strings
    }
    # A flag whose value is optional takes it only after `=`, so that it swallows no operand.
    implied = {
        name: f"{name}={action.const}"
        for action in parser._actions
        if action.nargs == "?"
        for name in action.option_strings
    }
    words: list[str] = []
    for at, word in enumerate(argv):
        if word == "--":
            return parser.parse_args([*words, *argv[at:]])
        name, equals, value = word.partition("=")
        if not equals or name not in switches:
            words.append(implied.get(word, word))
        elif value not in _BOOLEANS:
            parser.error(f"argument {name}: found {value!r}, wanted true or false")
        elif _BOOLEANS[value]:
            words.append(name)
        else:
            words = [earlier for earlier in words if earlier != name]
    return parser.parse_intermixed_args(words)

"""Files of tuning results, in the format of docs/python.md. Every released version must open."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from treadle.support.errors import Error
from treadle.support.files import read_source, write_atomically

_FORMAT, _VERSION = "treadle.tuning", 1


class Winner(NamedTuple):
    """`sizes` has the size class of each dimension, as the greatest extent in it."""

    kernel: str
    constexprs: dict[str, str]
    chip: str
    sizes: dict[str, int]
    config: dict[str, int]

    def key(self) -> str:
        return json.dumps(self[:-1], sort_keys=True)


def size_class(extent: int) -> tuple[int, int]:
    """The least and greatest extent of a class: up to 1, up to 4, up to 16, and so on."""
    greatest = 1 << (max(extent - 1, 0).bit_length() + 1) // 2 * 2
    return greatest // 4 + (greatest > 1), min(greatest, 2**63 - 1)


def read(path: str | os.PathLike[str]) -> list[Winner]:
    fault = f"{os.fspath(path)}: error: not a file of tuning results"
    try:
        document = json.loads(read_source(path).text)
    except (ValueError, RecursionError) as error:
        raise Error(f"{fault}: {error}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise Error(f"{fault}: its format is not {_FORMAT}")
    if document.get("version") != _VERSION:
        raise Error(
            f"{os.fspath(path)}: error: the tuning results have version {document.get('version')}, "
            f"but this Treadle reads only version {_VERSION}"
        )
    entries = document.get("winners")
    if not isinstance(entries, list) or not all(map(_is_winner, entries)):
        raise Error(f"{fault}: each of its winners needs {', '.join(Winner._fields)}")
    return [Winner(*(entry[field] for field in Winner._fields)) for entry in entries]


def _is_winner(entry: Any) -> bool:
    types = zip(Winner._fields, (str, dict, str, dict, dict), strict=True)
    return isinstance(entry, dict) and all(isinstance(entry.get(name), t) for name, t in types)


def write(path: str | os.PathLike[str], winners: Iterable[Winner]) -> None:
    """Of winners for the same case, the last is kept."""
    latest = {winner.key(): winner._asdict() for winner in winners}
    document = {"format": _FORMAT, "version": _VERSION, "winners": list(latest.values())}
    write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")

"""A kernel's arguments as `treadle run` takes them: numbers, and arrays in `.npy` files."""

from __future__ import annotations

import io
import os
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.cli.options import protect_inputs
from treadle.cli.tool import UsageError
from treadle.loom.arguments import dtype_named
from treadle.support.errors import Error
from treadle.support.files import write_atomically

_TYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
}
_OUT = re.compile(r"(.+):(\w+):([0-9]+(?:[x,][0-9]+)*)")
_FORMS = (
    "a number, f32:2, hex:BYTES, true, false, null, in:A.npy, inout:A.npy or out:A.npy:f32:1024"
)


class Operands(NamedTuple):
    """The values to launch with, and the arrays among them to save afterwards, by path."""

    values: list[Any]
    outputs: dict[str, NDArray[Any]]

    def save(self) -> None:
        for path, array in self.outputs.items():
            data = io.BytesIO()
            np.save(data, array.view("u2") if array.dtype.name == "bfloat16" else array)
            write_atomically(path, data.getvalue())


def parse_operands(words: list[str], program: str) -> Operands:
    """A file that is named twice is one array. An `in:` array is read-only."""
    values: list[Any] = []
    arrays: dict[str, NDArray[Any]] = {}
    outputs: dict[str, NDArray[Any]] = {}
    for word in words:
        form, _, path = word.partition(":")
        path = os.path.expanduser(path)  # A shell leaves a ~ alone after a colon.
        if form == "out":
            path, array = _zeros(word, path)
            if os.path.realpath(path) in map(os.path.realpath, outputs):
                raise UsageError(f"{path} is the output of two arguments")
        elif form in ("in", "inout"):
            key = os.path.realpath(path)
            array = arrays[key] = arrays[key] if key in arrays else _read(path)
        else:
            values.append(_scalar(word))
            continue
        if form == "in":
            array = array.view()
            array.flags.writeable = False
        else:
            outputs[path] = array
            if not os.path.isdir(os.path.dirname(path) or "."):
                raise Error(f"{path}: error: cannot write the file: its folder does not exist")
        values.append(array)
    made = [path for path in outputs if outputs[path] is not arrays.get(os.path.realpath(path))]
    protect_inputs([program, *arrays], made)
    return Operands(values, outputs)


def _read(path: str) -> NDArray[Any]:
    try:
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        raise Error(f"{path}: error: cannot read the file: {error.strerror}") from None
    except (ValueError, OverflowError) as error:
        raise Error(f"{path}: error: not a whole .npy file of numbers: {error}") from None


def _zeros(word: str, rest: str) -> tuple[str, NDArray[Any]]:
    match = _OUT.fullmatch(rest)
    if not match or match[2] not in _TYPES:
        wanted = (
            f"out:PATH:TYPE:SHAPE, such as out:c.npy:f32:4x256; the types are {', '.join(_TYPES)}"
        )
        raise UsageError(f"found {word!r}, wanted {wanted}")
    try:
        shape = [int(extent) for extent in re.split("[x,]", match[3])]
        return match[1], np.zeros(shape, dtype_named(_TYPES[match[2]]))
    except (MemoryError, ValueError):
        raise Error(f"error: there is not enough memory for {word}") from None


def _scalar(word: str) -> Any:
    form, _, text = word.rpartition(":")
    with suppress(ValueError, OverflowError, FloatingPointError):
        if word == "null":
            return None
        if word in ("true", "false"):
            return word == "true"
        if form == "hex":
            return bytes.fromhex(text)
        number = _number(text)
        if not form:
            return number
        if form in _TYPES and (isinstance(number, int) or "f" in form):
            with np.errstate(over="raise"):
                return np.array(number, dtype_named(_TYPES[form])).tobytes()
    raise UsageError(f"found the argument {word!r}, wanted {_FORMS}, and in range")


def _number(text: str) -> int | float:
    for base in (10, 0):
        with suppress(ValueError):
            return int(text, base)
    return float(text)

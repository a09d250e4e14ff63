"""Finds what `FILE.py:NAME` names, by running the file as a module."""

from __future__ import annotations

import os
import sys
import traceback
from contextlib import redirect_stdout
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from treadle.intent.interface import Kernel
from treadle.support.errors import Error
from treadle.support.files import read_source


def split(spec: str) -> tuple[str, str]:
    path, _, name = (spec + ":" * spec.endswith(".py")).rpartition(":")
    return path, name


def kernel_at(spec: str) -> Kernel:
    """The name may be left out if the file has only one kernel."""
    path, name = split(spec)
    kernels = {key: value for key, value in _names(path).items() if isinstance(value, Kernel)}
    if name in kernels:
        return kernels[name]
    if not name and len(kernels) == 1:
        return kernels.popitem()[1]
    problem = f"no kernel is named '{name}'" if name else f"name a kernel, as in {path}:KERNEL"
    raise Error(f"{path}: error: {problem}; the file has {', '.join(kernels) or 'none'}")


def function_at(spec: str) -> Any:
    path, name = split(spec)
    if not path.endswith(".py") or not name:
        raise Error(f"error: a function is named as FILE.py:FUNCTION, but got '{spec}'")
    if not callable(function := _names(path).get(name)):
        raise Error(f"{path}: error: no function is named '{name}'")
    return function


def described(error: BaseException, path: str) -> str:
    """An exception in the user's code, with the last line of `path` that it passed."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
    place = f"{path}:{lines[-1]}" if lines else path
    return f"{place}: error: {type(error).__name__}: {error}"


def _names(path: str) -> dict[str, Any]:
    return _run(os.path.abspath(path), read_source(path).text)


@cache
def _run(path: str, text: str) -> dict[str, Any]:
    spec = spec_from_file_location(f"treadle_input_{os.path.basename(path)[:-3]}", path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    sys.path.insert(0, os.path.dirname(path))  # As when Python runs the file.
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise Error(described(error, path)) from None
    return vars(module)

"""Finds what `FILE.py:NAME` names, by running the file as a module."""

from __future__ import annotations

import os
import sys
import traceback
from contextlib import redirect_stdout
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from treadle.intent.interface import Kernel
from treadle.support.errors import Error
from treadle.support.files import read_source


def split(spec: str) -> tuple[str, str]:
    path, _, name = (spec + ":" * spec.endswith(".py")).rpartition(":")
    return path.removesuffix(":"), name  # Users of pytest write two colons.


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
    if isinstance(function, Kernel):
        raise Error(f"{path}: error: '{name}' is a kernel, but a witness is a plain function")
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
    root, name = Path(path).parent, f"treadle_input_{Path(path).stem}"
    sys.path.insert(0, str(root))  # As when Python runs the file.
    while (root / "__init__.py").exists() and root.name:
        root, name = root.parent, f"{root.name}.{name}"
    sys.path += [str(root), os.getcwd()]  # As when it runs a module, so that packages are found.
    spec = spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except Error:
        raise
    except (Exception, SystemExit) as error:
        raise Error(described(error, path)) from None
    return vars(module)

"""Finds passes. A pass is a module, built in or not, with these names:

NAME = "fma-fuse"
def run(function): ...      # edits the function, and returns or yields a `Site` for each edit
CAVEAT = "changes rounding"     # optional: said whenever the pass finds a site
REPORTS_ONLY = True             # optional: it edits nothing, and cannot be applied
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from typing import NamedTuple

from treadle.sass.dialect import Function
from treadle.sass.passes.sites import Site
from treadle.support.errors import Error

# A built-in pass leaves the function settled. These few need no repair of control codes first.
LOCAL = ("fma-fuse", "ffma-deftz", "dead-code", "scalar-to-uniform")
BUILT_IN = (*LOCAL, "reallocate", "hmma-to-hgmma", "ldsm-to-tma", "spill-removal")


class Pass(NamedTuple):
    """`path` is a plugin's file, and None for a built-in pass."""

    name: str
    run: Callable[[Function], Iterable[Site] | None]
    caveat: str = ""
    reports_only: bool = False
    path: str | None = None


def built_in(name: str) -> Pass:
    return _pass_of(import_module(f"{__package__}.{name.replace('-', '_')}"), None)


def load_plugins(folder: str) -> dict[str, Pass]:
    """Runs each `.py` and `.so` file of a folder whose name starts with a letter or a digit."""
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise Error(f"{folder}: error: cannot read the folder: {error.strerror}") from None
    found: dict[str, Pass] = {}
    for name in names:
        if name[0].isalnum() and name.endswith((".py", ".so")):
            path = os.path.join(folder, name)
            plugin = _pass_of(_load(path), path)
            if plugin.name in BUILT_IN or plugin.name in found:
                owner = found[plugin.name].path if plugin.name in found else "a built-in pass"
                raise Error(f"{path}: error: {owner} has the name {plugin.name!r} already")
            found[plugin.name] = plugin
    return found


def fault_in(path: str | None, error: BaseException) -> str:
    """An exception in one line, with the last line of the pass's own file that it went through."""
    from traceback import extract_tb

    frames = extract_tb(error.__traceback__)
    own = [each for each in frames if not path or each.filename == os.path.abspath(path)]
    where = f" at {path or own[-1].filename}:{own[-1].lineno}" if own else ""
    return f"{type(error).__name__}{where}: {error}"


def _load(path: str) -> ModuleType:
    stem, dot, suffix = os.path.basename(path).partition(".")
    if suffix.endswith("so") and dot + suffix not in EXTENSION_SUFFIXES:
        raise Error(f"{path}: error: this Python loads only {' or '.join(EXTENSION_SUFFIXES)}")
    spec = spec_from_file_location(f"treadle_plugins.{stem}", os.path.abspath(path))
    assert spec and spec.loader
    try:
        module = sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        kind = "a Python extension module" if suffix.endswith("so") else "a Python module"
        raise Error(f"{path}: error: cannot load it as {kind}: {fault_in(path, error)}") from None
    return module


def _pass_of(module: ModuleType, path: str | None) -> Pass:
    names = vars(module)
    if not isinstance(names.get("NAME"), str) or not callable(names.get("run")):
        raise Error(
            f"{path}: error: a pass needs a string NAME and a function run(function); "
            "if this file is no pass, start its name with _"
        )
    caveat, reports_only = str(names.get("CAVEAT", "")), bool(names.get("REPORTS_ONLY"))
    return Pass(module.NAME, module.run, caveat, reports_only, path)

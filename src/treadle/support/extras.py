"""The optional dependencies, each imported where it is first needed."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from treadle.support.errors import Error


def missing_extra(extra: str, purpose: str) -> Error:
    return Error(f"error: {purpose} needs the extra '{extra}': pip install 'treadle[{extra}]'")


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that gives the command which installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra(extra, purpose) from error

"""Loom's verifier."""

from treadle.ir.core import Module


def verify(module: Module) -> None:
    """Raise a `SourceError` for the first fault in the module."""

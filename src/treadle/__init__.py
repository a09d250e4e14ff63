"""Treadle: write a compute kernel once, prove it on a laptop, run it near the hardware's limit."""

from importlib import import_module
from typing import TYPE_CHECKING

from treadle.support.errors import Error
from treadle.support.version import __version__

__all__ = ["Error", "__version__", "compile", "fn", "generate", "kernel", "load"]

if TYPE_CHECKING:
    from treadle.intent.frontend import fn
    from treadle.intent.interface import compile, generate, kernel
    from treadle.intent.loading import load
else:
    _HOMES = {"load": "intent.loading", "fn": "intent.frontend"}

    def __getattr__(name: str) -> object:
        """Imports each name on first use, so that commands which only read text start quickly."""
        if name not in __all__:
            raise AttributeError(f"module 'treadle' has no attribute '{name}'")
        home = import_module(f"treadle.{_HOMES.get(name, 'intent.interface')}")
        return globals().setdefault(name, getattr(home, name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

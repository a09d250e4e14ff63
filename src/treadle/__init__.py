"""Treadle: write a compute kernel once, prove it on a laptop, run it near the hardware's limit."""

from typing import TYPE_CHECKING

from treadle.support.errors import Error
from treadle.support.version import __version__

__all__ = ["Error", "__version__", "load"]

if TYPE_CHECKING:
    from treadle.devices import load
else:

    def __getattr__(name: str) -> object:
        """Imports `load` on first use, so that commands which only read text start quickly."""
        if name != "load":
            raise AttributeError(f"module 'treadle' has no attribute '{name}'")
        from treadle.devices import load

        return load

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

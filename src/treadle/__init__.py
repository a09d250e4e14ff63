"""Treadle: write a compute kernel once, prove it on a laptop, run it near the hardware's limit."""

from treadle.support.errors import Error
from treadle.support.version import __version__

__all__ = ["Error", "__version__"]

"""Runs programs: the compiled call boundary, and the thread pool behind it."""

from treadle.cpu.runtime.loader import load

__all__ = ["load"]

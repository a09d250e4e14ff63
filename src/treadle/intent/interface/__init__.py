"""Everything between the call of a Python kernel and its compiled code."""

from treadle.intent.interface.kernels import Kernel, compile, generate, kernel

__all__ = ["Kernel", "compile", "generate", "kernel"]

"""Loom kernels to cubins, through LLVM's NVPTX back end and ptxas."""

from treadle.cuda.compiler.build import Compilation

__all__ = ["Compilation"]

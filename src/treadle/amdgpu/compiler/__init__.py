"""Loom kernels to AMD code objects, through LLVM."""

from treadle.amdgpu.compiler.build import Compilation, compile_kernels

__all__ = ["Compilation", "compile_kernels"]

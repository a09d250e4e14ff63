"""Prints a code object as a `.s` file that assembles to the same code, data and descriptors.

Branches, `s_getpc_b64` sequences and pointers in data get labels, so the file can also be edited.
"""

from treadle.amdgpu.disassembly.sections import disassemble

__all__ = ["disassemble"]

"""Assembles a whole `.s` file, in LLVM's syntax, into a loadable code object.

There is one pass, since an instruction's size never depends on a label. What names a later symbol
is patched at the end, and then the descriptors are checked against the code and the metadata.
"""

from treadle.amdgpu.assembler.driver import Assembly, assemble
from treadle.amdgpu.assembler.target import Options

__all__ = ["Assembly", "Options", "assemble"]

"""Puts new code into a cubin, and new cubins into a fatbin.

    data = patch_cubin(kernel.cubin, {kernel.name: Rewrite(code, registers, moves)})
    replaced = replace_cubins(file, {module.number: data})

Everything outside the instructions is kept right here. Instructions that hold addresses are the
caller's job. What cannot be kept right raises `Refused`, which names it.
"""

from treadle.sass.patch.cubins import patch_cubin
from treadle.sass.patch.fatbins import Replaced, loaded_on, replace_cubins
from treadle.sass.patch.rewrite import Refused, Rewrite

__all__ = ["Refused", "Replaced", "Rewrite", "loaded_on", "patch_cubin", "replace_cubins"]

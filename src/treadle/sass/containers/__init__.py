"""Finds NVIDIA machine code in any file, and says what is known of each kernel.

    selection = open_code("libfoo.so").select(arch="sm_90", globs=["*gemm*"])
    for kernel in selection.kernels(): ...              # one by one, in this process
    for label, result in map_kernels(work, selection):  # in order, on every core

Nothing is unpacked or parsed before it is asked for, so `Damaged` can come from any step.
"""

from treadle.sass.containers.chips import chip_named
from treadle.sass.containers.cubin import Cubin
from treadle.sass.containers.files import CodeFile, Module, Selection, open_code
from treadle.sass.containers.kernel import Kernel
from treadle.sass.containers.names import FileNames, Label
from treadle.sass.containers.parallel import map_kernels

__all__ = [
    "CodeFile",
    "Cubin",
    "FileNames",
    "Kernel",
    "Label",
    "Module",
    "Selection",
    "chip_named",
    "map_kernels",
    "open_code",
]

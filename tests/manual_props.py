"""The files and names that the manual's examples take for granted."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
from commands import SCALE

EXAMPLES = Path(__file__).parents[1] / "examples"

# Parts of the examples that are not run here, and why.
NOT_RUN = {
    "pip install": "the installation has its own test",
    "make ": "these run the tests",
    "pytest ": "so does this",
    "bazel ": "test_bazel.py builds the same rules",
    "amd_isa": "it rewrites the product's tables",
    "tools.sass_": "so does this",
    "tools.fuzz_": "the fuzzers have short runs among the tests",
    "$EDITOR": "it needs a person",
    "--device=cuda": "it needs a card",
    'device="cuda"': "it needs a card",
    ".cuda()": "it needs a card",
    "treadle run saxpy.cubin": "it needs a card",
    "libtorch_cuda.so": "it needs a 500 MB library",
    "published_config": "test_published.py runs that library",
}

_ARRAYS = "import numpy as np, treadle\n"
_VECTORS = _ARRAYS + "x, y = np.ones((2, 1000), 'f4')\n"
_SOFTMAX = _ARRAYS + "from examples.rows import softmax\nx, p = np.ones((2, 3, 8), 'f4')\n"
_FUNCTION = """
from treadle.sass.containers import Cubin
from treadle.sass.lifting import lift
data = open("app.cubin", "rb").read()
function = lift(Cubin(data).kernel("saxpy"))
"""
PRELUDES = {
    "amd.md": _VECTORS,
    "programs.md": _ARRAYS,
    "mojo.md": _SOFTMAX,
    "gpu.md": _SOFTMAX,
    "python.md": "import torch\n",
    "sass-registers.md": _FUNCTION,
    "sass-rewriting.md": _FUNCTION,
    "sass-check.md": _FUNCTION,
}

_ROWS = """
def with_numpy(x):
    import numpy as np
    weights = np.exp(x - x.max(axis=1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis=1, keepdims=True)
"""
# A program that loads app.cubin, for the stand-in driver.
_TRAIN = """
import ctypes
cu, context, module = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0), cu.cuCtxSetCurrent(context)
assert not cu.cuModuleLoad(ctypes.byref(module), b"app.cubin")
"""
_KERNELS = ("flash_fwd_kernel", "gemm", "my_kernel", "saxpy", "scale")


def lay_out(folder, page):
    shutil.copytree(EXAMPLES, folder / "examples")
    np.save(folder / "x.npy", np.ones(1000, "f4"))
    np.save(folder / "y.npy", np.ones(1000, "f4"))
    np.save(folder / "rows.npy", np.ones((8, 256), "i4"))
    (folder / "softmax.py").write_text((EXAMPLES / "rows.py").read_text() + _ROWS)
    _loom(folder)
    if page.name.startswith(("sass", "cubins", "tutorial-sass")):
        _nvidia(folder)
    elif page.name == "commands.md":
        _amd_library(folder)


def _loom(folder):
    (folder / "kernels").mkdir()
    kernel, cases = SCALE[: SCALE.index("check.case")], SCALE[SCALE.index("check.case") :]
    declared = (
        "kernel.decl @scale(%count: index) launch(%count: index, %shift: f32, %data: buffer)\n\n"
    )
    timed = "check.benchmark<@tails> @plain {count = 4096}\ncheck.benchmark<@tails> @tiled {count = 4096}\n"
    for name, text in {
        "scale.loom": SCALE,
        "matmul.loom": SCALE + timed,
        "kernels/scale.loom": kernel[:-1],
        "layer.loom": declared + cases,
        "model.loom": kernel.replace("scale", "decode"),
    }.items():
        (folder / name).write_text(text)


def _amd_library(folder):
    text = SCALE.replace("scale_f32", "gemm")
    command = ["treadle", "compile", "-", "--target=amdgpu:gfx1100", "-o", folder / "libkernels.so"]
    subprocess.run(command, input=text.encode(), check=True)


def _nvidia(folder):
    from cubins import cubin, entry, fatbin, host

    from treadle.sass.containers import Cubin
    from treadle.sass.isa import instruction_set
    from treadle.sass.lifting import lift
    from treadle.sass.text.printer import print_module

    def built(chip):
        text = "MOV R2, 0x4\nS2R R3, SR_TID.X\nFMUL R4, R3, R3\nFADD R4, R4, R3\nSTS [R2], R4\nEXIT"
        return cubin(dict.fromkeys(_KERNELS, instruction_set(chip).assemble(text)), chip)

    data = built("sm_90")
    for name in ("app.cubin", "kernel.cubin", "target.cubin"):
        (folder / name).write_bytes(data)
    for name in ("kernel.mlir", "edited.mlir"):
        (folder / name).write_text(print_module([lift(Cubin(data).kernel("my_kernel"))]))
    entries = [entry(built(chip), chip) for chip in ("sm_80", "sm_90")]
    (folder / "libkernels.so").write_bytes(host([fatbin(entries)]))
    (folder / "train.py").write_text(_TRAIN)
    (folder / "passes").mkdir()
    (folder / "passes/idle.py").write_text("NAME = 'idle'\ndef run(function):\n    return []\n")
    for name in ("flash.toml", "passes.toml"):
        (folder / name).write_text('[[pass]]\nname = "dead-code"\nmode = "apply"\n')

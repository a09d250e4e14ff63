"""Times the AMD emulator beside native code, and the start of a kernel that it has not seen.

clang compiles each kernel twice: for gfx1201, and as plain loops for this machine at -O3. Both run
on the same arrays and on as many threads as TREADLE_NUM_THREADS gives; each keeps its best time.

  python -m benchmarks.emulator
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np

import treadle
from benchmarks.timing import take_turn
from treadle.amdgpu.isa import isa_for
from treadle.cpu.runtime.workers import thread_count
from treadle.support.timing import readable

_KERNELS = r"""
#define KERNEL extern "C" __attribute__((global)) void
#define ID(d) (int)(__builtin_amdgcn_workgroup_id_##d() * __builtin_amdgcn_workgroup_size_##d() \
                    + __builtin_amdgcn_workitem_id_##d())
KERNEL add(const float *a, const float *b, float *c, int n) {
  int i = ID(x);
  if (i < n) c[i] = a[i] + b[i];
}
KERNEL matmul(const float *a, const float *b, float *c, int n) {
  int column = ID(x), row = ID(y);
  if (row >= n || column >= n) return;
  float sum = 0;
  for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}
KERNEL unrolled(const float *a, const float *b, float *c, int n) {
  float sum = 0;
#pragma unroll
  for (int k = 0; k < 27; k++) sum += a[(ID(x) + k * k) & (n - 1)] / (2 + b[k]);
  c[ID(x)] = sum;
}
"""
_LOOPS = """
void add(const float *restrict a, const float *restrict b, float *restrict c, int n, int first,
         int last) {
  for (int i = first; i < last; i++) c[i] = a[i] + b[i];
}
void matmul(const float *restrict a, const float *restrict b, float *restrict c, int n, int first,
            int last) {
  for (int row = first; row < last; row++) {
    for (int column = 0; column < n; column++) c[row * n + column] = 0;
    for (int k = 0; k < n; k++)
      for (int column = 0; column < n; column++)
        c[row * n + column] += a[row * n + k] * b[k * n + column];
  }
}
"""
# The title, the kernel, the arrays' shape, the grid, the block and NumPy's function.
_ROWS = (
    ("vector add, 16M", "add", (1 << 24,), 1 << 16, 256, np.add),
    ("matmul, 256^3", "matmul", (256, 256), (16, 16), (16, 16), np.matmul),
)


def main() -> int:
    clang = shutil.which("clang-22")
    if clang is None:
        print("note: the emulator is not timed, since clang-22 is missing", file=sys.stderr)
        return 0
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(thread_count()) as pool:
        os.environ["TREADLE_CACHE_DIR"] = folder
        kernels, loops = _build(clang, Path(folder))
        print(f"The gfx1201 emulator beside native code, {thread_count()} threads")
        for title, name, shape, grid, block, answer in _ROWS:
            a, b = np.random.default_rng(0).random((2, *shape), "f4")
            c = np.empty_like(a)
            emulated = partial(kernels[name].launch, a, b, c, len(a), grid=grid, block=block)
            _compare(title, emulated, _native(pool, loops[name], a, b, c), c, answer(a, b))
        _start(kernels["unrolled"])
    return 0


def _build(clang, folder):
    (folder / "k.hip").write_text(_KERNELS)
    (folder / "k.c").write_text(_LOOPS)
    for flags in (
        "--cuda-device-only --no-gpu-bundle-output -nogpuinc -nogpulib --offload-arch=gfx1201 "
        "k.hip -o k.hsaco",
        "-march=native -shared -fPIC k.c -o k.so",
    ):
        subprocess.run([clang, "-O3", *flags.split()], check=True, cwd=folder)
    return treadle.load(folder / "k.hsaco", device="amdgpu:emulator"), ctypes.CDLL(folder / "k.so")


def _native(pool, function, *arrays):
    size, threads = len(arrays[0]), thread_count()
    call = partial(function, *(ctypes.c_void_p(array.ctypes.data) for array in arrays), size)
    edges = [size * at // threads for at in range(threads + 1)]
    return lambda: list(pool.map(call, edges, edges[1:]))


def _compare(title, emulated, native, result, wanted):
    for work in emulated, native:
        result.fill(0)
        work()
        np.testing.assert_allclose(result, wanted, rtol=1e-5)
    rounds = [(take_turn(emulated, 0.3), take_turn(native, 0.3)) for _ in range(3)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    doubt = "" if ours.quiet and theirs.quiet else " (? other processes were busy)"
    times = (readable(turn.seconds * 1e9) for turn in (ours, theirs))
    ratio = ours.seconds / theirs.seconds
    print("  {}: {} beside {}, {:.1f}x as long{}".format(title, *times, ratio, doubt))


def _start(kernel):
    a, b, c = np.ones((3, 64), "f4")
    began = perf_counter()
    kernel.launch(a, b, c, 64, grid=1, block=64)
    seconds = perf_counter() - began
    np.testing.assert_allclose(c, 9, rtol=1e-5)
    count = sum(1 for _ in isa_for("gfx1201").decode_all(kernel.code.code))
    print(f"  first launch of {count} instructions, with nothing cached: {seconds:.2f} s")


if __name__ == "__main__":
    sys.exit(main())

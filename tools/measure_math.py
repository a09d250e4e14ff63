"""Measures the f32 math functions for docs/math.md: `speed` or `error`, then any names.

`speed` needs x86-64 with AVX2 and glibc's libmvec. `error` takes a few seconds for each function.
"""

import ctypes
import sys
import timeit
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from waveform import HOST, Compiled, mapping

from treadle.codegen.jit import Library, compile_object
from treadle.codegen.math import LIBRARY
from treadle.loom.types import F32, F64

BINARY = ("pow", "atan2", "rem")
PEER = """
declare <{n} x float> @{name}(<{n} x float>)
define void @main(ptr %status, i64 %count, ptr %x, ptr %y) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %from = getelementptr float, ptr %x, i64 %i
  %to = getelementptr float, ptr %y, i64 %i
  %a = load <{n} x float>, ptr %from, align 4
  %b = call <{n} x float> @{name}(<{n} x float> %a)
  store <{n} x float> %b, ptr %to, align 4
  %next = add i64 %i, {n}
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


def compiled(name, type):
    base, _, variant = name.partition("_")
    attrs = {"variant": variant, "scale": 1.702} if variant else {}
    return Compiled(mapping(f"{base}f", [type], type, 32, **attrs))


def nanoseconds(library, x):
    run = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(library["main"])
    y = np.empty_like(x)
    arguments = 0, len(x), x.ctypes.data, y.ctypes.data
    return (
        f"{min(timeit.repeat(lambda: run(*arguments), number=1, repeat=2000)) / len(x) * 1e9:.2f}"
    )


def speed(name):
    positive = name.startswith(("log1", "log2", "rsqrt", "acosh")) or name == "log"
    low, high = (1, 9) if positive else (-1, 1) if name in ("asin", "acos", "atanh") else (-5, 5)
    x = np.random.default_rng(0).uniform(low, high, 32768).astype(np.float32)
    lanes = HOST.vector_bits // 32
    symbol, peer = f"_ZGV{'e' if lanes == 16 else 'd'}N{lanes}v_{name}f", ""
    if hasattr(ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL), symbol):
        code = compile_object(PEER.format(n=lanes, name=symbol), HOST)
        peer = nanoseconds(Library(code, ["main"]), x)
    return f"{nanoseconds(compiled(name, F32).library, x)} | {peer}"


def error(name):
    """Against f64: all floats of sizes from 2^-7 to 2^7, and every 127th of the rest."""
    single, double, size = compiled(name, F32), compiled(name, F64), 1 << 15
    dense = [sign + code for sign in (0, 1 << 31) for code in range(120 << 23, 134 << 23, size)]
    actual, wanted, worst = np.empty(size, np.float32), np.empty(size), 0.0
    for stride, starts in (1, dense), (127, range(0, 1 << 32, 127 * size)):
        steps = np.arange(size, dtype=np.uint32) * stride
        for start in starts:
            x = (steps + start).view(np.float32)
            single(size, x, actual)
            double(size, x.astype(np.float64), wanted)
            binade = (wanted.view(np.int64) & 0x7FF << 52).view(np.float64)
            errors = abs(actual - wanted) / np.maximum(binade, 2.0**-126) * 2.0**23
            same = (actual == wanted.astype(np.float32)) | np.isnan(actual) & np.isnan(wanted)
            worst = np.max(errors, where=~same, initial=worst)
    return f"{worst:.2f}"


if __name__ == "__main__":
    np.seterr(all="ignore")
    measure = {"speed": speed, "error": error}[sys.argv[1]]
    for name in sys.argv[2:] or [name for name in LIBRARY if name not in BINARY]:
        print(f"| {name} | {measure(name)} |", flush=True)

"""The f32 FMA peak: a loop of independent multiply-adds in registers, on every thread."""

from __future__ import annotations

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from time import perf_counter

from treadle.codegen.jit import Library, compile_object
from treadle.codegen.target import Target

_CHAINS = 12  # More than the FMA units' count times their latency, and few enough for AVX2.
_STEPS = 1_000_000
_TRIALS = 10


class Spinner:
    def __init__(self, target: Target, threads: int) -> None:
        self._lanes, self._threads = target.vector_bits // 32, threads
        self._library = Library(compile_object(_loop(self._lanes), target), ["spin"])
        self._spin = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)(self._library["spin"])

    def rate(self) -> float:
        """Operations a second, in the best of a few trials."""
        count, cores = self._threads, sorted(os.sched_getaffinity(0))
        together = Barrier(count)

        def trials(thread: int) -> list[tuple[float, float]]:
            os.sched_setaffinity(0, cores[thread::count] or cores)  # This thread's alone.
            found = []
            for _ in range(_TRIALS):
                data = (ctypes.c_float * self._lanes)(*[0.001] * self._lanes)
                together.wait()
                began = perf_counter()
                self._spin(_STEPS, data)  # ctypes releases the GIL.
                found.append((began, perf_counter()))
            return found

        with ThreadPoolExecutor(count) as pool:
            runs = zip(*pool.map(trials, range(count)), strict=True)
            best = min(max(end for _, end in run) - min(start for start, _ in run) for run in runs)
        return float(2 * self._lanes * _CHAINS * _STEPS * count / best)


def _loop(lanes: int) -> str:
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    fma = f"{vector} @llvm.fmuladd"
    return "\n".join(
        [
            "define void @spin(i64 %steps, ptr %data) nounwind {\nentry:",
            *(f"%{v} = load volatile {vector}, ptr %data, align 4" for v in ("x", "y")),
            *(f"%first{c} = load volatile {vector}, ptr %data, align 4" for c in chains),
            "br label %loop\nloop:\n%left = phi i64 [%steps, %entry], [%fewer, %loop]",
            *(f"%old{c} = phi {vector} [%first{c}, %entry], [%new{c}, %loop]" for c in chains),
            *(f"%new{c} = call {fma}({vector} %old{c}, {vector} %x, {vector} %y)" for c in chains),
            "%fewer = sub i64 %left, 1\n%more = icmp ne i64 %fewer, 0",
            "br i1 %more, label %loop, label %done\ndone:",
            *(f"store volatile {vector} %new{c}, ptr %data, align 4" for c in chains),
            "ret void\n}",
        ]
    )

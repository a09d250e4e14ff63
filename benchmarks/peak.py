"""The f32 FMA peak: a loop of independent multiply-adds in registers, on every thread."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from time import perf_counter

import llvmlite.binding as llvm

from benchmarks.timing import take_turn
from treadle.codegen.target import Target

_CHAINS = 12  # More than the FMA units' count times their latency, and few enough for AVX2.
_STEPS = 1_000_000


def _loop(lanes: int) -> str:
    vector, chains = f"<{lanes} x float>", range(_CHAINS)
    fma = f"{vector} @llvm.fma.v{lanes}f32"
    return "\n".join(
        [
            f"declare {fma}({vector}, {vector}, {vector})",
            "define void @spin(i64 %steps, ptr %data) {\nentry:",
            *(f"%{v} = load volatile {vector}, ptr %data, align 4" for v in ("x", "y")),
            *(f"%first{c} = load volatile {vector}, ptr %data, align 4" for c in chains),
            "br label %loop\nloop:\n%left = phi i64 [%steps, %entry], [%fewer, %loop]",
            *(f"%old{c} = phi {vector} [%first{c}, %entry], [%new{c}, %loop]" for c in chains),
            *(f"%new{c} = call {fma}({vector} %x, {vector} %y, {vector} %old{c})" for c in chains),
            "%fewer = sub i64 %left, 1\n%more = icmp ne i64 %fewer, 0",
            "br i1 %more, label %loop, label %done\ndone:",
            *(f"store volatile {vector} %new{c}, ptr %data, align 4" for c in chains),
            "ret void\n}",
        ]
    )


class Peak:
    """`flops` is the best rate that any `measure` has seen, and `quiet` whether one ran alone."""

    def __init__(self, target: Target, threads: int) -> None:
        self.lanes, self.threads, self.flops = target.vector_bits // 32, threads, 0.0
        self.quiet = False
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        features = ",".join(f"+{feature}" for feature in sorted(target.features))
        machine = llvm.Target.from_triple(target.triple).create_target_machine(target.cpu, features)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(self.lanes)), machine)
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
        self.spin = signature(self.engine.get_function_address("spin"))

    def measure(self, seconds: float) -> None:
        self.quiet |= take_turn(self._trials, seconds).quiet

    def _trials(self) -> None:
        together, cores = Barrier(self.threads), sorted(os.sched_getaffinity(0))

        def spans(thread: int) -> list[tuple[float, float]]:
            os.sched_setaffinity(0, cores[thread :: self.threads] or cores)  # This thread's alone.
            found = []
            for _ in range(10):
                data = (ctypes.c_float * self.lanes)(*[0.001] * self.lanes)
                together.wait()
                began = perf_counter()
                self.spin(_STEPS, data)  # ctypes releases the GIL.
                found.append((began, perf_counter()))
            return found

        with ThreadPoolExecutor(self.threads) as pool:
            for trial in zip(*pool.map(spans, range(self.threads)), strict=True):
                starts, ends = zip(*trial, strict=True)
                work = 2 * self.lanes * _CHAINS * _STEPS * self.threads
                self.flops = max(self.flops, work / (max(ends) - min(starts)))

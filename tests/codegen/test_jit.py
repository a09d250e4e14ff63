import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from treadle.codegen import jit
from treadle.codegen.target import host_target, target_named
from treadle.support.errors import Error

DOUBLING = """
define void @double(ptr %array, i64 %count) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %at = getelementptr <16 x float>, ptr %array, i64 %i
  %old = load <16 x float>, ptr %at, align 4
  %new = fadd <16 x float> %old, %old
  store <16 x float> %new, ptr %at, align 4
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


def test_threads_compile_link_and_call():
    def answer(number):
        text = f"declare i64 @labs(i64)\ndefine i64 @f(i64 %x) {{ %y = add i64 %x, {number}\n"
        text += "%z = call i64 @labs(i64 %y) nobuiltin\nret i64 %z }"
        library = jit.Library(jit.compile_object(text, host_target()), ["f"])
        return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library["f"])(-100)

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(answer, range(12))) == [100 - number for number in range(12)]


@pytest.mark.parametrize(
    ("name", "register"),
    [("x86-64-v2", "xmm"), ("x86-64-v3", "ymm"), ("x86-64-v4", "zmm"), ("aarch64", ".4s")],
)
def test_vectors_fill_the_widest_registers(name, register):
    assert register in jit.assembly(DOUBLING, target_named(f"cpu:{name}"))


def test_loops_are_unrolled_fully_or_not_at_all():
    assert jit.optimized_text(DOUBLING, host_target()).count("store ") == 1
    constant = DOUBLING.replace("%next, %count", "%next, 4")
    assert jit.optimized_text(constant, host_target()).count("store ") == 4


def test_only_exports_are_kept():
    assert "@double" not in jit.optimized_text(DOUBLING, host_target(), exports=[])


def test_named_targets_load_no_llvm():
    script = "import sys, treadle.codegen.target as t; t.target_named('cpu:aarch64')\n"
    assert subprocess.call([sys.executable, "-c", script + "exit('llvmlite' in sys.modules)"]) == 0


def test_an_unknown_target_lists_the_known():
    with pytest.raises(Error, match=r"unknown target 'cpu:z80'.*cpu:x86-64-v3"):
        target_named("cpu:z80")

import gc
import sys
import weakref
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from probes import in_process, launch, load_text, tasks_kernel

from treadle.codegen.jit import compile_object
from treadle.codegen.target import host_target, target_named
from treadle.cpu.runtime import loader
from treadle.cpu.runtime.assembly import runtime_text
from treadle.cpu.runtime.loader import load
from treadle.loom.arguments import Parameter
from treadle.loom.types import F32, I1, I8, I32, I64, INDEX, OFFSET
from treadle.support.errors import Error


def echo(type):
    """A function that gives the words that a kernel sees for an argument of this type."""
    types = ["ptr", "i64"] if type is None else ["double" if type is F32 else "i64"]
    head = "ptr %status, ptr %out, i64 %n, " + ", ".join(f"{t} %v{i}" for i, t in enumerate(types))
    stores = "".join(
        f"%p{i} = getelementptr i64, ptr %out, i64 {i}\nstore {t} %v{i}, ptr %p{i}\n"
        for i, t in enumerate(types)
    )
    text = f"define i64 @plan({head}) {{ ret i64 1 }}\n"
    text += f"define void @run({head}, i64 %first, i64 %last) {{\n{stores}ret void }}"
    kernel = load_text(text, [Parameter("out", None, True), Parameter("value", type)])

    def call(value):
        out = np.zeros(len(types), np.float64 if type is F32 else np.int64)
        kernel(out, value)
        return out.tolist()

    return call


@pytest.mark.parametrize(
    ("type", "value", "seen", "native"),
    [
        (I8, -128, -128, True),
        (I8, 255, -1, True),
        (I32, 2**31, -(2**31), True),
        (I32, True, 1, True),
        (I32, np.uint32(2**32 - 1), -1, False),
        (I64, 2**64 - 1, -1, False),
        (INDEX, -(2**63), -(2**63), True),
        (OFFSET, 2**63 - 1, 2**63 - 1, True),
        (I1, True, 1, True),
        (I1, -1, 1, False),
        (F32, 0.1, 0.1, True),
        (F32, -3, -3.0, True),
        (F32, 2**70, 2.0**70, False),
        (F32, np.float32(0.5), 0.5, False),
    ],
)
def test_scalars(type, value, seen, native):
    with mock.patch.object(loader, "bind", wraps=loader.bind) as bind:
        assert echo(type)(value) == [seen]
    assert bind.called != native


@pytest.mark.parametrize(
    ("type", "value"),
    [
        *[(I8, 256), (I8, -129), (I1, 2), (OFFSET, -1), (I64, 2**64), (I32, 1.0), (F32, "1")],
        *[(None, 1), (None, np.array([None])), (None, np.array(["a"], "T")), (F32, np.ones(2))],
    ],
)
def test_wrong_arguments(type, value):
    with pytest.raises(Error, match="argument 'value'"):
        echo(type)(value)


@pytest.mark.parametrize("dtype", [np.uint8, np.float64, ml_dtypes.bfloat16, "i2,f4", "M8[s]"])
@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0, 2), (2, 3, 4)])
def test_contiguous_arrays_are_passed_natively(dtype, shape):
    array = np.zeros(shape, dtype)
    array.flags.writeable = False
    with mock.patch.object(loader, "bind", side_effect=AssertionError):
        assert echo(None)(array) == [array.ctypes.data, array.nbytes]


def test_other_arrays_go_through_python():
    kernel, wide = tasks_kernel(), np.zeros((3, 8), np.int64)
    kernel(3, bytes(24), wide[:, ::2])
    assert wide[:, :2].tolist() == [[1, 0]] * 3
    swapped = np.zeros((3, 4), ">i8")
    kernel(3, bytes(24), swapped)
    assert swapped[:, 0].tolist() == [1] * 3
    wide.flags.writeable = False
    with pytest.raises(Error, match="'log' is read-only"):
        kernel(3, wide, wide)
    with pytest.raises(Error, match=r"probe takes 3 arguments \(n, costs, log\), but got 1"):
        kernel(3)


def test_calls_leak_no_references():
    kernel, costs, log = tasks_kernel(), np.zeros(1, np.int64), np.zeros(4, np.int64)
    before = sys.getrefcount(costs), sys.getrefcount(log)
    for _ in range(100):
        kernel(1, costs, log)
        kernel(np.int8(1), costs, log)
    assert (sys.getrefcount(costs), sys.getrefcount(log), log[0]) == (*before, 200)


def test_a_kernel_is_unloaded_with_its_last_reference():
    kernel = tasks_kernel()
    library = weakref.ref(kernel.__self__[-1])
    gc.collect()
    assert launch(kernel, [0])[0] == 1
    del kernel
    gc.collect()
    assert library() is None


def test_a_cache_hit_builds_nothing_and_imports_no_emitter(monkeypatch):
    with mock.patch("probes.load", wraps=load) as loading:
        tasks_kernel()
    script = f"""
for name in [name for name in sys.modules if name.startswith("treadle")]:
    del sys.modules[name]
from treadle.cpu.runtime.loader import load
print(launch(load({loading.call_args.args[0]!r}, None, []), [0])[0])
print("treadle.codegen.emit" in sys.modules)
"""
    assert in_process("tasks_kernel()" + script, 1, monkeypatch) == "[1]\nFalse"


def test_a_foreign_target_is_refused():
    target = host_target()._replace(name="cpu:other", features=frozenset({"unheard-of"}))
    with pytest.raises(Error, match="cannot run code for the target cpu:other"):
        load("key", None, [], target)


@pytest.mark.parametrize("name", ["cpu:x86-64-v2", "cpu:aarch64"])
def test_the_runtime_compiles_for_both_architectures(name):
    target = target_named(name)
    assert compile_object(runtime_text(target.architecture), target, quick=True)[:4] == b"\x7fELF"

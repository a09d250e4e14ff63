"""What the emitter writes compiles for every target, and calls nothing outside itself."""

import re
import subprocess
import sys

import pytest
from waveform import NAMED, Body, mapping

from treadle.codegen.emit import emit
from treadle.codegen.jit import assembly
from treadle.codegen.math import LIBRARY
from treadle.ir.core import Module
from treadle.loom.types import BF16, BUFFER, F8E4M3, F16, F32, F64, I1, I8, I32, I64, vector

FLOATS = F8E4M3, F16, BF16, F32, F64


def cases():
    for type in I8, I32, I64:
        yield from ((name, [type] * 2, type, {}) for name in ("floordivsi", "remui", "rotli"))
    for type in FLOATS:
        yield from ((name, [type] * 2, type, {}) for name in ("mulf", "minimumf", "maxnumf"))
        yield "roundf", [type], type, {}
        yield "fptrunc", [F64], type, {}
        yield "sitofp", [I64], type, {}
        yield "fptosi", [type], I64, {}
        yield "fptoui", [type], I32, {}
    for function in LIBRARY:
        name, _, variant = function.partition("_")
        for type in F32, F64:
            sources = [type] * (2 if name in ("pow", "atan2", "rem") else 1)
            yield f"{name}f", sources, type, {"variant": variant, "scale": 1.702}


def accesses(type, length):
    body = Body(BUFFER)
    [buffer] = body.args
    mask, offsets = (body.load(vector(length, element), buffer) for element in (I1, I64))
    value = body.load(vector(length, type), buffer, mask=mask)
    body.op("wave.scatter", value=value, buffer=buffer, offsets=offsets, mask=mask)
    value = body.op("wave.gather", [value.type], buffer=buffer, offsets=offsets, mask=mask)
    body.store(value, buffer, mask=mask)
    fields = {"value": body.number(1, type), "buffer": buffer, "offset": body.number(0)}
    body.op("wave.atomic", [type], kind="addf", ordering="seq_cst", **fields)
    return body.function(symbol=f"accesses_{type}")


@pytest.mark.parametrize("length", [1, 7, 16])
@pytest.mark.parametrize("target", NAMED, ids=lambda target: target.name)
def test_no_call_to_a_library(target, length):
    functions = [
        mapping(name, sources, result, length, f"case{number}", **attrs)
        for number, (name, sources, result, attrs) in enumerate(cases())
    ]
    functions += [accesses(type, length) for type in FLOATS]
    text = assembly(emit(Module(functions), target), target)
    called = set(re.findall(r"^\s+(?:callq|bl|jmp|b)\s+\*?([A-Za-z_][\w.]*)", text, re.M))
    called |= set(re.findall(r"(\w+)@(?:PLT|GOT)", text))
    outside = {name for name in called if not name.startswith("treadle.")}
    assert outside == ({"fma", "fmaf"} if target.cpu == "x86-64-v2" else set())
    assert ("vscalefps" in text) == (target.cpu == "x86-64-v4" and length > 1)


@pytest.mark.parametrize("target", NAMED, ids=lambda target: target.name)
def test_masked_bytes_need_no_branch_for_each_lane(target):
    text = assembly(emit(Module([accesses(F8E4M3, 128)]), target), target)
    assert len(re.findall(r"^\.LBB", text, re.M)) < 30


def test_the_emitter_loads_without_the_math_library_or_llvm():
    code = "import sys, treadle.codegen.emit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"treadle.codegen.math", "llvmlite", "numpy"} & set(loaded)

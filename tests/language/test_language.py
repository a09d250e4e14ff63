"""The module that authors import, and the page that describes it."""

import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import treadle
import treadle.language as I
from treadle.intent.frontend.expressions import INTRINSICS
from treadle.language.intrinsics import NAMES

PAGE = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text("utf-8")


def test_every_intrinsic_is_built_exported_and_documented():
    assert set(NAMES.values()) == set(INTRINSICS)
    for function, name in NAMES.items():
        assert name.partition(".")[0] in I.__all__
        assert inspect.getdoc(function)
        assert re.search(rf"[`.]{name.rpartition('.')[2]}\b", PAGE), name


@pytest.mark.parametrize("function", [I.exp, I.reduce, I.reduce.sum, I.atomic.add])
def test_an_intrinsic_outside_a_kernel_says_so(function):
    with pytest.raises(treadle.Error, match=r"I\.[a-z.]+ works only in the body of"):
        function(1.0)


def test_dtypes_are_found_by_name():
    assert I.dtype("bf16") is I.bf16
    with pytest.raises(treadle.Error, match="no dtype 'float32'; wanted one of bool, index"):
        I.dtype("float32")


def test_importing_it_loads_no_compiler():
    code = "import sys, treadle.language; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"numpy", "llvmlite", "treadle.ir"}.isdisjoint(loaded)


def test_the_pages_examples_run(tmp_path):
    path = tmp_path / "page.py"
    path.write_text("".join(re.findall(r"(?s)```python\n(.*?)```", PAGE)), "utf-8")
    assert "softmax" in runpy.run_path(str(path))  # The examples assert their own results.

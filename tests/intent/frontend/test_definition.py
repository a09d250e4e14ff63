"""Capturing source, and reading parameters. Annotations here are postponed."""

from __future__ import annotations

import linecache
import runpy
import subprocess
import sys

import numpy as np
import pytest

import treadle
import treadle.language as I
from treadle.intent.frontend import Definition, translate
from treadle.intent.kir.ops import Parameter
from treadle.intent.kir.text import kir_text

SOURCE = """\
import treadle.language as I
def kernel(y: {}):
    y[0] = 5
"""


class Mode(I.Enum):
    PLAIN = 1
    TWICE = 2


def made(dtype, width):
    @Definition
    def kernel(
        y: I.Out[dtype, ("N", width), I.constraints(strides=(None, 1), noalias=True)],  # noqa: UP037
        MODE: I.Constexpr[Mode],
        by: I.u8,
        *,
        FILL: I.Constexpr[float] = 1,
    ):
        """A docstring whose next line
is not indented."""  # fmt: skip
        y[...] = FILL * 2 if Mode.TWICE == MODE else FILL

    return kernel


def test_annotations_see_the_enclosing_functions_locals():
    definition = made(I.f16, np.int64(4))
    assert definition.parameters == (
        Parameter("y", "f16", "out", ("N", 4), (None, 1), True),
        Parameter("by", "u8"),
    )
    assert definition.bind({"MODE": "TWICE"}) == {"MODE": Mode.TWICE, "FILL": 1.0}
    assert "constant 3.0 : f16" in kir_text(
        translate(definition, {"MODE": Mode.TWICE, "FILL": 1.5})
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "'MODE' needs a value"),
        ({"MODE": 1}, r"wants Mode \(PLAIN, TWICE\), got 1"),
        ({"MODE": Mode.PLAIN, "FILL": True}, "wants float, got True"),
        ({"MODES": Mode.PLAIN}, "did you mean 'MODE'"),
    ],
)
def test_constexprs_are_checked(given, message):
    with pytest.raises(treadle.Error, match=message):
        translate(made(I.f32, 1), given)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ("float", "or a dtype, got float"),
        ("I.In[I.f32]", "a dtype and a tuple of extents"),
        ("I.In[I.f32, ('N')]", "a dtype and a tuple of extents"),
        ("I.In[I.f32, ('N+1',)]", "a name or an integer of at least 0, got 'N.1'"),
        ("I.In[I.f32, (4,), I.constraints(strides=(1, 1))]", "each of its 1 axes"),
        ("I.Constexpr[I.i32]", "wants bool, int, float or an I.Enum, got i32"),
        ("'I.float32'", "has no attribute 'float32'"),
    ],
)
def test_a_wrong_annotation_shows_its_line(tmp_path, annotation, message):
    path = tmp_path / "author.py"
    path.write_text(SOURCE.format(annotation))
    with pytest.raises(treadle.Error, match=f"author.py:2:12: error: .*{message}"):
        Definition(runpy.run_path(str(path))["kernel"])


def test_source_is_taken_when_the_decorator_runs(tmp_path):
    path = tmp_path / "author.py"
    path.write_text(SOURCE.format("I.Out[I.i8, (1,)]"))
    definition = Definition(runpy.run_path(str(path))["kernel"])
    path.write_text("")
    assert "constant 5 : i8" in kir_text(translate(definition, {}))


def test_a_notebook_cell_has_source_and_exec_has_none(monkeypatch):
    text, names = SOURCE.format("I.Out[I.i8, (1,)]").rstrip(), {}
    exec(compile(text, "<cell-1>", "exec"), names)
    with pytest.raises(treadle.Error, match="cannot read the source of 'kernel'"):
        Definition(names["kernel"])
    # This is how IPython keeps its cells.
    entry = len(text), None, text.splitlines(keepends=True), "<cell-1>"
    monkeypatch.setitem(linecache.cache, "<cell-1>", entry)
    assert "constant 5 : i8" in kir_text(translate(Definition(names["kernel"]), {}))


def test_a_kernel_on_pythons_command_line():
    report = "from treadle import kernel as k; print(k(kernel).ir)"
    text = SOURCE.format("I.Out[I.i8, (1,)]") + report
    assert b"constant 5 : i8" in subprocess.check_output([sys.executable, "-c", text, "more"])


def test_a_helper_cannot_be_called_from_python():
    @treadle.fn
    def twice(v):
        return 2 * v

    with pytest.raises(treadle.Error, match="only a kernel can call"):
        twice(1)

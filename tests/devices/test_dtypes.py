"""A buffer is untyped, but a call from Python refuses an array that the kernel would misread."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from commands import run
from sketches import sketch

from treadle import Error
from treadle.cpu.runtime import loader
from treadle.devices import Library, device_named
from treadle.loom.text import parse_text

BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def viewing(*elements):
    views = [f"%v{t} = buffer.view %alias[%o0] : buffer -> view<1x{t}>" for t in elements]
    body = ["%other, %alias = buffer.assume.noalias %y, %x : buffer, buffer", *views]
    return sketch("\n".join(body), "%x: buffer, %y: buffer")


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("elements", "taken", "refused"),
    [
        (
            ["f32"],
            ["f4", "u4", "u1", "c8", "f4,f4"],
            ["f8", "i4", "i1", "u8", "?", "c16", "g", BF16],
        ),
        (["i32"], ["i4", "u4"], ["i8", "f4", "u2", "M8[s]", "U1"]),
        (["index"], ["l", "q", "Q"], ["i4", "f8"]),
        (["i1"], ["?", "i1", "u1"], ["i8", E5M2]),
        (["bf16", "i32"], [BF16, "u2", "i4"], ["f2", "i2", "f4", E4M3]),
        (["f8E4M3"], [E4M3, "u1"], [E5M2, "i1"]),
        (["f32", "i8"], ["f8", "i8", BF16], []),
        ([], ["f8", "i2"], []),
    ],
)
def test_an_array_must_suit_the_views(device, elements, taken, refused):
    launch = Library(parse_text(viewing(*elements)), device_named(device)).launcher("k")
    anything = np.zeros(8)
    for dtype in taken:
        with mock.patch.object(loader, "bind", side_effect=AssertionError):
            launch(np.zeros(8, dtype), anything)
        launch(np.zeros(16, dtype)[::2], anything)
    launch(bytes(8), anything)
    for dtype in refused:
        for array in (np.zeros(8, dtype), np.zeros(16, dtype)[::2]):
            with pytest.raises(Error, match=rf"'x' has dtype .* views it as {elements[0]}"):
                launch(array, anything)


def test_the_error_names_both_dtypes():
    launch = Library(parse_text(viewing("f32")), device_named("cpu")).launcher("k")
    with pytest.raises(Error, match=r"'x' has dtype float64, but k .* must be float32;"):
        launch(np.ones(8), b"")


def test_a_case_passes_tensors_of_any_type(tmp_path):
    case = """
check.case @mixed {
  %x = check.generate.fill value(1.0) : tensor<4xf16>
  kernel.launch @k(%x, %x) : (tensor<4xf16>, tensor<4xf16>)
  check.return
}
"""
    (tmp_path / "k.loom").write_text(viewing("i32") + case)
    outcome = run(f"treadle test {tmp_path}/k.loom")
    assert outcome.status == 0, outcome.err

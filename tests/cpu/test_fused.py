"""`fmaf` on a narrow float rounds once. Exact fractions are the witness."""

from bisect import bisect_left
from fractions import Fraction

import numpy as np
import pytest
from sketches import sketch

from treadle.devices import Library, device_named
from treadle.loom.numbers import dtype_of, narrow
from treadle.loom.text import parse_text
from treadle.loom.types import BF16, F8E5M2, F16

COUNT = 2048


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("type", [F16, BF16, F8E5M2], ids=str)
def test_a_tiny_addend_breaks_a_tie(type, device):
    random, dtype, raw = np.random.default_rng(0), dtype_of(type), f"u{type.bytes}"
    codes = np.arange(2 ** (type.bits - 1), dtype=raw).view(dtype).astype(np.float32)
    values = codes[np.isfinite(codes)].tolist()
    # Half of all products with 1.5 are ties.
    a = random.choice(values[: len(values) * 9 // 10], COUNT) * random.choice([-1, 1], COUNT)
    b = random.choice([1.5, 0.75, 1.25], COUNT)
    c = random.choice(values[:4] * 1000 + values[: len(values) // 2], COUNT)
    data = narrow(np.array([a, b, c * random.choice([-1, 1], COUNT), 0 * a]), type)
    view = f"view<4x{COUNT}x{type}>"
    body = [
        f"%m = buffer.view %data[%o0] : buffer -> {view}",
        *(f"%v{at} = view.load %m[{at}, %id] : {view} -> {type}" for at in range(3)),
        f"%r = scalar.fmaf %v0, %v1, %v2 : {type}",
        f"view.store %r, %m[3, %id] : {type}, {view}",
    ]
    source = sketch("\n".join(body), "%data: buffer", COUNT // 64, 64)
    Library(parse_text(source), device_named(device)).launcher("k")(data)
    for x, y, z, got in data.astype(np.float64).T.tolist():
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        above = bisect_left(values, abs(exact))
        nearest = min(
            above - 1, above, key=lambda at: (abs(Fraction(values[at]) - abs(exact)), at % 2)
        )
        assert got == (-1 if exact < 0 else 1) * values[nearest], (x, y, z)

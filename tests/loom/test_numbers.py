import numpy as np
import pytest

from treadle.loom.numbers import dtype_of, narrow
from treadle.loom.types import BF16, F8E4M3, F8E5M2, F16, F32, SCALARS


def test_each_dtype_has_the_size_of_its_type():
    assert all(dtype_of(scalar).itemsize == scalar.bytes for scalar in SCALARS.values())


@pytest.mark.parametrize("scalar", [F16, BF16, F8E4M3, F8E5M2], ids=str)
def test_narrowing_rounds_once_around_every_tie(scalar):
    codes = np.arange(2 ** (scalar.bits - 1)).astype(f"u{scalar.bytes}")
    with np.errstate(invalid="ignore"):
        ladder = codes.view(dtype_of(scalar)).astype(np.float64)
    ladder = ladder[np.isfinite(ladder)]
    low, high = ladder[:-1], ladder[1:]
    ties = (low + high) / 2
    even = np.where(np.arange(len(ties)) % 2, high, low)
    for given, wanted in [
        (np.nextafter(ties, 0), low),
        (np.nextafter(ties, np.inf), high),
        (ties, even),
    ]:
        for sign in (1, -1):
            assert np.array_equal(narrow(sign * given, scalar).astype(np.float64), sign * wanted)


@pytest.mark.parametrize(
    ("scalar", "largest"), [(F8E4M3, 448), (F8E5M2, np.inf), (BF16, np.inf), (F32, np.inf)], ids=str
)
def test_overflow(scalar, largest):
    narrowed = narrow(np.array([1e300, -np.inf, np.nan]), scalar).astype(np.float64)
    assert np.array_equal(narrowed, [largest, -largest, np.nan], equal_nan=True)

"""The language's numerics in Triton's machine code, bit for bit against `reference`."""

import numerics_trials as trials
import pytest
from numerics_trials import FLOATS, INTEGERS
from triton_target import EMULATED, triton_is_installed  # noqa: F401
from witnesses import share

from treadle.intent.providers.triton.backend import Triton

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("source", share(FLOATS + INTEGERS, "f64"))
def test_casts(source):
    trials.try_casts(source, EMULATED)


@pytest.mark.parametrize("dtype", share(FLOATS, "f32", "f8e4m3fn"))
def test_exact_float_operations(dtype):
    trials.try_exact_float_operations(dtype, EMULATED)


@pytest.mark.parametrize("dtype", share(INTEGERS, "u32"))
def test_integer_operations(dtype):
    trials.try_integer_operations(dtype, EMULATED)


@pytest.mark.parametrize("dtype", share(["f16", "f32", "f64"]))
def test_math_functions(dtype):
    trials.try_math_functions(dtype, EMULATED)


@pytest.mark.parametrize("dtype", share([*FLOATS, *INTEGERS], "u8"))
def test_atomics(dtype):
    trials.try_atomics(dtype, EMULATED)


@pytest.mark.parametrize("used", share([False, True], True))
def test_atomic_sums_as_on_a_chip_that_flushes(used, monkeypatch):
    def flushing(self, chip, start=Triton.__init__):
        start(self, chip)
        self.capabilities = self.capabilities._replace(flushes=True)

    monkeypatch.setattr(Triton, "__init__", flushing)
    trials.try_subnormal_sums(EMULATED, used)

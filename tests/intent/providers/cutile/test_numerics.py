"""The language's numerics on the NumPy stand-in, alone and with cuTile's front end."""

import numerics_trials as trials
import numpy as np
import pytest
from cutile_target import OnNumpy
from numerics_trials import FLOATS, INTEGERS
from python_sources import kernel_of
from targets import compiled_for
from witnesses import share

CASES = [f"{kind} {x}" for kind in ("casts", "exact_float_operations") for x in FLOATS]
CASES += [f"{kind} {x}" for kind in ("casts", "integer_operations") for x in INTEGERS]
CASES += [f"math_functions {x}" for x in ("f16", "f32", "f64")]
CASES += [f"atomics {x}" for x in ("f32", "f64", "i32", "u32", "i64", "u64")]
QUICK = "math_functions f64", "integer_operations u32", "exact_float_operations f32", "atomics f32"


def attempt(case, target):
    kind, dtype = case.split()
    getattr(trials, f"try_{kind}")(dtype, target)


@pytest.mark.parametrize("case", [*QUICK, "casts f32", "math_functions f32"])
def test_on_the_stand_in(case):
    attempt(case, OnNumpy())


@pytest.mark.conformance
@pytest.mark.parametrize("case", share(CASES, *QUICK))
def test_with_the_front_end(case):
    attempt(case, OnNumpy(format="tileir_bytecode"))


@pytest.mark.conformance
@pytest.mark.whole_library
@pytest.mark.parametrize("case", [*QUICK, "casts f64", "exact_float_operations f8e5m2"])
def test_tileiras_takes_it(case):
    attempt(case, OnNumpy(format="cubin"))


@pytest.mark.parametrize("format", [None, pytest.param("cubin", marks=pytest.mark.conformance)])
def test_an_atomic_sum_keeps_subnormals(format):
    trials.try_subnormal_sums(OnNumpy(format=format), used=True)


def test_an_f64_constant_keeps_its_bits():
    kernel = kernel_of('x: I.In[I.f64, ("N",)], y: I.Out[I.f64, ("N",)]', "y[:] = x[:] * 0.1")
    assert compiled_for(kernel, OnNumpy()).run(np.ones(3)).tolist() == [0.1] * 3


@pytest.mark.parametrize(
    "format", [None, pytest.param("tileir_bytecode", marks=pytest.mark.conformance)]
)
def test_constants_wrap_and_overflow_as_values_do(format):
    body = "y[0] = I.exp(I.cast(1000.0, I.f32)) + x[0]\ny[1] = I.cast(1.0, I.f32) / -0.0"
    kernel = kernel_of("x: I.In[I.f32, (1,)], y: I.Out[I.f32, (2,)]", body)
    found = compiled_for(kernel, OnNumpy(format=format)).run(np.ones(1, np.float32))
    assert found.tolist() == [np.inf, -np.inf]

"""`tools/fuzz_kernels.py python --whole --first=SEED --count=1` shrinks a failure."""

import pytest
from python_trials import Case, difference


@pytest.mark.parametrize("seed", range(12))
def test_cpu_agrees_with_reference(seed):
    assert difference(Case(seed)) is None


@pytest.mark.conformance
@pytest.mark.parametrize("target", ["cpu", "cpu:x86-64-v3"])
@pytest.mark.parametrize("seed", range(12, 40))
def test_more_kernels(seed, target):
    assert difference(Case(seed), target) is None

"""The printed text gives `reference`'s answers on the evaluator."""

import pytest
from example_trials import middling, small, try_example, verify_strided
from pitfalls import PITFALLS, try_pitfall
from python_trials import Case, difference
from weft_target import WEFT

from benchmarks.problems import EXAMPLES

every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))


@every_example
def test_examples(example):
    try_example(example, WEFT, [middling(example)])
    verify_strided(example, WEFT, small(example))


@pytest.mark.conformance
@every_example
def test_examples_at_awkward_sizes(example):
    try_example(example, WEFT)


@pytest.mark.parametrize("name", PITFALLS)
def test_pitfalls(name):
    try_pitfall(name, WEFT)


@pytest.mark.parametrize("seed", range(3))
def test_random_kernels(seed):
    assert difference(Case(seed), WEFT) is None


@pytest.mark.conformance
@pytest.mark.parametrize("seed", [seed for seed in range(5, 28) if seed not in (9, 17)])
def test_more_kernels(seed):
    """The two seeds that are left out have atomics on bytes."""
    assert difference(Case(seed), WEFT) is None

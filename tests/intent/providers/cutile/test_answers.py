"""The printed source on the NumPy stand-in. As conformance tests, cuTile checks its types too."""

import re
from math import prod

import pytest
from cutile_target import OnNumpy
from example_trials import middling, small, try_example, verify_strided
from gpu_evaluator import TINY
from pitfalls import PITFALLS, try_pitfall
from python_trials import Case, Generator, difference
from witnesses import share

from benchmarks.problems import EXAMPLES
from treadle.support.errors import Unsupported

ALONE, CHECKED = OnNumpy(), OnNumpy(format="tileir_bytecode")
FORMS = {
    "sized": CHECKED,
    "general": OnNumpy(general=True, format="tileir_bytecode"),
    "tiny and wide": OnNumpy(TINY, wide=True, format="tileir_bytecode"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example(name):
    try_example(EXAMPLES[name], ALONE, [middling(EXAMPLES[name])])


@pytest.mark.conformance
@pytest.mark.parametrize(
    "case",
    share(
        [f"{name} {form}" for name in EXAMPLES for form in FORMS],
        "softmax sized",
        "csr_spmv general",
        "matmul_rms_norm tiny and wide",
    ),
)
def test_awkward_sizes(case):
    name, form = case.split(maxsplit=1)
    try_example(EXAMPLES[name], FORMS[form])


@pytest.mark.conformance
@pytest.mark.parametrize("name", share(EXAMPLES, "swiglu", "histogram", "matmul"))
def test_strides_with_gaps_and_negative_ones(name):
    verify_strided(EXAMPLES[name], CHECKED, small(EXAMPLES[name]))


@pytest.mark.parametrize("name", PITFALLS)
def test_pitfall(name):
    try_pitfall(name, ALONE)


@pytest.mark.conformance
@pytest.mark.whole_library
@pytest.mark.parametrize("name", PITFALLS)
def test_cutile_accepts_a_pitfall(name):
    try_pitfall(name, CHECKED)


@pytest.mark.conformance
@pytest.mark.parametrize("seed", share(range(60), 31, 34, 35, 54))
def test_random_kernel(seed):
    """At its two smaller sizes, since the stand-in is slow in scalar loops."""
    sizes = sorted(Generator(seed).sizes, key=lambda each: prod(n + 1 for n in each.values()))[:2]
    try:
        assert difference(Case(seed, sizes=sizes), list(FORMS.values())[seed % 3]) is None
    except Unsupported as refusal:
        assert re.search(r"cannot express this atomic operation on \D+(1|8|16)\D", str(refusal))

"""GPU programs, on the evaluator, give the answers of NumPy and of `reference`."""

import numpy as np
import pytest
from example_trials import (
    edges,
    kernel_of_example,
    middling,
    small,
    try_example,
    verify,
    verify_strided,
)
from gpu_evaluator import TINY, Evaluator
from gpu_kernels import KERNELS, arguments_of, kernel_named
from pitfalls import PITFALLS, try_pitfall
from python_trials import Case, difference
from targets import compiled_for

from benchmarks.problems import EXAMPLES
from treadle.intent.frontend import translate
from treadle.intent.gpu.compiler import candidates

WAYS = {
    "usual": {"text": True},
    "general": {"general": True, "wide": True, "processors": 1},
    "tiny": {"config": TINY, "histograms": False, "flat_views": False},
}
slow = pytest.mark.conformance
every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))


@every_example
def test_example(example):
    try_example(example, Evaluator(text=True), [middling(example)])


@slow
@every_example
def test_example_at_its_edges_and_strided(example):
    target = Evaluator(general=True)
    try_example(example, target, edges(example))
    verify_strided(example, Evaluator(), small(example))


@slow
@every_example
def test_every_configuration_also_below_one_tile(example):
    for config in [*candidates(translate(kernel_of_example(example).definition))[1:], TINY]:
        sizes = [middling(example) if config is TINY else small(example)]
        try_example(example, Evaluator(config, general=True), sizes)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("histogram", (70_003,)),
        ("matvec", (3, 70_003)),
        ("matmul", (17, 1100, 20)),
        ("linear_attention", (1, 200, 19)),
    ],
)
def test_few_tiles_share_their_work(name, size):
    target = Evaluator()
    try_example(EXAMPLES[name], target, [size])
    assert target.machine.instances > (size[0] if name == "matvec" else 1)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("name", ["gelu", "cumsum", "layer_norm", "transpose", "matmul"])
def test_a_load_is_a_snapshot(name, shift):
    example = EXAMPLES[name]
    arguments = list(example.arguments((41,) * len(example.sizes[0])))
    first = arguments[0]
    memory = np.append(first, np.float32(0))
    arguments[0] = memory[:-1].reshape(first.shape)
    arguments[-1] = memory[shift:][: first.size].reshape(first.shape)
    verify(example, Evaluator(TINY), arguments)


@pytest.mark.parametrize("name", PITFALLS)
def test_pitfall(name):
    try_pitfall(name, Evaluator())


@pytest.mark.parametrize(
    "way", ["usual", *(pytest.param(way, marks=slow) for way in list(WAYS)[1:])]
)
@pytest.mark.parametrize("name", KERNELS)
def test_other_kernels(name, way):
    kernel, wanted, found = kernel_named(name), arguments_of(name), arguments_of(name)
    compiled_for(kernel, "reference")(*wanted)
    compiled_for(kernel, Evaluator(**WAYS[way]))(*found)
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(*pair)


@pytest.mark.parametrize(
    "seed",
    [
        *(pytest.param(seed, marks=slow) for seed in (21, 26, 37, 76)),
        *(pytest.param(seed, marks=[slow, pytest.mark.whole_library]) for seed in range(100, 250)),
    ],
)
def test_random_kernel(seed):
    assert (
        difference(Case(seed), Evaluator(**WAYS["general" if seed % 3 == 2 else "usual"])) is None
    )

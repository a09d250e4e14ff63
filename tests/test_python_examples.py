"""Each Python example against NumPy in f64, over awkward sizes, strides and overlaps."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from example_trials import arrays, edges, large, small, verify, verify_strided
from numpy.lib.stride_tricks import as_strided

from benchmarks import answers
from benchmarks.problems import EXAMPLES, Data, out
from treadle.intent.interface.kernels import Kernel

# An argument, the written one that shares its memory, and how many elements later that one starts.
# Where a kernel has a parallel loop, anything but the same elements would be a race.
SHARED = {
    "axpy": [(1, 2, 0), (1, 2, 1), (1, 2, -1)],
    "swiglu": [(0, 2, 0), (1, 2, 3)],
    "gelu": [(0, 1, 0), (0, 1, 1)],
    "rope": [(0, 3, 0)],
    "dropout": [(0, 3, 0), (0, 3, 2)],
    "adamw": [(1, 0, 0)],
    "softmax": [(0, 1, 0)],
    "layer_norm": [(0, 4, 0), (0, 4, 5), (1, 4, 0)],
    "rms_norm": [(0, 3, 0)],
    "cumsum": [(0, 1, 0), (0, 1, 1)],
    "transpose": [(0, 1, 0)],
    "histogram": [(0, 1, 1)],
    "matmul": [(0, 2, 0), (1, 2, 3)],
    "matmul_batched": [(1, 2, 0)],
    "matmul_bf16": [(0, 2, 0)],
    "matmul_int8": [(1, 2, 0)],
    "matmul_bias_relu": [(2, 3, 0)],
    "matmul_rms_norm": [(0, 4, 0)],
    "matvec": [(1, 2, 0)],
    "flash_attention": [(1, 4, 0)],
    "causal_attention": [(2, 4, 0)],
    "linear_attention": [(1, 3, 0)],
}

every_example = pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))
both_targets = pytest.mark.parametrize("target", ["cpu", "reference"])


def rationed(cases):
    """Each case on both targets. A layout compiles anew, so most products wait for conformance."""
    for name, *rest in cases:
        slow = name.startswith("matmul_") or "_attention" in name
        yield pytest.param(name, "reference", *rest)
        yield pytest.param(name, "cpu", *rest, marks=[pytest.mark.conformance] * slow)


def primes(example, target):
    return small(example) if target == "reference" else large(example)


def test_the_table_holds_every_example():
    files = Path(__file__).parent.parent.glob("examples/*.py")
    modules = {path.stem: vars(import_module(f"examples.{path.stem}")) for path in files}
    found = {
        (module, name)
        for module, names in modules.items()
        for name in names
        if isinstance(names[name], Kernel)
    }
    assert found == {(example.module, example.name) for example in EXAMPLES.values()}


def test_the_answers_philox_gives_the_published_words():
    assert list(answers.philox(0, 4)) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@both_targets
@every_example
def test_each_size_at_zero_and_one(example, target):
    for size in edges(example):
        verify(example, target, example.arguments(size))


@both_targets
@every_example
def test_primes(example, target):
    for size in {primes(example, "reference"), primes(example, target)}:
        verify(example, target, example.arguments(size))


@pytest.mark.conformance
@pytest.mark.parametrize("scale", [1, 2], ids=["cache", "memory"])
@every_example
def test_large(example, scale):
    verify(example, "cpu", example.arguments(example.sizes[scale]))


@pytest.mark.parametrize(("name", "target"), [*rationed(zip(EXAMPLES))])
def test_strided(name, target):
    verify_strided(EXAMPLES[name], target, primes(EXAMPLES[name], target))


@both_targets
@every_example
def test_inputs_whose_rows_overlap(example, target):
    arguments = example.arguments(primes(example, target))
    written = [at % len(arguments) for at in example.written]
    for at, array in arrays(arguments).items():
        if at not in written:
            arguments[at] = as_strided(
                array, strides=[array.itemsize] * array.ndim, writeable=False
            )
    verify(example, target, arguments)


@pytest.mark.parametrize(
    ("name", "target", "read", "written", "shift"),
    [*rationed((name, *case) for name in SHARED for case in SHARED[name])],
)
def test_an_output_on_top_of_an_input(name, target, read, written, shift):
    example = EXAMPLES[name]
    arguments = example.arguments(primes(example, target))
    memory = np.zeros(128 + max(arguments[at].nbytes for at in (read, written)), np.uint8)
    for at, start in (written, 64 + shift * arguments[written].itemsize), (read, 64):
        array = arguments[at]
        arguments[at] = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
        arguments[at][...] = array
    verify(example, target, arguments)


@both_targets
def test_attention_with_four_different_extents_and_huge_scores(target):
    data = Data()
    q, k, v = data(2, 5, 8), data(2, 150, 8), data(2, 150, 19)
    verify(EXAMPLES["flash_attention"], target, [q, k, v, 16.0, out(2, 5, 19)])

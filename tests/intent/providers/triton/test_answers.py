"""Triton's machine code for gfx1201, on the emulator."""

import numpy as np
import pytest
from call_kernels import product
from example_trials import kernel_of_example, middling, small, try_example, verify, verify_strided
from pitfalls import PITFALLS, try_pitfall
from python_trials import Case, difference
from triton_target import EMULATED, triton_is_installed  # noqa: F401
from witnesses import share

import treadle
from benchmarks.problems import EXAMPLES
from treadle.intent.providers.triton.backend import Triton

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("name", share(EXAMPLES, "softmax", "csr_spmv", "causal_attention_f16"))
def test_an_example(name):
    try_example(EXAMPLES[name], EMULATED, [middling(EXAMPLES[name])])


@pytest.mark.whole_library
@pytest.mark.parametrize("name", EXAMPLES)
def test_awkward_and_aligned_sizes(name):
    try_example(EXAMPLES[name], EMULATED)
    try_example(EXAMPLES[name], EMULATED, EXAMPLES[name].sizes[:1])


@pytest.mark.parametrize("name", share(EXAMPLES, "swiglu"))
def test_strided(name):
    verify_strided(EXAMPLES[name], EMULATED, small(EXAMPLES[name]))


@pytest.mark.parametrize("name", share(PITFALLS, "offsets", "arg_max", "division_i32", "overrun"))
def test_pitfall(name):
    try_pitfall(name, EMULATED)


@pytest.mark.parametrize("seed", share(range(24), 2))
def test_random_kernel(seed):
    assert difference(Case(seed), EMULATED) is None


@pytest.mark.parametrize("name", share(["matmul_f16", "causal_attention_f16"], "matmul_f16"))
def test_the_descriptor_form(name, monkeypatch):
    """For a chip with no copy engine, Triton turns a descriptor back into pointers."""
    start, example, sources = Triton.__init__, EXAMPLES[name], []

    def with_descriptors(self, chip):
        start(self, chip)
        self.has_descriptors = True

    def source(*arguments, source=Triton.source):
        sources.append(source(*arguments))
        return sources[-1]

    monkeypatch.setattr(Triton, "__init__", with_descriptors)
    monkeypatch.setattr("treadle.intent.gpu.aggregates._BRIEF", 0)
    monkeypatch.setattr(Triton, "source", source)
    arguments = example.arguments((24, 72, 40) if name == "matmul_f16" else (2, 200, 24))
    arguments[1] = np.ascontiguousarray(arguments[1].mT).mT
    for at in 0, 1:  # NumPy promises less alignment than a descriptor needs.
        arguments[at] = _aligned(arguments[at])
    wanted = example.answer(arguments)
    treadle.compile(kernel_of_example(example), target=EMULATED)(*arguments)
    example.check(arguments[-1], wanted[0])
    assert sources[0].count("tl.make_tensor_descriptor") >= 1


def _aligned(array):
    memory = np.empty(array.nbytes + 16, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, memory, -memory.ctypes.data % 16, array.strides)
    copy[...] = array
    return copy


@pytest.mark.whole_library
def test_every_candidate_is_right_below_the_size_of_a_tile(recwarn):
    kernel = treadle.compile(product, target=EMULATED, tune=True)
    for size in 1, 8:
        a = np.arange(2, 2 + size * size, dtype=np.float32).reshape(size, size)
        np.testing.assert_array_equal(kernel.run(a, a), a @ a)
    assert not recwarn.list


@pytest.mark.parametrize("name", share(["axpy", "cumsum", "transpose", "matmul"], "axpy"))
def test_an_output_on_top_of_an_input(name):
    example = EXAMPLES[name]
    arguments = example.arguments((37,) * len(example.sizes[0]))
    shape = arguments[-1].shape
    memory = np.resize(arguments[-2], arguments[-1].size + 1)
    arguments[-2:] = memory[:-1].reshape(shape), memory[1:].reshape(shape)
    verify(example, EMULATED, arguments)

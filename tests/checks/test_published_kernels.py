"""`cpu` against `reference`, on the kernels that published cases launch and assert nothing about.

A case's launch gives the types and shapes. The sizes are then made as small as the kernel's assumes
allow, and the contents random. A share runs by default, and `--whole-library` runs every kernel.
"""

from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
import pytest
from published import cases, expects, library_on, share

from treadle.ir.core import Module, Op
from treadle.loom.numbers import dtype_of
from treadle.loom.reference.launch import launch_config
from treadle.loom.types import element_of
from treadle.support.errors import KernelError

pytestmark = pytest.mark.conformance

KERNELS = 53
# For each of two trials, the sizes in order of preference. Most leave a tile partly filled.
SIZES = {
    "token_count": [(3, 4, 32, 128), (37, 2, 4, 32, 128)],
    "input_size": [(256,), (768,)],
    "output_size": [(65, 48, 64, 777), (135, 192, 4500)],
}
# By the bytes in a quantised block, where its f16 scales lie.
SCALES = {34: slice(0, 2), 144: slice(0, 4), 176: slice(0, 4), 210: slice(208, 210)}
# What the model keeps in these arguments. With others, a recurrence would blow up.
RANGES = {"partials": (0.1, 1), "qk_inverse_norm": (0.1, 0.15), "ssm_a": (-1, -0.1)}
# Its idle work-items read history that another writes, and drop what they get.
RACY = "qwen38_gdn_conv_prepare_prefill"
# It rounds each `expf` to f16, where the last bit of a few decides which way they go.
ROUNDS_EXPONENTIALS = "qwen38_attention_decode_split_wmma_partial"


class Launch(NamedTuple):
    """`values` has the number that the case gives each scalar, and the shape of each tensor."""

    module: Module
    op: Op
    values: dict
    sizes: dict


def role(value):
    return next((name for name in SIZES if (value.name or "").startswith(name)), None)


@cache
def launches():
    """For each kernel, its launch with the most tokens."""
    found = {}
    for module, case in (each for each in cases() if not expects(each[1])):
        chosen = case.values(case.size - 1)
        values = {each.op.result: chosen[each.name] for each in case.parameters}
        for op in case.steps:
            if op.name == "check.literal":
                values[op.result] = op["value"]
            elif op.name != "kernel.launch":
                values[op.result] = [values.get(size, size) for size in op.result.type.shape]
            else:
                host = module.symbols()[op["callee"]].regions[0].entry
                pairs = zip(host.args, op.get("workloads", ()), strict=True)
                sizes = {role(arg): values[value] for arg, value in pairs}
                found.setdefault(op["callee"], []).append(Launch(module, op, values, sizes))
    return [max(each, key=lambda x: x.sizes.get("token_count", 0)) for each in found.values()]


def allows(kernel, name, size):
    """Whether a size meets the constant bounds that the kernel assumes of it."""
    for predicate in (each for op in kernel.op.walk() for each in op.get("predicates", ())):
        subject, *bounds = predicate.arguments
        if role(subject) == name and all(isinstance(bound, int) for bound in bounds):
            if predicate.name == "range" and not bounds[0] <= size <= bounds[1]:
                return False
            if predicate.name == "mul" and size % bounds[0]:
                return False
    return True


def small_sizes(kernel, launch, trial):
    return {
        name: next((n for n in SIZES[name][trial] if n <= old and allows(kernel, name, n)), old)
        for name, old in launch.sizes.items()
    }


def small_shape(shape, old, new):
    """A row of `input_size` elements may be stored as bytes, or as blocks of 32 or 256."""
    changes = {old.get("output_size"): new.get("output_size")}
    if "input_size" in old:
        for part in (1, 9 / 8, 1 / 32, 1 / 256):
            changes[old["input_size"] * part] = int(new["input_size"] * part)
    found = [changes.get(size, size) for size in shape]
    if len(shape) > 1 and shape[0] == old.get("token_count"):
        found[0] = new["token_count"]
    return found


def blocks(random, count, size, scales):
    """Quantised blocks. A prime number of them repeats, so that no two rows are alike."""
    some = random.integers(0, 256, (min(count, 4099), size), np.uint8)
    numbers = random.uniform(-(2**-9), 2**-9, (len(some), (scales.stop - scales.start) // 2))
    some[:, scales] = numbers.astype(np.float16).view(np.uint8)
    return np.resize(some, (count, size))


def tensor(random, name, shape, dtype, tokens, trial):
    count = prod(shape)
    if name == "q8_input":
        return blocks(random, count // 144, 144, slice(0, 16))
    if dtype == np.int8:
        return blocks(random, count // shape[-1], shape[-1], SCALES[shape[-1]])
    if name == "token_count_data":
        return np.full(count, tokens, dtype)
    if name == "control":  # Positions in the attention cache, which is split every 1024.
        return random.integers(1, 60, count, dtype) + 1024 * trial
    if dtype == np.int32:
        return random.integers(1, 700, count, dtype)
    numbers = random.uniform(*RANGES.get(name, (-1, 1)), min(count, 1000003))
    return np.resize(numbers.astype(dtype), count)


def arguments_for(kernel, launch, sizes, trial):
    random = np.random.default_rng([trial, *kernel.name.encode()])
    tokens = sizes.get("token_count", 32)
    for arg, given in zip(kernel.body.args, launch.op["arguments"], strict=True):
        value = launch.values[given]
        if isinstance(value, list):
            shape = small_shape(value, launch.sizes, sizes)
            dtype = dtype_of(element_of(given.type))
            yield tensor(random, arg.name, shape, dtype, tokens, trial)
        else:
            yield sizes.get(role(arg), value)


def results_on(library, kernel, workload, arguments):
    """The arguments after a launch. Of a large matrix product, only a corner is made."""
    pairs = zip(library.parameters(kernel.name), arguments, strict=True)
    copies = [value.copy() if parameter.written else value for parameter, value in pairs]
    raw = [value.view(np.uint8) if isinstance(value, np.ndarray) else value for value in copies]
    counts, size = launch_config(kernel, workload)
    is_product = any(op.name == "vector.mma" for op in kernel.op.walk())
    if prod(counts) <= 16 or not is_product or "attention" in kernel.name:
        library.launcher(kernel.name)(*workload, *raw)
    else:
        library.dispatcher(kernel.name, size)(*(min(count, 2) for count in counts), *raw)
    return copies


def test_every_kernel_is_counted():
    assert len(launches()) == KERNELS


@pytest.mark.parametrize("trial", [0, 1])
@pytest.mark.parametrize("number", share(KERNELS, every=2))
def test_cpu_agrees_with_reference(number, trial, monkeypatch):
    launch = launches()[number]
    libraries = [library_on(launch.module, device) for device in ("reference", "cpu")]
    kernel = libraries[0].kernel(launch.op["callee"])
    sizes = small_sizes(kernel, launch, trial)
    workload = [sizes[role(arg)] for arg in kernel.host.args]
    before = list(arguments_for(kernel, launch, sizes, trial))
    if kernel.name == RACY:
        with pytest.raises(KernelError, match="race"):
            results_on(libraries[0], kernel, workload, before)
        monkeypatch.setattr("treadle.loom.reference.launch._cast_shadows", lambda *_: None)
    wanted, found = (results_on(each, kernel, workload, before) for each in libraries)
    outputs = zip(kernel.body.args, before, wanted, found, strict=True)
    outputs = [(arg, old, right, got) for arg, old, right, got in outputs if old is not right]
    assert outputs
    for arg, old, right, got in outputs:
        where = f"%{arg.name} of @{kernel.name} with {sizes}"
        written = (right != old) | (got != old)
        right, got = right[written], got[written]
        assert right.any() and np.isfinite(right).all(), where
        assert len(np.unique(right)) >= min(len(right) / 4, 100), where
        # Only the order of a float reduction, and the last bits of a math function, may differ.
        slack = {"float32": 1e-5, "float16": 1e-3, "int32": 0}[right.dtype.name]
        slack = 4e-3 if kernel.name == ROUNDS_EXPONENTIALS else slack
        typical = np.median(np.abs(np.unique(right).astype(float)))
        np.testing.assert_allclose(got, right, slack, slack * typical, err_msg=where)

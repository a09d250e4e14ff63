"""The shape of GPU programs: what runs side by side, what is skipped, and what is refused."""

from math import prod

import numpy as np
import pytest
from example_trials import kernel_of_example
from gpu_evaluator import Evaluator
from gpu_kernels import kernel_named
from numerics_trials import try_subnormal_sums
from python_sources import kernel_of, line_of
from targets import compiled_for

from benchmarks.problems import EXAMPLES
from treadle.intent.frontend import translate
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.compiler import construct, usual_variant
from treadle.intent.gpu.launch import Plan
from treadle.intent.gpu.text import parse_program, program_text
from treadle.loom.types import I64, element_of
from treadle.support.errors import Error, KernelError, SourceError, Unsupported

VECTORS = 'x: I.In[I.i32, ("N",)], y: I.Out[I.i32, ("N",)]'
EACH = "for i in I.parallel(I.domain(0, len(x))):\n    "


def built(name, *sizes, config=None, **assumed):
    """The program of an example or of one of the other kernels, and its launch at these sizes."""
    kernel = kernel_of_example(EXAMPLES[name]) if name in EXAMPLES else kernel_named(name)
    kir = translate(kernel.definition)
    given = [*sizes, *[1] * len(kir["parameters"])] if sizes else None
    variant = usual_variant(kir)._replace(**assumed)
    program = construct(kir, variant, gpu.Capabilities(), config, given)
    return program, given and Plan(program)(given)


def inside(op, *names):
    ops = gpu.body_of(op).ops if op.kind is gpu.PROGRAM else [op]
    return [each for outer in ops for each in outer.walk() if each.name in names]


def test_a_row_that_fits_is_loaded_once_and_its_class_is_all_that_counts():
    program, launch = built("softmax", 4096, 1000)
    [load] = inside(program, "gpu.load", "scf.for")
    assert gpu.shape_of(load.result) == (1024,)
    assert launch == (4096, ())
    plan = Plan(program)
    assert plan([7, 513, None, None]).instances == 7
    assert plan([7, 512, None, None]) is plan([7, 1025, None, None]) is None


def test_without_sizes_a_program_serves_all():
    plan = Plan(built("softmax")[0])
    assert [plan([3, n, None, None]).instances for n in (0, 1, 10**8)] == [3, 3, 3]


def test_narrow_rows_share_an_instance():
    assert built("softmax", 6400, 16)[1].instances == 100


def test_dense_axes_collapse():
    program, launch = built("swiglu", 1000, 3, dense=(0, 1, 2))
    assert launch.instances == 3
    assert [len(op["coordinates"]) for op in inside(program, "gpu.load", "gpu.store")] == [1] * 3


def test_column_sums_read_along_rows():
    program, launch = built("column_sums", 4096, 4096)
    assert gpu.shape_of(inside(program, "gpu.load")[0].result) == (128, 32)
    assert launch.instances == 512


@pytest.mark.parametrize(("size", "masked"), [(4096, False), (4100, True)])
def test_a_product_accumulates_over_boxes(size, masked):
    program, _ = built("matmul_f16", size, size, size)
    [loop] = inside(program, "scf.for")
    [dot], loads = inside(loop, "gpu.dot"), inside(loop, "gpu.load")
    assert [gpu.shape_of(x) for x in dot.operands] == [(128, 64), (64, 256), (128, 256)]
    assert dot.operands == [*(load.result for load in loads), loop.regions[0].entry.args[1]]
    assert [(load["aligned"], "mask" in load.attrs) for load in loads] == [(True, masked)] * 2
    assert not inside(loop, "gpu.iota", "gpu.barrier", "scf.select")


@pytest.mark.parametrize(
    ("name", "sizes", "loads"), [("moments", [4096] * 2, 1), ("gated", [4096] * 3, 3)]
)
def test_sums_over_one_range_share_their_loads(name, sizes, loads):
    [loop] = inside(built(name, *sizes)[0], "scf.for")
    assert (len(loop.results), len(inside(loop, "gpu.load"))) == (2, loads)


def test_a_sum_that_needs_another_keeps_its_own_loop():
    assert len(inside(built("softmax", 8, 10**5)[0], "scf.for")) == 3


def test_a_check_is_made_once_for_each_index():
    [report] = inside(built("embedding_bag", 1000, 128, 64, 32)[0], "gpu.report")
    assert gpu.shape_of(report["failed"]) == (32,)


@pytest.mark.parametrize("used", [False, True])
def test_an_atomic_sum_keeps_subnormals(used):
    try_subnormal_sums(Evaluator(), used)


def test_operands_that_were_widened_are_multiplied_as_they_were():
    head = 'a: I.In[I.f16, ("N", "N")], y: I.Out[I.f32, ("N", "N")]'
    body = "v = I.cast(a[:, :], I.f32)\ny[:, :] = I.matmul(v, v, acc_dtype=I.f32)"
    a, target = np.random.default_rng(0).random((40, 40)).astype(np.float16), Evaluator()
    found = compiled_for(kernel_of(head, body), target).run(a)
    np.testing.assert_allclose(found, a.astype(float) @ a.astype(float), rtol=1e-6)
    assert [op.operands[0].op.kind for op in inside(target.program, "gpu.dot")] == [gpu.LOAD]


@pytest.mark.parametrize("wide", [False, True])
def test_integers_have_64_bits_only_for_wide_offsets(wide):
    program, _ = built("matmul_f16", wide=wide)
    found = {element_of(x.type) for op in inside(program, "gpu.load") for x in op["coordinates"]}
    assert (I64 in found) == wide


def test_causal_attention_skips_blocks_and_masks_only_the_diagonal():
    example, target = EXAMPLES["causal_attention_f16"], Evaluator()
    compiled_for(kernel_of_example(example), target)(*example.arguments((1, 512, 16)))
    clear, diagonal = inside(target.program, "scf.for")
    assert not any(len(gpu.shape_of(op.result)) == 2 for op in inside(clear, "scf.select"))
    assert "ori" not in [op["function"] for op in inside(diagonal, "gpu.reduce")]
    trips = [
        sum(op in inside(x, "gpu.dot") for op in target.machine.executed) for x in (clear, diagonal)
    ]
    assert trips == [2 * sum(range(8)), 2 * 8]


def test_a_window_is_narrowed_at_both_ends():
    target, x = Evaluator(), np.ones((1024, 16), np.float32)
    compiled_for(kernel_named("window"), target).run(x, x)
    assert len(target.machine.executed) <= 2 * (1024 // 64) * 5


@pytest.mark.parametrize(
    ("name", "sizes", "instances"),
    [
        ("two_loops", [1 << 20], 1 << 13),
        ("in_place", [1 << 20], 1 << 10),
        ("recurrence", [9, 4096], 32),
        ("ragged", [4, 1000, 64], 128),
        ("norm_gradients", [4096, 1024], 4096 + 128),
        ("square_rows", [4096], 4096),
        ("neighbours", [1 << 20], 1),
        ("shift", [1 << 20], 1),
    ],
)
def test_what_is_independent_runs_side_by_side(name, sizes, instances):
    _, launch = built(name, *sizes)
    assert launch.instances == instances
    assert bool(launch.lengths) == (name in ("shift", "norm_gradients"))


def test_a_sum_behind_a_reshape_is_made_once():
    program, _ = built("group_norm", 1000)
    [load] = inside(program, "gpu.load")
    assert prod(gpu.shape_of(load.result)) == 1024


@pytest.mark.parametrize("name", EXAMPLES)
def test_only_loaded_indices_need_the_status_word(name):
    program, _ = built(name)
    assert gpu.has_status(program) == (name in ("cross_entropy", "embedding_bag", "csr_spmv"))
    assert bool(inside(program, "gpu.barrier")) <= (
        name in ("rope", "adamw", "histogram", "linear_attention")
    )


@pytest.mark.parametrize(
    ("head", "line", "message"),
    [
        ("", "y[:] = x[x[:]]", "out of bounds for axis 0 of `x`"),
        (EACH, "y[i] = 7 // (x[i] - 9)", "divided by zero"),
        (EACH, "y[i] = I.reduce.sum(x[I.domain(0, len(x))[0 : x[i]]], axis=0)", "does not lie"),
        ("y[:] = x[:]\nj = 0 * len(x)\n", "while x[j] != 5:", "out of bounds"),
    ],
)
def test_a_failure_names_its_line(head, line, message):
    tail = "\n    j = j + 1\ny[0] = I.cast(j, I.i32)" * line.startswith("while")
    with pytest.raises(KernelError, match=message) as caught:
        compiled_for(kernel_of(VECTORS, head + line + tail), Evaluator()).run(np.int32([1, 9, 0]))
    assert line_of(caught.value) == line


def test_a_parsed_program_still_names_the_line():
    with pytest.raises(KernelError, match=r":\d+:\d+: an index is out of bounds"):
        compiled_for(kernel_of(VECTORS, "y[:] = x[x[:]]"), Evaluator(text=True)).run(np.int32([3]))


def test_memory_of_unbounded_length_is_refused():
    body = "n = I.cast(x[0], I.index)\nt = I.buffer((n,), I.i32, init=1)\ny[:] = t[0]"
    with pytest.raises(Unsupported, match="bounded by the kernel's arguments"):
        compiled_for(kernel_of(VECTORS, body), Evaluator()).run(np.int32([3]))


@pytest.mark.parametrize(
    ("config", "message"), [({"tile": 4}, "no 'tile'"), ({"rows": 48}, "power of two")]
)
def test_a_bad_configuration_is_refused(config, message):
    with pytest.raises(Error, match=message):
        built("matmul", config=config)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("value = 4096", "value = 4000", "powers of two"),
        ("gpu.iota()", "kir.iota()", "unknown op"),
        ("scalar.expf(", "scalar.absi(", "another element type"),
        ("axis = 0", "axis = 1", "an axis"),
        ("coordinates = ", "places = ", "all of its operands"),
        ("warps = ", "wraps = ", "all of its fields"),
    ],
)
def test_the_verifier_refuses(old, new, message):
    text = program_text(built("softmax")[0])
    assert old in text
    with pytest.raises(SourceError, match=message):
        parse_program(text.replace(old, new))


def test_a_long_chain_does_not_exhaust_the_stack():
    kernel = kernel_of(VECTORS, "v = x[:]\n" + "v = v * 3 + 1\n" * 600 + "y[:] = v")
    x = np.arange(5, dtype=np.int32)
    wanted = compiled_for(kernel, "reference").run(x)
    np.testing.assert_array_equal(compiled_for(kernel, Evaluator()).run(x), wanted)

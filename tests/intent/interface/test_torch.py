from importlib import import_module
from importlib.util import find_spec

import pytest
from call_kernels import copier, moments, no_python, scale, step
from witnesses import require

import treadle
import treadle.language as I

pytestmark = pytest.mark.conformance


@pytest.fixture(scope="module")
def torch():
    require(find_spec("torch"), "PyTorch")
    return import_module("torch")


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *[(I.f32, "float32"), (I.f16, "float16"), (I.bf16, "bfloat16"), (I.bool, "bool")],
        *[(I.f8e4m3fn, "float8_e4m3fn"), (I.f8e5m2, "float8_e5m2"), (I.i64, "int64")],
    ],
)
def test_dtypes(torch, dtype, name):
    kernel, x = copier(dtype), torch.arange(5).to(getattr(torch, name))
    results = [kernel.run(x), treadle.compile(kernel, target="reference").run(x)]
    with no_python():
        results.append(kernel.run(x))
    for result in results:
        assert result.dtype == x.dtype and result.float().equal(x.float())
        assert result.data_ptr() % 64 == 0
    with pytest.raises(treadle.Error, match="'x' must have the dtype"):
        kernel.run(x.view(torch.uint8))


def test_views_and_shapes(torch):
    x = torch.randn(300, 200)
    views = [x, x.T, x[5:, 3::2], x[:1].expand(4, 200), x[:0], x[:, :0]]
    for view in views:
        scale.run(view, 1.0)
    with no_python():
        for view in views:
            assert scale.run(view, 2.0).equal(view * 2)
    assert moments.run(x)[1].equal(x.amax(1))


def test_bfloat16_by_dlpack(torch):
    class Exporter:
        __dlpack__ = torch.tensor([1.5], dtype=torch.bfloat16).__dlpack__

    assert copier(I.bf16).run(Exporter()).tolist() == [1.5]


def test_tensors_that_are_not_plain_memory_are_refused(torch):
    x = torch.ones(2, 2)
    scale.run(x, 1.0)
    negated = torch.ones(2, 2, dtype=torch.complex64).conj().imag
    scale.run(torch.ones(2, 4)[:, ::2], 1.0)
    for odd in (
        x.to("meta"),
        x.to_sparse(),
        negated,
        x.to_mkldnn(),
        torch._efficientzerotensor(2, 2),
    ):
        with pytest.raises(treadle.Error, match="'x' cannot be used as a CPU array"):
            scale.run(odd, 1.0)
    with pytest.raises(treadle.Error, match="'y' is broadcast"):
        scale(x, torch.ones(2).expand(2, 2), 1.0)


def test_autograd_learns_of_writes_and_is_not_bypassed(torch):
    gradient, weights = torch.ones(3), torch.nn.Parameter(torch.ones(3))
    kernel = treadle.compile(step)
    for turn in range(1, 4):
        with torch.no_grad():
            kernel(gradient, weights, 1.0)
        assert (gradient._version, weights._version, weights[0]) == (0, turn, 1 + turn)
        with pytest.raises(treadle.Error, match=r"'weights' requires grad.*as_torch_op"):
            kernel(gradient, weights, 1.0)
    with torch.inference_mode():
        kernel(gradient, fresh := torch.ones(3), 1.0)
    assert fresh[0] == 2


def test_an_operator_with_a_backward_under_torch_compile(torch):
    def backward(gradient, x, by, y):
        return operator(gradient, by)

    operator, x = scale.as_torch_op("test::scale", backward), torch.randn(3, 5, requires_grad=True)
    torch.library.opcheck(operator, (x, 2.0))
    model = torch.compile(lambda x: operator(x.sin(), 2.0) + 1, fullgraph=True, dynamic=True)
    for x in torch.randn(3, 5, requires_grad=True), torch.randn(300, 70, requires_grad=True):
        (y := model(x)).sum().backward()
        torch.testing.assert_close((y, x.grad), (x.sin() * 2 + 1, x.cos() * 2))


def test_operators_without_a_backward(torch):
    operator, x = moments.as_torch_op("test::moments"), torch.randn(3, 5, requires_grad=True)
    total, top = torch.ops.test.moments(x)
    assert top.equal(x.amax(1))
    with pytest.raises(treadle.Error, match="pass backward= to as_torch_op"):
        total.sum().backward()
    torch.library.opcheck(operator, (x.detach(),))


def test_an_operator_that_updates_in_place(torch):
    operator, weights = step.as_torch_op("test::step"), torch.ones(4)
    model = torch.compile(lambda w: operator(w * 2, w, 1.0), fullgraph=True, backend="aot_eager")
    model(weights)
    assert weights.tolist() == [3] * 4
    with pytest.raises(treadle.Error, match="updates 'weights', so it cannot have a backward"):
        step.as_torch_op("test::other", print)
    with pytest.raises(treadle.Error, match="namespace::name"):
        step.as_torch_op("step")


def test_a_torch_function_as_the_witness(torch, tmp_path):
    import call_kernels
    from commands import run

    (path := tmp_path / "own.py").write_text(
        "import torch\ndef moments(x):\n    return x.sum(1), x.max(1).values\n"
    )
    outcome = run(f"treadle test {call_kernels.__file__}:moments --against {path}:moments")
    assert outcome.status == 0, outcome.out


def test_a_scalar_may_be_a_tensor_of_rank_zero(torch):
    assert scale.run(torch.ones(1, 2), torch.tensor(3.0)).tolist() == [[3, 3]]
    with pytest.raises(treadle.Error, match="requires grad"):
        scale.run(torch.ones(1, 2), torch.tensor(3.0, requires_grad=True))

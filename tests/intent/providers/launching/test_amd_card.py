"""Calls on ROCm tensors, against a stand-in for HIP that runs the machine code on the emulator."""

from unittest import mock

import numpy as np
import pytest
from call_kernels import moments, no_python, pick, scale, step
from hip_stand_in import StandIn, build_library
from python_sources import kernel_of, line_of
from triton_target import STREAM, card_tensors, triton_is_installed  # noqa: F401

import treadle
from treadle.amdgpu.hip import library
from treadle.intent.interface import search
from treadle.intent.providers.triton.backend import Triton

pytestmark = pytest.mark.conformance

X = np.arange(60, dtype=np.float32).reshape(5, 12)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("hip"))


@pytest.fixture
def hip(path, monkeypatch, tmp_path):
    monkeypatch.setattr(library, "NAMES", [path])
    monkeypatch.setattr(search, "directory", lambda: str(tmp_path / "code"))
    stand_in = StandIn(path)
    with card_tensors(stand_in.memory) as stand_in.tensor:
        yield stand_in
    stand_in.close()


def values(hip, tensor):
    assert hip.hipDeviceSynchronize() == 0
    return tensor.numpy()


def on_card(kernel, **options):
    return treadle.compile(kernel, target="triton", **options)


def test_a_call_is_queued_on_the_callers_stream_and_waits_for_nothing(hip):
    kernel, x, y = treadle.kernel(scale.__wrapped__), hip.tensor(X), hip.tensor(X * 0)
    kernel(x, y, 2.0), kernel(x, y, 2.0)
    with no_python():
        kernel(x, y, 3.0)
    assert (hip.streams, hip.waits, y._version) == ([STREAM] * 3, 0, 3)
    np.testing.assert_array_equal(values(hip, y), X * 3)
    np.testing.assert_array_equal(kernel.run(X, 4.0), X * 4)
    np.testing.assert_array_equal(values(hip, kernel.run(x, by=5)), X * 5)
    assert len(hip.streams) == 4


def test_run_prepare_and_an_operator(hip):
    kernel, x = on_card(moments), hip.tensor(X)
    kernel.run(x), kernel.run(x)
    with no_python():
        results = kernel.run(x)
    (prepared := kernel.prepare(x)).launch()
    for total, top in results, prepared.result(), kernel.as_torch_op("card::moments")(x):
        np.testing.assert_array_equal([values(hip, total), values(hip, top)], [X.sum(1), X.max(1)])


def test_the_quick_way_notices_all_that_the_checks_do(hip):
    kernel, memory = on_card(step), hip.tensor(np.arange(64, dtype=np.float32))
    wanted = memory.numpy().copy()
    for first, second in [(0, 32), (0, 32), (1, 34), (0, 4), (4, 0), (8, 8), (0, 32)]:
        kernel(memory[first : first + 16], memory[second : second + 16], 1.0)
        wanted[second : second + 16] += wanted[first : first + 16].copy()
        np.testing.assert_array_equal(values(hip, memory), wanted)
    x, y = memory[:16], memory[32:48]
    kernel(x + 1, y, 1e300)
    assert np.isinf(values(hip, y)).all()
    for arguments, message in [
        ((x.clone().requires_grad_(), y, 1.0), "requires grad"),
        ((x.int(), y, 1.0), "dtype float32"),
        ((x[:15], y, 1.0), "with N = 15"),
        ((x, y, "1"), "must be a number"),
        ((x, y[:1].expand(16), 1.0), "elements overlap"),
        ((x._neg_view(), y, 1.0), "plain, dense tensor"),
        ((X[0], y, 1.0), "'weights' is on ROCm GPU 0, but 'gradient' is not"),
    ]:
        with pytest.raises(treadle.Error, match=message):
            kernel(*arguments)


def test_an_integer_is_checked_at_every_call(hip):
    kernel = on_card(kernel_of('n: I.u8, y: I.Out[I.u8, ("N",)]', "y[:] = n"))
    y = hip.tensor(np.zeros(5, np.uint8))
    kernel(1, y), kernel(255, y)
    assert values(hip, y).tolist() == [255] * 5
    with pytest.raises(treadle.Error, match="from 0 to 255"):
        kernel(256, y)


def test_a_failed_check_names_its_line_also_after_a_replay(hip):
    kernel, table, at = on_card(pick), hip.tensor(X[0]), hip.tensor(np.int32([3, 12, 1]))
    found = hip.tensor(X[0, :3])
    hip.graph = []
    with pytest.raises(treadle.Error, match="before a graph captures it"):
        kernel(table, at, found)
    hip.graph = None
    with pytest.raises(treadle.Error, match="out of bounds") as caught:
        kernel(table, at, found)
    assert "found[i] = table[" in line_of(caught.value)
    hip.graph = graph = []
    kernel(table, at, found)
    hip.graph = None
    hip.queue += graph
    assert hip.hipDeviceSynchronize() == 0
    at[1] = 2
    with pytest.raises(treadle.Error, match=r"(?s)out of bounds.*replay of a graph"):
        kernel(table, at, found)
    assert values(hip, kernel.run(table, at)).tolist() == [3, 2, 1]


@pytest.mark.parametrize("aliased", [False, True])
def test_tuning_takes_one_step_and_leaves_out_a_wrong_candidate(hip, aliased):
    def compile(self, program, alignment, config, compile=Triton.compile):
        binary = compile(self, program, alignment, config)
        idle = [
            slot._replace(kind="number") if slot.kind == "dimension" else slot
            for slot in binary.slots
        ]
        return binary._replace(slots=tuple(idle)) if "idle" in config else binary

    weights = hip.tensor(np.ones(1001, np.float32))
    with (
        mock.patch.object(Triton, "candidates", return_value=[{}, {"idle": 1}]),
        mock.patch.object(Triton, "compile", compile),
        pytest.warns(RuntimeWarning, match="{'idle': 1} is left out"),
    ):
        (kernel := on_card(step, tune=True))(weights if aliased else weights.clone(), weights, 1e-6)
    assert (values(hip, weights) == np.float32(1) + np.float32(1e-6)).all()
    assert [(each.chip, each.config) for each in kernel.tuning.used] == [("triton:gfx1201", {})]


def test_nothing_is_timed_while_a_graph_captures(hip):
    kernel, x = on_card(step, tune=True), hip.tensor(np.ones(1001, np.float32))
    hip.graph = []
    kernel(x.clone(), x, 1.0)
    assert (len(hip.graph), hip.waits, kernel.tuning.used) == (1, 0, [])


def test_host_arrays_are_copied_and_their_gaps_left_alone(hip, monkeypatch):
    monkeypatch.setattr("treadle.amdgpu.hip.has_card", lambda: True)
    y = np.zeros((5, 24), np.float32)
    treadle.compile(scale, target="triton:gfx1201")(X[::-1], y[:, ::2], 2.0)
    np.testing.assert_array_equal([y[:, ::2], y[:, 1::2]], [X[::-1] * 2, X * 0])
    assert len(hip.streams) == 1 and not hip.memory


def test_code_for_another_chip_is_refused(hip):
    with pytest.raises(treadle.Error, match="compiled for sm_90, but the GPU is a gfx1201"):
        treadle.compile(scale, target="triton:sm_90").run(hip.tensor(X), 1.0)

import json
from unittest import mock

import numpy as np
import pytest
from call_kernels import no_python, product, step

import treadle
from treadle.intent.cpu import compiler
from treadle.intent.interface import code, native, search, trials, tuning, winners
from treadle.intent.interface.stages import Stages

# As version 1 wrote it. Every later release must read this.
VERSION_1 = """{"format": "treadle.tuning", "version": 1, "winners": [
  {"kernel": "step", "constexprs": {}, "chip": "another", "sizes": {"N": 1024}, "config": {"test": 1}}]}"""


@pytest.fixture
def configs(monkeypatch, tmp_path):
    """Two candidates that compile as the default does, and a list of those that were asked for."""
    asked, load = [], code.Code.__init__

    def spy(self, kernel, variant, target, config, kind):
        asked.append(config)
        load(self, kernel, variant, target, {})

    monkeypatch.setattr(compiler, "candidates", lambda kernel: [{}, {"test": 1}])
    monkeypatch.setattr(code.Code, "__init__", spy)
    monkeypatch.setattr(search, "directory", lambda: str(tmp_path / "code"))
    return asked


@pytest.mark.parametrize("aliased", [False, True])
def test_tuning_takes_exactly_one_step(configs, aliased):
    weights = np.ones(1000, np.float32)
    treadle.compile(step, tune=True)(weights if aliased else weights.copy(), weights, 1e-6)
    assert configs == [{}, {"test": 1}]
    assert (weights == np.float32(1) + np.float32(1e-6)).all()


def test_a_candidate_that_leaves_its_output_unwritten_never_wins(configs, monkeypatch):
    launch, calls = tuning.Tuner._launch, []

    def second_is_idle(self, *arguments):
        calls.append(launch(self, *arguments))
        return calls[0] if len(calls) == 1 else lambda: None

    monkeypatch.setattr(tuning.Tuner, "_launch", second_is_idle)
    kernel, a = treadle.compile(product, tune=True), np.ones((8, 8), np.float32)
    with pytest.warns(RuntimeWarning, match="{'test': 1} is left out"):
        assert (kernel.run(a, a) == 8).all()
    assert [winner.config for winner in kernel.tuning.used] == [{}]


def test_every_real_candidate_is_right_below_the_size_of_a_tile(monkeypatch):
    for config in compiler.candidates(product.translation({}).op):

        class Forced(Stages):
            def __init__(self, *arguments, config=config):
                super().__init__(*arguments[:3], config)

        monkeypatch.setattr(native, "Stages", Forced)
        monkeypatch.setattr(code, "cached", lambda key, target, make: make())
        kernel = treadle.compile(product)
        for size in 1, 8:
            a = np.arange(2, 2 + size * size, dtype=np.float32).reshape(size, size)
            kernel(a, a, c := np.full_like(a, np.nan))
            assert np.array_equal(c, a @ a), config


def test_winners_are_kept_by_size_class(configs, tmp_path):
    def call(kernel, size):
        kernel(np.ones(size, np.float32), np.ones(size, np.float32), 1.0)

    with mock.patch.object(search, "_race", return_value=[2, 1]) as race:
        call(kernel := treadle.compile(step, tune=True), 1000)
        with no_python():
            call(kernel, 257), call(kernel, 1024)
        call(kernel, 1025)
        configs.clear()
        call(treadle.compile(step, tune=True), 300)
    assert (race.call_count, configs) == (2, [{"test": 1}])
    [path] = (tmp_path / "tuning").iterdir()
    assert [winner.sizes for winner in winners.read(path)] == [{"N": 1024}, {"N": 4096}]
    path.write_text("{")
    call(treadle.compile(step, tune=True), 300)
    assert len(winners.read(path)) == 1


def test_a_file_serves_another_machine_without_timing(configs, tmp_path):
    (path := tmp_path / "winners.json").write_text("\ufeff" + VERSION_1)
    kernel = treadle.compile(step, tuning=path)
    with mock.patch.object(search, "_race", side_effect=AssertionError):
        for size in 1000, 5, 100_000:
            kernel(np.ones(size, np.float32), np.ones(size, np.float32), 1.0)
    assert configs == [{"test": 1}, {}]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "version 2"), ({"format": "x"}, "not a file"), ({"winners": [1]}, "needs")],
)
def test_a_wrong_file(tmp_path, change, message):
    (path := tmp_path / "winners.json").write_text(json.dumps(json.loads(VERSION_1) | change))
    with pytest.raises(treadle.Error, match=f"winners.json: error: .*{message}"):
        treadle.compile(step, tuning=path)


def test_stand_ins_keep_strides_and_overlaps():
    memory = np.arange(64, dtype=np.float32).reshape(8, 8)
    views = [memory[:4, ::-1], 1.5, memory[3:5].T, memory[7]]
    first, number, second, apart = copies = trials.stand_ins(views)
    assert (first.strides, number, second.strides) == (views[0].strides, 1.5, views[2].strides)
    assert second.ctypes.data - first.ctypes.data == views[2].ctypes.data - views[0].ctypes.data
    assert np.shares_memory(first, second) and not np.shares_memory(second, apart)
    assert not any(np.may_share_memory(memory, copy) for copy in copies)


def test_size_classes():
    found = [winners.size_class(extent) for extent in (0, 1, 2, 4, 5, 16, 17)]
    assert found == [(0, 1), (0, 1), (2, 4), (2, 4), (5, 16), (5, 16), (17, 64)]

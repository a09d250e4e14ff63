import sys

import pytest
from commands import run

from treadle.checks import doctor


@pytest.fixture
def only(monkeypatch):
    def choose(*names):
        monkeypatch.setattr(doctor, "_PROBES", [x for x in doctor._PROBES if x[:2] in names])

    return choose


def test_devices_are_tried(only):
    only(("devices", "cpu"), ("devices", "reference"), ("devices", "amdgpu:emulator"))
    outcome = run("treadle doctor --json")
    assert (outcome.status, outcome.err) == (0, "")
    assert [each["works"] for each in outcome.json["findings"]] == [True] * 3


def test_a_missing_extra_gets_its_command(only, monkeypatch):
    only(("extras", "torch"))
    monkeypatch.setitem(sys.modules, "torch", None)
    outcome = run("treadle doctor")
    assert outcome.status == 0
    assert outcome.out.splitlines()[-1].startswith("  no  torch")
    assert outcome.out.endswith("pip install 'treadle[torch]'\n")


def test_a_wrong_answer_on_the_cpu_is_a_failure(only, monkeypatch):
    only(("devices", "cpu"))
    monkeypatch.setattr(doctor, "_LOOM", doctor._LOOM.replace("addf", "mulf"))
    outcome = run("treadle doctor")
    assert outcome.status == 1
    assert "wrong answer" in outcome.out


def test_a_cache_that_cannot_be_made_is_reported(only, monkeypatch, tmp_path):
    only(("system", "cache"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("TREADLE_CACHE_DIR", str(tmp_path / "file"))
    assert "set TREADLE_CACHE_DIR" in run("treadle doctor").out

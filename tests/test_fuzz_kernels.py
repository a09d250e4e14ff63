"""A short seeded run of the differential fuzzer, and proof that it notices a fault."""

import numpy as np
import op_cases
import pytest
from gpu_evaluator import Machine
from table_kernels import ROUND, TableGenerator
from witnesses import share

from tools.fuzz_kernels import fuzz, options_of


def faults(command):
    return fuzz(options_of(command.split()))


def test_a_round_of_seeds_draws_every_row():
    text = "\n".join(TableGenerator(seed).source for seed in range(ROUND))
    assert not op_cases.runnable_rows() - op_cases.rows_in(text)


@pytest.mark.parametrize(
    "command",
    [
        "loom --first=4 --count=2 --target=cpu",
        "loom --first=13 --count=1 --target=gfx1100",
        "python --first=5 --count=2 --target=cpu --target=program",
    ],
)
def test_no_target_differs(command):
    assert faults(command) == 0


@pytest.mark.conformance
@pytest.mark.parametrize("language", ["loom", "python"])
@pytest.mark.parametrize("first", share(range(20, 100, 4), 20))
def test_a_longer_run(language, first):
    assert faults(f"{language} --first={first} --count=4") == 0


def test_a_lost_sign_of_zero_is_shrunk_to_a_reproducer(monkeypatch, capsys):
    def unsigned(self, op, *xs, lanewise=Machine.lanewise):
        found = lanewise(self, op, *xs)
        return np.where(found == 0, np.zeros_like(found), found)

    monkeypatch.setattr(Machine, "lanewise", unsigned)
    assert faults("python --first=381 --count=1 --target=program") == 1
    printed = capsys.readouterr().out
    assert "FAULT python --first=381 --count=1 --target=program: a wrong result" in printed
    assert "reference has -0.0" in printed
    assert "def kernel(" in printed

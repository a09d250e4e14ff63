"""The published cases that have expectations, on tests/cuda_threads.py."""

from math import prod

import pytest
from cuda_threads import running_card
from published import cases, expects, library_on, share

from treadle.checks.runner import Runner
from treadle.cuda.driver import Function

pytestmark = pytest.mark.conformance

MOST_THREADS = 100_000


@pytest.fixture(autouse=True)
def small_launches_only(monkeypatch):
    launch = Function.launch

    def limited(function, grid, block, *rest):
        if prod(grid) * prod(block) > MOST_THREADS:
            pytest.skip("too many threads to run one by one")
        launch(function, grid, block, *rest)

    monkeypatch.setattr(Function, "launch", limited)


@pytest.mark.parametrize("number", share(64, every=16))
def test_every_sample_passes(number, tmp_path):
    module, case = [pair for pair in cases() if expects(pair[1])][number]
    with running_card():
        library = library_on.__wrapped__(module, "cuda")
        runner = Runner(library, "cuda", str(tmp_path), str(tmp_path), lambda *_: "")
        reports = [runner.run(case, ordinal) for ordinal in range(case.size)]
    if "subgroups of 64" in str(reports[0].get("issues")):
        pytest.skip("it needs subgroups of 64")
    assert all(report["passed"] for report in reports), reports

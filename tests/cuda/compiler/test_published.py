"""The published cases that have expectations, on tests/cuda_threads.py."""

import pytest
from cuda_threads import running_card
from published import cases, expects, library_on, share

from treadle.checks.runner import Runner

pytestmark = pytest.mark.conformance


@pytest.mark.parametrize("number", share(64, every=16))
def test_every_sample_passes_or_needs_subgroups_of_64(number, tmp_path):
    module, case = [pair for pair in cases() if expects(pair[1])][number]
    with running_card():
        library = library_on.__wrapped__(module, "cuda")
        runner = Runner(library, "cuda", str(tmp_path), str(tmp_path), lambda *_: "")
        reports = [runner.run(case, ordinal) for ordinal in range(case.size)]
    for report in reports:
        assert report["passed"] or "subgroups of 64" in report["issues"][0]["message"], report

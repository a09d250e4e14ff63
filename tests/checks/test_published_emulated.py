"""The published cases that have expectations, on the emulator. `--whole-library` runs them all."""

import pytest
from published import cases, expects, library_on, share

from treadle.checks.runner import Runner

pytestmark = pytest.mark.conformance

CASES = 64
DEVICE = "amdgpu:emulator"


def checked_cases():
    return [(module, case) for module, case in cases() if expects(case)]


def test_every_case_is_counted():
    assert (len(cases()), len(checked_cases())) == (135, CASES)


@pytest.mark.parametrize("number", share(CASES, every=8))
def test_every_sample_passes(number, tmp_path):
    module, case = checked_cases()[number]
    library = library_on(module, DEVICE, "amdgpu:gfx1100")
    runner = Runner(library, DEVICE, str(tmp_path), str(tmp_path), lambda *_: "")
    for ordinal in range(case.size):
        report = runner.run(case, ordinal)
        assert report["passed"], report
        assert report["expectations"]["passed_count"]

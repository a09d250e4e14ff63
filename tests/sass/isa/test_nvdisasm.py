"""The tables against nvdisasm, on real code and on random words."""

from collections import Counter

import pytest
from sass_witnesses import bitsandbytes, tool

from tools.sass_isa.compare_roles import EXPLAINED, differences
from tools.sass_isa.corpus import sample
from tools.sass_isa.measure import fuzzed, verdicts
from tools.sass_isa.oracle import widest
from treadle.sass.containers import open_code
from treadle.sass.isa import CHIPS

pytestmark = pytest.mark.conformance


@pytest.fixture(scope="module")
def library():
    tool("nvdisasm")
    return sample([open_code(bitsandbytes())], CHIPS)


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_every_kind_of_word_in_a_library_is_exact(library, chip):
    assert [found for found in verdicts(chip, list(library[chip])) if found[1] != "exact"] == []


@pytest.mark.parametrize("chip", ["sm_80", "sm_120"])
def test_roles_agree_with_the_life_ranges(library, chip):
    total, differing, examples = differences(chip, library[chip])
    assert total > 100_000
    assert all(kind.startswith(EXPLAINED) for kind in differing), examples


@pytest.mark.parametrize("chip", CHIPS)
def test_no_random_word_of_any_form_is_wrong(chip):
    tool("nvdisasm")
    found = list(verdicts(widest(chip), list(fuzzed(chip, 1, seed=7))))
    assert Counter(verdict for _, verdict, _ in found).total() > 500
    assert [own for own in found if own[1] not in ("exact", "residue")] == []

import pytest
from pitfalls import PITFALLS, try_pitfall


@pytest.mark.parametrize("target", ["cpu", "reference"])
@pytest.mark.parametrize("name", PITFALLS)
def test_pitfall(name, target):
    try_pitfall(name, target)

import random
from math import gcd

import pytest

from treadle.loom import integers
from treadle.loom.integers import Facts, evaluate, transfer
from treadle.loom.types import I1, I8, I16, I32, INDEX, OFFSET


@pytest.mark.parametrize(
    ("function", "operands", "expected"),
    [
        ("divsi", (-7, 2), -3),
        ("remsi", (-7, 2), -1),
        ("floordivsi", (-7, 2), -4),
        ("ceildivsi", (7, 2), 4),
        ("divsi", (-128, -1), -128),
        ("divui", (-1, 2), 127),
        ("divsi", (1, 0), None),
        ("shli", (1, 9), 2),
        ("rotli", (-127, 1), 3),
        ("cttzi", (0,), 8),
        ("addi", (127, 1), -128),
    ],
)
def test_known_values(function, operands, expected):
    assert evaluate(function, operands, I8, I8, {}) == expected


def test_casts_extend_by_their_result():
    assert evaluate("index_cast", [-1], I32, INDEX, {}) == -1
    assert evaluate("index_cast", [-1], I32, OFFSET, {}) == 2**32 - 1
    assert evaluate("extsi", [1], I1, I32, {}) == -1


def sample(rng):
    step = rng.choice([1, 1, 2, 3, 4, 8])
    low, high = rng.choice([(-128, 127), (0, 127), (0, 7), (-4, 4), (1, 20)])
    values = [rng.randint(-(-low // step), high // step + (low > 0)) * step for _ in range(3)]
    values = values[: rng.randint(1, 3)]
    return values, Facts(min(values), max(values), gcd(*values))


@pytest.mark.parametrize("function", [*integers._SIGNED, *integers._UNSIGNED, "cmpi"])
def test_facts_hold_of_every_result(function):
    rng = random.Random(function)
    rule = integers._SIGNED.get(function) or integers._UNSIGNED.get(function)
    count = rule.__code__.co_argcount - 1 if rule else 2
    result = {"cmpi": I1, "extsi": I16, "extui": I16, "trunci": I1}.get(function, I8)
    for _ in range(1500):
        attrs = {"predicate": rng.choice(["eq", "ne", "slt", "sge", "ult", "ule", "ugt"])}
        values, known = zip(*(sample(rng) for _ in range(count)), strict=True)
        facts = transfer(function, known, I8, result, attrs)
        value = evaluate(function, [rng.choice(v) for v in values], I8, result, attrs)
        if value is not None:
            assert facts.low <= value <= facts.high, (known, facts)
            assert value % facts.multiple == 0 if facts.multiple else value == 0, (known, facts)

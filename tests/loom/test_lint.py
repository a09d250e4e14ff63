import pytest

from treadle.loom.lint import lint
from treadle.support.source import Source


def found(text, path="a.loom"):
    return [(finding.rule, str(finding.span)) for finding in lint(Source(path, text))]


@pytest.mark.parametrize(
    "name",
    [
        "zero",
        "sixteen",
        "neg_one",
        "two_f32",
        "zeros",
        "sixes",
        "twenties",
        "i32_one_bytes",
        "c_four",
        "Twenty_Four",
        "one_hundred_and_one",
        "eighteen",
        "all_ones",
        "zero_f32x4",
    ],
)
def test_a_constant_named_by_its_number(name):
    text = f"\n  %{name} = scalar.constant 1 : i32"
    assert found(text) == [("constant-name", "a.loom:2:3")]


@pytest.mark.parametrize(
    "name", ["c16", "zero_point", "and_zero", "tension", "neg", "f32", "one_row_tile", "_"]
)
def test_a_constant_named_by_its_role(name):
    assert found(f"%{name} = index.constant 1 : index") == []


def test_only_constants_and_only_code():
    text = '%zero = index.sub %a, %a : index // %one = index.constant $\nx "%a$1 \\" $"'
    assert found(text) == []


def test_generated_names():
    text = "kernel.decl @k$1(%n$14: index)\n%one$2 = index.constant 1 : index"
    places = ["a.loom:1:13", "a.loom:1:18", "a.loom:2:1"]
    assert found(text) == [("generated-name", place) for place in places]


def test_the_expected_output_of_a_golden_test_is_not_the_authors():
    text = "%a$1\n// ----\n%b$2\n// ==== next\n%c$3\n"
    places = ["a.loom-test:1:1", "a.loom-test:5:1"]
    assert [place for _, place in found(text, "a.loom-test")] == places
    assert len(found(text)) == 3

import math

import numpy as np
import pytest

from treadle import Error
from treadle.loom.config import convert, parse_config
from treadle.loom.types import F32, I1, I8, INDEX, OFFSET


def test_assignments_override_files_and_later_ones_win(tmp_path):
    path = tmp_path / "c.json"
    path.write_text('{"a": 1, "b": {"c": 2, "d": {"e": true}}, "@f": 0.5}')
    config = parse_config(["@a=7", " b.c = 3 ", "a=8"], [str(path)])
    assert config == {"a": "8", "b.c": "3", "b.d.e": True, "f": 0.5}


def test_jsonc_as_an_editor_saves_it(tmp_path):
    path = tmp_path / "c.jsonc"
    text = (
        '\ufeff// top\r\n{ /* a "note"\r\n */ "a//b": 1, // end\r\n "s": "/*,}", // last\r\n}\r\n'
    )
    path.write_bytes(text.encode())
    assert parse_config([], [str(path)]) == {"a//b": 1, "s": "/*,}"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('/* a\nb */ {\n  "a": nope}', r"c.json:3:8: error: this is not JSON"),
        ("[1]", "one JSON object"),
        ("[" * 100_000, "too deep"),
    ],
    ids=["syntax", "array", "deep"],
)
def test_wrong_files(tmp_path, text, message):
    (tmp_path / "c.json").write_text(text)
    with pytest.raises(Error, match=message):
        parse_config([], [str(tmp_path / "c.json")])


@pytest.mark.parametrize("assignment", ["a", "=1", "a="])
def test_wrong_assignments(assignment):
    with pytest.raises(Error, match="takes key=value"):
        parse_config([assignment], [])


@pytest.mark.parametrize(
    ("given", "type", "value"),
    [
        ("-0x10", INDEX, -16),
        ("010", INDEX, 10),
        (np.int32(5), OFFSET, 5),
        ("true", I1, True),
        (0, I1, False),
        ("3", F32, 3.0),
        ("0x1.8p1", F32, 3.0),
        ("-inf", F32, -math.inf),
    ],
)
def test_conversion(given, type, value):
    assert repr(convert(given, type)) == repr(value)


@pytest.mark.parametrize(
    ("given", "type"),
    [("1.5", INDEX), (True, INDEX), (128, I8), (-1, OFFSET), (2, I1), ("x", F32), ([1], I1)],
)
def test_values_that_do_not_fit(given, type):
    with pytest.raises(ValueError, match=r"integer|number|true or false"):
        convert(given, type)

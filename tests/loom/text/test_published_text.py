"""The files that upstream publishes."""

import re

import pytest
from witnesses import published_library

from treadle.loom.text import parse_text, read, to_text

pytestmark = pytest.mark.conformance


def essence(text):
    """The comments of a text, and the names in its code."""
    comments = [comment.strip() for comment in re.findall("//(.*)", text)]
    code = re.sub("//.*", "", text)
    return comments, re.findall(r"[%@][\w.$-]+", code)


def test_all_verify_and_format_to_a_fixed_point_that_loses_nothing():
    paths = sorted(published_library().rglob("*.loom"))
    assert len(paths) == 56
    for path in paths:
        text = to_text(read(path))
        assert to_text(parse_text(text)) == text, path
        assert essence(text) == essence(path.read_text()), path

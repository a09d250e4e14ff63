"""The metadata block, as compilers write it and as people paste it."""

import re

import pytest
from amd_texts import AXPY, EXAMPLES, built, edited

from treadle.amdgpu.disassembly import disassemble
from treadle.support.errors import Error

UNKNOWN = edited("    .kernarg_segment_size", "    .revision: B0\n    .kernarg_segment_size")
NAME_LAST = edited(
    "- .name: !str n\n        .type_name: uint",
    "- .type_name: uint",
    edited("        .size: 4\n    .kernarg", "        .size: 4\n        .name: n\n    .kernarg"),
)
TEXTS = {
    "by hand": AXPY,
    "unknown key": UNKNOWN,
    "name last": NAME_LAST,
    "flow style": (EXAMPLES / "row_sums.s").read_text(),
    "sorted": disassemble(built(UNKNOWN)),
}
DAMAGES = {
    "flat": lambda text: re.sub(r"(?m)^[ \t]+", "", text),
    "collapsed": lambda text: re.sub(r"[ \t]+", " ", text),
    "shifted": lambda text: re.sub(r"(?m)^", "\t", text),
    "tabs": lambda text: text.replace("    ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "double spaced": lambda text: text.replace("\n", " \n\n"),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("name", TEXTS)
def test_pasting_changes_nothing(name, damage):
    assert built(DAMAGES[damage](TEXTS[name])).data == built(TEXTS[name]).data


def test_unknown_keys_are_kept_with_their_types():
    extra = "mine:\n  b: [0x10, -2, 1.5, yes, '7', !str n, \"a;b\\n\"]\n  a: {}\n  c: x://y\namdhsa.kernels:"
    code = built(edited("amdhsa.kernels:", extra, UNKNOWN))
    assert code.metadata["mine"] == {
        "a": {},
        "b": [16, -2, 1.5, True, "7", "n", "a;b\n"],
        "c": "x://y",
    }
    assert code.kernels["axpy"].metadata[".revision"] == "B0"
    assert built(disassemble(code)).data == code.data


def test_a_name_is_text_whatever_it_looks_like():
    assert [slot.name for slot in built(NAME_LAST).kernels["axpy"].arguments] == [*"axyn"]


@pytest.mark.parametrize("extent", [-3, 0])
def test_a_required_workgroup_has_items_along_each_axis(extent):
    with pytest.raises(Error, match="at least 1 along each axis"):
        built(edited("      - 256\n", f"      - {extent}\n"))

import numpy as np
import pytest

from treadle.loom.shapes import rearrangement
from treadle.loom.text import parse_text
from treadle.loom.types import Shaped

A, B = "vector<2x3x4xi32>", "vector<2x1x4xi32>"


def parse(parameters, line):
    module = parse_text(f"func.def @f({parameters}) {{\n{line}\nfunc.return\n}}", "f.loom")
    return module.ops[0].regions[0].entry


def replaced(whole, where, part):
    whole = whole.copy()
    whole[where] = part
    return whole


@pytest.mark.parametrize(
    ("line", "wanted"),
    [
        ("%r = vector.empty : vector<0xi32>", lambda **_: []),
        (f"%r = vector.splat %s : {A}", lambda s, **_: np.full(24, s)),
        ("%r = vector.from_elements %t, %s : vector<2xi32>", lambda s, t, **_: [t, s]),
        (f"%r = vector.broadcast %b : {B} -> {A}", lambda b, **_: np.broadcast_to(b, (2, 3, 4))),
        (f"%r = vector.broadcast %v : vector<4xi32> -> {A}", lambda v, **_: np.tile(v, 6)),
        (f"%r = vector.extract %a[1, 2, 3] : {A} -> i32", lambda a, **_: a[1, 2, 3]),
        (f"%r = vector.extract %a[1] : {A} -> vector<3x4xi32>", lambda a, **_: a[1]),
        (
            f"%r = vector.insert %v into %a[1, 1] : vector<4xi32>, {A}",
            lambda a, v, **_: replaced(a, (1, 1), v),
        ),
        (f"%r = vector.slice %a[0, 1, 2] : {A} -> vector<2x2x2xi32>", lambda a, **_: a[:, 1:, 2:]),
        (
            f"%r = vector.concat<1> %b, %a : {B}, {A} -> vector<2x4x4xi32>",
            lambda a, b, **_: np.concatenate([b, a], 1),
        ),
        (
            f"%r = vector.transpose<[2, 0, 1]> %a : {A} -> vector<4x2x3xi32>",
            lambda a, **_: a.transpose(2, 0, 1),
        ),
        ("%r = vector.shuffle<[3, 0, 0, 1]> %v : vector<4xi32>", lambda v, **_: v[[3, 0, 0, 1]]),
        (
            f"%r = vector.interleave<1> %a, %c : {A}, {A} -> vector<2x6x4xi32>",
            lambda a, c, **_: np.stack([a, c], 2),
        ),
        (
            f"%r, %q = vector.deinterleave<2> %a : {A} -> vector<2x3x2xi32>, vector<2x3x2xi32>",
            lambda a, **_: [a[..., ::2], a[..., 1::2]],
        ),
        (
            f"%r, %q = vector.deinterleave<0> %a : {A} -> vector<1x3x4xi32>, vector<1x3x4xi32>",
            lambda a, **_: a,
        ),
    ],
)
def test_positions_agree_with_numpy(line, wanted):
    block = parse(f"%a: {A}, %b: {B}, %c: {A}, %v: vector<4xi32>, %s: i32, %t: i32", line)
    random = np.random.default_rng(0)
    arrays = {
        arg.name: random.integers(
            2**31, size=arg.type.shape if isinstance(arg.type, Shaped) else ()
        )
        for arg in block.args
    }
    inputs, results = rearrangement(block.ops[0])
    elements = [element for value in inputs for element in arrays[value.name].flat]
    assert [elements[at] for positions in results for at in positions] == list(
        np.ravel(wanted(**arrays))
    )


def test_an_index_must_be_known_and_in_range():
    line = "%r = vector.extract %v[%i] : vector<4xi32> -> i32"
    block = parse("%v: vector<4xi32>, %i: index", line)
    assert rearrangement(block.ops[0], lambda _: 2) == ([block.args[0]], [(2,)])
    assert rearrangement(block.ops[0]) is None
    assert rearrangement(block.ops[0], lambda _: 4) is None
    assert rearrangement(block.ops[1]) is None

"""KIR's text and its verifier."""

import pytest

import treadle.language as I
from treadle.intent.frontend import Definition, translate
from treadle.intent.kir.text import kir_text
from treadle.intent.kir.verifier import verify
from treadle.loom.types import F64
from treadle.support.errors import SourceError


@Definition
def sums(x: I.In[I.u32, ("R", 4), I.constraints(strides=(None, 1))], y: I.Out[I.u32, ("R",)]):
    for r in I.parallel(I.domain(0, len(x))):
        row = x[r]
        y[r] = I.reduce.sum(row * row, axis=0)


def test_the_text_is_always_the_same():
    assert kir_text(translate(sums)) == TEXT


TEXT = """\
kir.kernel {dimensions = ["R"], parameters = [x: u32[R, 4] in strides [_, 1], \
y: u32[R] out], symbol = "sums"} (%R: index, %x: view<[%R]x4xi32>, \
%y: view<[%R]xi32>) {
  %0 = index.constant 0 : index
  %1 = index.constant 1 : index
  %2 = scalar.constant 0 : i32
  kir.parallel %R (%r: index) {
    %row = kir.load %x {terms = [%r, %0 + %1 * #0]} : tensor<4xi32>
    %3 = kir.map %row : tensor<4xi32> (%4: i32) {
      %5 = scalar.muli %4, %4 : i32
      scf.yield %5 : i32
    }
    %6 = kir.reduce %3 {axes = [0], identities = [%2]} : i32 (%7: i32, %8: i32) {
      %9 = scalar.addi %7, %8 : i32
      scf.yield %9 : i32
    }
    kir.store %6, %y {terms = [%r]}
  }
}
"""


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("kir.parallel", lambda op: op.regions[0].entry.ops.pop(0), "defined before"),
        ("kir.parallel", lambda op: op.regions[0].entry.ops.pop(), "one scf.yield"),
        ("kir.load", lambda op: op.attrs.update(terms=op["terms"][:1]), "a term for each axis"),
        ("kir.load", lambda op: op.attrs.update(valid=op["terms"][0]), "'valid' to be i1"),
        ("kir.reduce", lambda op: op.attrs.update(axes=(1,)), "distinct axes"),
        ("kir.reduce", lambda op: op.attrs.update(identities=()), "an identity for each"),
        ("scalar.muli", lambda op: setattr(op.result, "type", F64), "results of"),
        (
            "kir.kernel",
            lambda op: op.attrs.update(
                parameters=[p._replace(access="in") for p in op["parameters"]]
            ),
            "a writable target",
        ),
    ],
)
def test_damage_is_found(name, damage, message):
    kernel = translate(sums)
    damage(next(op for op in kernel.walk() if op.name == name))
    with pytest.raises(SourceError, match=message):
        verify(kernel)

"""Affine forms, effects and reuse."""

from python_sources import kernel_of

import treadle
from treadle.intent.analysis.affine import Affine, affine, index_form
from treadle.intent.analysis.effects import effects
from treadle.intent.analysis.reuse import Reuse

PARAMETERS = 'x: I.In[I.f32, ("N",)], y: I.InOut[I.f32, ("N",)], z: I.InOut[I.f32, ("N", "N")]'


def translated(body):
    """The kernel, its arguments, and its ops of a name."""
    kernel = kernel_of(PARAMETERS + ", a: I.i64, c: I.i32", f"n = x.shape[0]\n{body}")
    op = treadle.compile(kernel, target="reference").kernel.op
    return op, op.regions[0].entry.args, lambda name: [x for x in op.walk() if x.name == name]


def test_affine_sees_through_wide_arithmetic_only():
    _, (n, *_, a, c), ops = translated("y[I.cast(3 * a - 1, I.index) - n] = x[c + 1] + x[n * n]")
    form = affine(ops("kir.store")[0]["terms"][0])
    assert form == Affine(-1, {a: 3, n: -1})
    assert {form + affine(n) + 1: "found"}[affine(a) * 3] == "found"
    assert (form - form).number == 0
    for load in ops("kir.load"):
        [term] = load["terms"]
        assert affine(term) == Affine(0, {term: 1})
    assert (affine(c) * 2**63 * 2).number == 0


def test_the_form_of_an_index_tensor():
    body = (
        "i = I.indices(I.domain(1, n + 1))\nz[:, :] = x[i[:, None] * n - 2 * i[None, :]] + x[i * i]"
    )
    _, (n, *_), ops = translated(body)
    linear, square = (index_form(load["terms"][0]) for load in ops("kir.load"))
    assert linear == (affine(n) - 2, (affine(n), Affine(-2)))
    assert square is None


def test_effects_reach_into_regions():
    body = "for i in range(n):\n    y[i] = x[i]\nI.atomic.add(z, (0, 0), 1.0)"
    op, (_, x, y, z, *_), ops = translated(body)
    assert effects(ops("scf.for")[0]) == ({x}, {y})
    assert effects(op) == ({x, z}, {y, z})


def test_reuse():
    body = """
spread, again, moving, single = I.exp(x[:]), I.sin(x[:]), I.cos(x[:]), -x[:]
z[:, :] = spread[None, :]
y[:] = single
for i in range(n):
    z[i, :] = again
    y[i] = moving[i]"""
    op, _, ops = translated(body)
    reuse, tensors = Reuse(op), [each.result for each in ops("kir.map")]
    assert [reuse.once(tensor) for tensor in tensors] == [False, False, True, True]
    assert [use.op.name for use in reuse.uses(tensors[0])] == ["kir.broadcast"]
    assert reuse.cost(tensors[0]) > 4 * reuse.cost(tensors[3])

"""Control flow, calls, failures and scratch."""

import numpy as np
import pytest
from waveform import Body, Compiled

from treadle.loom.types import BUFFER, I1, I64, vector
from treadle.support.errors import Unsupported

MAX = 2**63 - 1


def add(body, a, b):
    return body.apply("scalar.addi", [I64], a, b)


def less(body, a, b):
    return body.apply("scalar.cmpi", [I1], a, b, predicate="slt")


@pytest.mark.parametrize("unroll", [None, 0, 4, "full"])
def test_loops_end_even_where_the_counter_would_overflow(unroll):
    body, trip = Body(BUFFER, I64, I64, I64), Body(I64, I64, I64)
    output, lower, upper, step = body.args
    trip.yields(add(trip, trip.args[1], trip.number(1)), trip.args[0])
    fields = {"lower_bound": lower, "upper_bound": upper, "step": step, "unroll": unroll}
    count, last = body.op("scf.for", [I64] * 2, [trip], inits=[body.number(0)] * 2, **fields)
    body.store(count, output)
    body.store(last, output, 8)
    program, actual = Compiled(body.function()), np.zeros(2, np.int64)
    for bounds in (0, 10, 3), (5, 5, 1), (3, -3, 1), (MAX - 5, MAX, 4), (-MAX - 1, -MAX, MAX):
        program(actual, *bounds)
        assert actual.tolist() == [len(range(*bounds)), [0, *range(*bounds)][-1]]


def test_while_updates_its_values_together():
    body, before, after = Body(BUFFER, I64), Body(I64, I64), Body(I64, I64)
    before.apply("scf.condition", [], less(before, before.args[0], body.args[1]), *before.args)
    after.yields(after.args[1], add(after, *after.args))
    inits = [body.number(0), body.number(1)]
    body.store(body.op("scf.while", [I64] * 2, [before, after], inits=inits)[0], body.args[0])
    actual = np.zeros(1, np.int64)
    Compiled(body.function())(actual, 100)
    assert actual == [144]


def test_a_failure_stops_every_caller():
    leaf, failure = Body(I64), Body()
    failure.op("wave.fail", details=[leaf.args[0], failure.number(9)], site=4)
    leaf.op("scf.if", [], [failure.yields()], condition=less(leaf, leaf.args[0], leaf.number(0)))
    results = leaf.args[0], leaf.apply("vector.splat", [vector(3, I64)], leaf.args[0])
    middle, main = Body(I64), Body(BUFFER, I64)
    _, three = middle.apply("func.call", [x.type for x in results], *middle.args, callee="free")
    main.store(main.apply("func.call", [three.type], main.args[1], callee="a b"), main.args[0])
    program = Compiled(
        main.function(),
        middle.function(three, symbol="a b", visibility=None, inline_policy="inline"),
        leaf.function(*results, symbol="free", visibility=None, inline_policy="noinline"),
    )
    actual = np.zeros(3, np.int64)
    assert program(actual, 7) == [0] * 8
    assert program(actual, -2) == [5, -2, 9, 0, 0, 0, 0, 0]
    assert actual.tolist() == [7, 7, 7]


@pytest.mark.parametrize("size", [64, 1 << 24, 1 << 62])
def test_scratch_is_made_and_cleared_once_for_each_call(size):
    body, trip = Body(BUFFER, I64), Body(I64)
    output, offset = body.args
    fields = {"byte_length": trip.number(size), "base_alignment": 4096, "zeroed": True}
    scratch = trip.op("buffer.alloca", [BUFFER], **fields)
    total = add(trip, trip.load(I64, scratch, offset), trip.args[0])
    trip.store(total, scratch, offset)
    trip.store(total, output)
    trip.store(trip.apply("wave.address", [I64], scratch), output, 8)
    lower, upper, step = (body.number(n) for n in (0, 5, 1))
    body.op("scf.for", [], [trip.yields()], lower_bound=lower, upper_bound=upper, step=step)
    program, actual = Compiled(body.function(noalias=(0,))), np.zeros(2, np.int64)
    fits = size < 1 << 62
    for _ in range(2):
        assert program(actual, size - 8)[0] == (0 if fits else -1)
        assert (actual[0], actual[1] % 4096) == (10 * fits, 0)


def test_branches_give_values_and_buffers():
    body, then, otherwise = Body(BUFFER, BUFFER, I64), Body(), Body()
    negative = less(body, body.args[2], body.number(0))
    arms = [then.yields(then.number(-1)), otherwise.yields(body.args[2])]
    value = body.op("scf.if", [I64], arms, condition=negative, likely=False)
    body.store(value, body.apply("scf.select", [BUFFER], negative, *body.args[:2]))
    program, actual = Compiled(body.function()), np.zeros(2, np.int64)
    program(actual, actual[1:], -5)
    program(actual, actual[1:], 5)
    assert actual.tolist() == [-1, 5]


def test_an_op_outside_wave_form_is_refused_by_name():
    body = Body()
    body.apply("vector.empty", [vector(1, I64)])
    with pytest.raises(Unsupported, match=r"vector\.empty"):
        Compiled(body.function())

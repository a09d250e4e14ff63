import random

import numpy as np
import pytest
from python_sources import kernel_of, line_of

import treadle
from treadle.intent.analysis import check
from treadle.intent.kir.ops import KERNEL
from treadle.intent.reference import run
from treadle.ir.core import Block, Region
from treadle.support.errors import KernelError

PARAMETERS = (
    'x: I.In[I.i32, ("N",)], w: I.In[I.i32, ("M",)], table: I.In[I.i32, (256,)], '
    'grid: I.In[I.i32, ("N", "M")], y: I.InOut[I.i32, (1,)], a: I.index, b: I.index, c: I.i32'
)
HELPERS = """
@treadle.fn
def total(part, at, whole):
    return I.reduce.sum(part + whole[at], axis=0)

@treadle.fn
def add(a, b):
    return a + b
"""


def analysed(*lines):
    """Nests the lines. The last is a value, which is added up so that it is needed."""
    *heads, value = lines
    body, depth = ["n, m = grid.shape"], 0
    for line in [*heads, f"I.atomic.add(y, 0, I.reduce.sum(I.reshape({value}, (-1,)), axis=0))"]:
        body.append("\n".join("    " * depth + each for each in line.split("\n")))
        depth += line.endswith(":")
    kernel = kernel_of(PARAMETERS, "\n".join(body), HELPERS)
    op = treadle.compile(kernel, target="reference").kernel.op
    return op, check(op)


def verdict(op, bounds):
    loads = [each for each in op.walk() if each.name == "kir.load"]
    if any(any(bounds.checked(load)) for load in loads):
        return "in place"
    spans = {load.span for load in loads}
    early = any(each.name == "kir.check" and each.span in spans for each in bounds.launch)
    return "at launch" if early else "proved"


def fault(op, n, m, a=0, b=0, c=0, ops=None):
    """The error of a run of the kernel, or of other ops in place of its own."""
    if ops is not None:
        body = op.regions[0].entry
        op = KERNEL.create(
            (), [Region(Block(body.args, [*ops, body.ops[-1]]))], op.span, **op.attrs
        )
    shapes = [(n,), (m,), (256,), (n, m), (1,)]
    arrays = [(np.arange(np.prod(s), dtype=np.int32) * 5 % 9 - 2).reshape(s) for s in shapes]
    try:
        run(op, [n, m], [*arrays, a, b, c])
    except KernelError as error:
        return error
    return None


EACH = "for i in I.parallel(I.domain(0, n)):"
ALL = "i = I.indices(I.domain(0, n))"


@pytest.mark.parametrize(
    "lines",
    [
        [EACH, "x[i] + x[n - 1 - i] + x[0]"],
        ["for i in range(1, n - 1):", "x[i - 1] + x[i + 1]"],
        ["for i in I.parallel(I.domain(1, n - 1)):", "x[i - 1] + x[i + 1] + x[2]"],
        ["x[1:] - x[: n - 1]"],
        ["x[0 : n // 2] + x[n // 2 : n // 2 * 2]"],
        ["i = I.indices(I.domain(0, n // 2))", "x[2 * i] + x[2 * i + 1]"],
        ["x[1:n:3]"],
        ["for i in range(0, n, 4):", "x[i : min(i + 4, n)]"],
        ["for i in range(0, n // 4 * 4, 4):", "x[i + 3]"],
        ["for i in I.parallel(I.domain(0, (n + 7) // 8)):", "x[i * 8 : min(i * 8 + 8, n)]"],
        [EACH, "for j in range(i + 1):", "x[j] + x[i - j]"],
        [EACH, "if i + 1 < n:", "x[i + 1]"],
        [EACH, "if i != 0:", "x[i - 1]"],
        [EACH, "if i == 0 or i == n - 1:\n    continue", "x[i - 1] + x[i + 1]"],
        [ALL, "I.gather(x, i + a, (i + a >= 0) & (i + a < n))"],
        [ALL, "j = i * a - b", "I.gather(grid, (i, j), (0 <= j) & (j < m))"],
        [EACH, "j = w[:]", "I.gather(x, j, (j >= 0) & (j < I.cast(n, I.i32)) & (n < 1000))"],
        [EACH, "x[max(i - 1, 0)] + x[min(i + 1, n - 1)]"],
        [EACH, "x[min(max(I.cast(x[i], I.index), 0), n - 1)]"],
        [EACH, "x[(i + 1) % n] + x[(i - a) % n]"],
        [EACH, "x[I.select(i > 0, i - 1, n - 1)]"],
        [EACH, "x[i // 3] + x[i >> 1] + x[i & 6]"],
        ["table[I.cast(x[:], I.u8)] + table[x[:] & 255] + table[x[:] % 200]"],
        ["for t in I.parallel(I.domain(0, n * m)):", "if m > 0:", "grid[t // m, t % m]"],
        [EACH, "if n < 16 and m < 16:", "for j in range(m):", "table[i * m + j]"],
        ["x[I.domain(0, n)[a:b]]"],
        ["for i in range(n):", "if x[i] > 3:\n    break", "x[i]"],
        ["i = n - 1", "while i >= 0:", "v = x[i]\ni -= 1", "v"],
        [ALL, "I.region_fold((x[:], i), 0, total, add, 0, operands=(x[:],))"],
    ],
    ids=lambda lines: " ".join(lines),
)
def test_proved(lines):
    assert verdict(*analysed(*lines)) == "proved"


@pytest.mark.parametrize(
    "lines",
    [
        [EACH, "x[i + 1]"],
        [EACH, "w[i]"],
        [EACH, "x[i * a + b]"],
        [EACH, "for j in range(m):", "table[i * m + j]"],
        ["x[a:b]"],
        ["if a > 0:", "x[a]"],
        ["for i in range(2, m, 3):", "x[n - i]"],
        ["x[I.indices(I.domain(0, m))[:, None] + I.indices(I.domain(0, 3))[None, :]]"],
        [ALL, "I.region_fold((x[:], i), 0, total, add, 0, operands=(w[:],))"],
    ],
    ids=lambda lines: " ".join(lines),
)
def test_checked_at_launch(lines):
    assert verdict(*analysed(*lines)) == "at launch"


@pytest.mark.parametrize(
    "lines",
    [
        ["x[w[:]]"],
        ["table[I.cast(x[:], I.i8)]"],
        [EACH, "if x[i] > 0:", "x[i + 1]"],
        [EACH, "if i + a < n and a >= 0:", "x[i + a]"],  # The sum can wrap.
        [EACH, "I.assume_in_bounds(x[i], w, 0)", "w[x[i]]"],
    ],
    ids=lambda lines: " ".join(lines),
)
def test_checked_in_place(lines):
    assert verdict(*analysed(*lines)) == "in place"


def test_a_launch_check_names_the_line_and_the_index():
    op, bounds = analysed(EACH, "v = x[i * a + b]", "v")
    error = fault(op, 5, 1, a=2, ops=bounds.launch)
    assert error.message == "index 8 is out of bounds for axis 0 of `x`, whose size is 5"
    assert line_of(error) == "v = x[i * a + b]"
    assert fault(op, 5, 1, a=-1, b=4, ops=bounds.launch) is None
    assert fault(op, 0, 1, b=99, ops=bounds.launch) is None
    assert fault(op, 1, 1, a=2**63 - 1, ops=bounds.launch) is None
    assert fault(op, 5, 1, a=2**62, ops=bounds.launch)  # The last index wraps to 0.


def test_a_check_of_scalars_moves_to_the_launch():
    op, bounds = analysed(EACH, "x[I.domain(0, n)[a:b]]")
    [subregion] = [each for each in op.walk() if each.name == "kir.check"]
    assert bounds.checked(subregion) == (False,)
    assert "subregion 3:2" in fault(op, 5, 1, a=3, b=2, ops=bounds.launch).message
    assert fault(op, 0, 1, a=3, b=2, ops=bounds.launch) is None


class Indexing:
    """Random loops, conditions and masks around one access, which is often just out of bounds."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.names, self.lines = ["n", "m", "n", "a"], []
        for name in "ijk"[: rng.randint(1, 3)]:
            self.lines += self.scope(name)
            self.names += [name] * 4
        if rng.random() < 0.5:
            self.lines.append(f"t = I.indices(I.domain({self.small()}, {self.small()}))")
            self.names += ["t"] * 6
        self.lines.append(f"at = {self.index(rng.randint(0, 3))} + 0 * n")
        self.names += ["at"] * 20
        masks = [rng.choice([self.test(), "(at >= 0)", "(at < n)"]) for _ in range(3)]
        valid = " & ".join(["(n >= 0)", *masks[: rng.choice([0, 0, 0, 1, 2, 3])]])
        zero = "0 * t + " * ("t" in self.names)
        self.lines.append(f"I.gather(x, {zero}at, {valid})" if "&" in valid else "x[at]")

    def scope(self, name):
        start, stop, step = self.small(), self.small(), self.rng.choice([1, 1, 1, 2, 3])
        start, stop = self.rng.choice([start, 0, 0]), self.rng.choice([stop, "n", "m"])
        loops = [[f"for {name} in range({start}, {stop}, {step}):"]] * 2
        loops += [[f"for {name} in I.parallel(I.domain({start}, {stop}, {step})):"]] * 2
        loops += [[f"{name} = {self.index(2)} + 0 * n"]]
        walk = [f"{name}0 = {start} + 0 * n", f"while {name}0 < {stop}:"]
        loops += [[*walk, f"{name} = {name}0\n{name}0 += {step}"]]
        move = self.rng.choice(["{} + a", "{} - 1", "{} // 2", "({} + n) // 2", "{} * 2", "-{}"])
        walk = [walk[0], f"{name}1 = 0", f"while {name}1 < 3 and {name}0 < {stop}:"]
        loops += [[*walk, f"{name}, {name}1 = {name}0, {name}1 + 1\n{name}0 = {move.format(name)}"]]
        return [f"if {self.test()}:"] * (self.rng.random() < 0.3) + self.rng.choice(loops)

    def small(self):
        """A bound that keeps a loop short."""
        name = self.rng.choice([name for name in self.names if name != "t"])
        name = name if name in "nm" else f"min(max({name}, -3), 9)"
        return self.rng.choice(["{}", "{} - 1", "{} + 1", "{} // 2", "{} * 2"]).format(name)

    def test(self):
        relation = self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        cast = self.rng.choice(["{}"] * 5 + ["I.cast({}, I.u64)", "I.cast({}, I.i8)"])
        a, b = (cast.format(self.index(self.rng.randint(0, 1))) for _ in range(2))
        text = f"({a} {relation} {b})"
        if self.rng.random() < 0.3:
            return f"({text} {self.rng.choice('&|^')} {self.test()})"
        return self.rng.choice([text, text, text, f"(~{text})"])

    def index(self, depth):
        rng = self.rng
        if depth == 0:
            rare = ["b", "I.cast(c, I.index)", "I.cast(table[3], I.index)"]
            return rng.choice(rare if rng.random() < 0.1 else self.names)
        forms = ["({} + {})", "({} - {})", "({} + 1)", "({} - 1)", "(n - 1 - {})"] * 2
        forms += ["({} * {})", "({} * 2)", "({} // 2)", "({} % 3)", "({} >> 1)", "({} << 1)"]
        forms += ["I.minimum({}, {})", "I.maximum({}, {})", "I.minimum({}, n - 1)"]
        forms += ["I.maximum({}, 0)", "({} & {})", "({} ^ {})", "I.abs({})", "({} % max(n, 1))"]
        forms += ["({} // I.maximum({}, 1))", "({} % ({} | 1))", f"({{}} * {2**62})"]
        forms += [f"I.cast(I.cast({{}}, I.{dtype}) + 1, I.index)" for dtype in ("i8", "u8", "i32")]
        if rng.random() < 0.1:
            return f"I.select({self.test()}, {self.index(depth - 1)}, {self.index(depth - 1)})"
        return rng.choice(forms).format(self.index(depth - 1), self.index(depth - 1))


SCALARS = [0, 0, 1, 1, 2, 3, -1, -2, 127, 255, 2**62, 2**63 - 1, 2**63 - 2, -(2**63)]


@pytest.mark.parametrize("seed", range(80))
def test_no_overrun_goes_unchecked_and_no_launch_fails_for_nothing(seed):
    indexing = Indexing(seed)
    op, bounds = analysed(*indexing.lines)
    for _ in range(8):
        rng = indexing.rng
        values = [*rng.choices(range(7), k=2), *rng.choices(SCALARS, k=2), rng.randint(-3, 7)]
        error, early = fault(op, *values), fault(op, *values, ops=bounds.launch)
        assert error or not early, values
        if error and error.code == "RUN/001" and not early:
            assert verdict(op, bounds) == "in place", values

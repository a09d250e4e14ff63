"""Runs many small cases as one kernel on a device and `reference`, and says where the two differ."""

import math
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
from sketches import sketch

import treadle
from treadle.loom.numbers import dtype_of, narrow
from treadle.loom.types import SCALARS


class Case(NamedTuple):
    """Loom text that takes %a, %b, %c and gives %r, %s, whose types are `$a` ... `$s`.

    An input is a type, then perhaps `/` and the name of a way to draw it. With `memory`, an
    element type, %m is a view of type `$m` with a row of 16 for each work-item, and is compared
    too; it starts at the offset %start of %out. `ulps` is how far floats may differ.
    `support` is top-level text that the case needs.
    """

    text: str
    inputs: tuple = ()
    results: tuple = ()
    memory: str | None = None
    ulps: int = 0
    signed_zeros: bool = True
    support: str = ""


class Setting(NamedTuple):
    """`uniform` lists the inputs that a whole workgroup shares. `guard` is how some sit out."""

    groups: int
    size: int
    uniform: str = ""
    guard: str | None = "branch"
    lanes: int = 32


ROW = 16
_SHARED = re.compile(r"id|lid|group|out|[coi]-?\d+")


def split(type):
    """The shape and element of a type's text. A scalar has the shape ()."""
    *shape, element = re.split(r"(?<=\d)x", type.removeprefix("vector<").removesuffix(">"))
    return tuple(map(int, shape)), SCALARS[element]


def _edges(scalar):
    if scalar.family != "float":
        top, bits = 2 ** (scalar.bits - 1), scalar.bits
        numbers = [0, 1, -1, 2, -2, 3, -3, 7, -7, bits - 1, bits, bits + 1, top - 1, -top, 1 - top]
        numbers += [top // 2, top // 3, top // 2 + top // 512 + 1, 85, -86]
        return np.array([n & 1 if bits == 1 else n % 2**64 for n in numbers], np.uint64)
    limits = ml_dtypes.finfo(dtype_of(scalar))
    least, normal, most = map(float, (limits.smallest_subnormal, limits.tiny, limits.max))
    numbers = [0.0, 1.0, math.inf, least, most, 0.5, 2.5]
    return np.array([*numbers, *(-n for n in numbers), math.nan, normal, 3, 128, 2**31, -(2**63)])


def draw(spec, rows, position):
    """The values of an input. By default, every pair of edge values, then random ones."""
    type, _, how = spec.partition("/")
    (shape, scalar), random = split(type), np.random.default_rng(position)
    size = (rows, math.prod(shape))
    if match := re.fullmatch(r"(-?\d+)\.\.(\d+)", how):
        values = random.integers(int(match[1]), int(match[2]) + 1, size)
    elif how == "sign":
        values = random.choice([-1, 1], size)
    elif how == "sparse":  # Sums of these are exact in any order, even in eight bits.
        values = random.choice([-1, 1], size) * (random.random(size) < 0.05)
    elif how == "distinct":
        values = random.permuted(np.tile(np.arange(-4, 8), (rows, 1)), axis=1)[:, : size[1]]
    else:
        if scalar.family == "float":
            values = random.normal(size=size) * 4.0 ** random.integers(-3, 4, size)
        else:
            values = random.integers(2**64, size=size, dtype=np.uint64)
            values >>= random.choice(np.uint64([0, 0, 32, 58]), size)
        edges = _edges(scalar)
        count = 0 if how == "plain" else min(len(edges) ** 2, values.size)
        at = np.arange(count)
        picks = [at, at // len(edges) + at, random.integers(len(edges), size=count)][position % 3]
        values.flat[:count] = edges[picks % len(edges)]
    if scalar.family == "float":
        return narrow(values.astype(np.float64), scalar)
    values = (values & 1 if scalar.bits == 1 else values).astype(dtype_of(scalar))
    if "natural" in how:
        values &= np.iinfo(values.dtype).max
    if "nonzero" in how:
        values[values == 0] = 1
    return values


class _Arena:
    """Arrays laid end to end in one buffer."""

    def __init__(self, name):
        self.name, self.chunks, self.length = name, [], 0

    def add(self, name, array, shape, scalar):
        """The line that views a new array, the view's type, and the array's offset."""
        type = f"view<{''.join(f'{n}x' for n in (len(array), *shape))}{scalar}>"
        start, data = self.length, array.tobytes()
        self.chunks.append(data + bytes(-len(data) % 64))
        self.length += len(self.chunks[-1])
        return f"%{name} = buffer.view %{self.name}[%o{start}] : buffer -> {type}", type, start

    def bytes(self):
        return np.frombuffer(b"".join(self.chunks), np.uint8).copy()


class Ledger:
    """Writes cases into `lines`, and keeps their data, a row for each work-item, in two buffers."""

    def __init__(self, lines, rows, source="in"):
        self.lines, self.rows, self.checks = lines, rows, []
        self.inputs, self.outputs = _Arena(source), _Arena("out")

    def load(self, name, array, type, row):
        shape, scalar = split(type)
        line, view, _ = self.inputs.add(f"{name}_view", array, shape, scalar)
        access = f"%{name}_view[{row}{', 0' * len(shape)}] : {view} -> {type}"
        self.lines += [line, f"%{name} = {'vector' if shape else 'view'}.load {access}"]
        return f"%{name}"

    def write(self, number, case, operands, given=()):
        """Writes a case, and gives its results' names. `given` has the operands' values, if known."""
        names = dict(zip("abc", map(str, operands), strict=False))
        types = dict(zip("abc", (spec.partition("/")[0] for spec in case.inputs), strict=False))
        if case.memory:
            element, _, how = case.memory.partition("/")
            array, scalar = draw(f"vector<{ROW}x{element}>/{how}", self.rows, 2), SCALARS[element]
            line, types["m"], start = self.outputs.add(f"m_{number}", array, (ROW,), scalar)
            names["start"] = f"%o{start}"
            self.lines.append(line)
            self.checks.append((case, f"%m_{number}", start, scalar, ROW, given))

        def rename(match):
            name = match[1]
            return match[0] if _SHARED.fullmatch(name) else names.get(name, f"%{name}_{number}")

        types.update(zip("rs", case.results, strict=False))
        text = re.sub(r"\$(\w)", lambda match: types[match[1]], case.text)
        self.lines.append(re.sub(r"%([\w-]+)", rename, text))
        return [f"%{name}_{number}" for name in "rs"[: len(case.results)]]

    def keep(self, value, type, case, given=()):
        """Stores a value, to be compared as closely as `case` says."""
        (shape, scalar), name = split(type), f"kept_{len(self.checks)}"
        array = np.zeros((self.rows, math.prod(shape)), dtype_of(scalar))
        line, view, start = self.outputs.add(name, array, shape, scalar)
        access = f"%{name}[%id{', 0' * len(shape)}] : {type}, {view}"
        self.lines += [line, f"{'vector' if shape else 'view'}.store {value}, {access}"]
        self.checks.append((case, value, start, scalar, array.shape[1], given))

    def compare(self, outcomes, device):
        """A line for each result that differs between the outputs of `reference` and a device."""
        found = []
        for case, name, start, scalar, length, given in self.checks:
            shape = (self.rows, length)
            wanted, got = (np.ndarray(shape, dtype_of(scalar), out, start) for out in outcomes)
            wrong = _disagree(wanted, got, scalar, case)
            if wrong.any():
                item = wrong.any(axis=1).argmax()
                operands = [array[item].tolist() for array in given]
                found.append(
                    f"{case.text} {case.inputs} -> {case.results}: {name} differs in {wrong.sum()} "
                    f"places; work-item {item} has {f'{operands}, ' * bool(given)}"
                    f"reference {wanted[item].tolist()}, {device} {got[item].tolist()}"
                )
        return found


class Trial(Ledger):
    """The kernel and the data for some cases in one setting."""

    def __init__(self, cases, setting):
        super().__init__([], setting.groups * setting.size)
        self.setting, self.loaded = setting, {}
        flags = np.random.default_rng(9).random((self.rows, 1)) < 0.8
        flags[-setting.size :: 2] = False
        on = self.load("on", flags, "i1", "%id")
        prelude, self.lines = self.lines, []
        for number, case in enumerate(cases):
            self._add(number, case)
        if setting.guard == "branch":
            self.lines = [f"scf.if {on} {{", *self.lines, "}"]
        elif setting.guard == "exit":
            prelude += ["%yes = scalar.constant true : i1", f"%off = scalar.xori {on}, %yes : i1"]
            prelude += ["kernel.exit %off : i1"]
        body = "\n".join(prelude + self.lines)
        geometry = setting.groups, setting.size, setting.lanes
        self.source = sketch(body, "%in: buffer, %out: buffer", *geometry)
        self.source += "\n".join(case.support for case in cases if case.support)

    def _add(self, number, case):
        operands, given = [], []
        for position, (name, spec) in enumerate(zip("abc", case.inputs, strict=False)):
            if (name, spec) not in self.loaded:
                shared = name in self.setting.uniform
                array = draw(spec, self.setting.groups if shared else self.rows, position)
                row = "%group" if shared else "%id"
                value = self.load(f"{name}_{number}", array, spec.partition("/")[0], row)
                self.loaded[name, spec] = value, array.repeat(self.rows // len(array), axis=0)
            value, array = self.loaded[name, spec]
            operands.append(value)
            given.append(array)
        for value, type in zip(
            self.write(number, case, operands, given), case.results, strict=True
        ):
            self.keep(value, type, case, given)

    def differences(self, folder, device="cpu", chip="gfx11-generic"):
        """A line for each result on which the devices disagree."""
        path = folder / "trial.loom"
        path.write_text(self.source.replace("gfx11-generic", chip))
        outcomes = [self.outputs.bytes() for _ in range(2)]
        for each, out in zip(("reference", device), outcomes, strict=True):
            treadle.load(path, device=each)["k"][()](self.inputs.bytes(), out)
        return self.compare(outcomes, device)


def _disagree(wanted, got, scalar, case):
    bits = [array.view(f"i{scalar.bytes}").astype(np.int64) for array in (wanted, got)]
    if scalar.family != "float":
        return bits[0] != bits[1]
    with np.errstate(invalid="ignore"):
        a, b = wanted.astype(np.float64), got.astype(np.float64)
    # Floats of one sign lie in the order of their bits.
    near = (np.signbit(a) == np.signbit(b)) & (np.abs(bits[0] - bits[1]) <= case.ulps)
    if not case.signed_zeros:
        near |= a == b
    return np.where(np.isnan(a) | np.isnan(b), np.isnan(a) != np.isnan(b), ~near)

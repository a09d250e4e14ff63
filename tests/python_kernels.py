"""Writes random Python kernels that are valid, free of races, and exact in any order of evaluation.

An expression is asked for by dtype and shape, and makes up the parameters that it needs. Floats
hold whole numbers, and are clamped before they could round. Each expression and statement draws
from a generator of its own, seeded by its path, so that cutting one out leaves the others alone.
`python_trials` runs them.
"""

import random
from contextlib import contextmanager
from math import inf, isqrt, prod
from typing import NamedTuple

EXACT = {"f32": 2**24, "f64": 2**40, "f16": 2**11, "bf16": 2**8, "f8e4m3fn": 16, "f8e5m2": 8}
INTEGERS = ["i32", "i64", "index", "i8", "i16", "u8", "u16", "u32", "u64"]
DTYPES = [*EXACT, *INTEGERS, "bool", *["f32"] * 9, *["i32"] * 4]
SIZES = [0, 1, 1, 2, 3, 5, 7, 8, 13, 16, 17, 31, 32, 37, 64, 67, 131, 256, 307]
DIMENSIONS = "MNKL"
DATA = 4  # Arguments hold floats up to this.
VOLUME = 150_000  # About the most elements that a tensor has, over all the loops around it.
COMBINES = {"sum": "{} + {}", "max": "I.maximum({}, {})", "min": "I.minimum({}, {})"}


class Extent(NamedTuple):
    """`text` is what the kernel calls it. `cover`, a formula of the dimensions, is no smaller."""

    text: str
    cover: str

    @property
    def plain(self):
        return self.text.isdigit() or self.text in DIMENSIONS

    def map(self, template):
        return Extent(template.format(self.text), template.format(self.cover))


ONE = Extent("1", "1")


class Var(NamedTuple):
    """Unless it is `whole`, it only broadcasts to `shape`. No float in it exceeds `bound`."""

    text: str
    dtype: str
    shape: tuple
    bound: float = inf
    whole: bool = True

    def __str__(self):
        return self.text


class Slab(NamedTuple):
    """Memory or a tensor. An iteration owns the part where the axes of `fixed` are its counters."""

    name: str
    dtype: str
    shape: tuple
    bound: float
    fixed: tuple = ()
    writable: bool = False


class Loop(NamedTuple):
    counter: str
    extent: Extent
    parallel: bool


class Parameter(NamedTuple):
    """`shape` has formulas of the dimensions. Only one that is `shareable` may overlap another."""

    name: str
    access: str | None
    dtype: str
    shape: tuple = ()
    shareable: bool = True


def listed(items):
    return "(" + "".join(f"{item}, " for item in items).removesuffix(" ") + ")"


def texts(shape):
    return listed(extent.text for extent in shape)


def subscript(terms):
    return ", ".join(terms) or "()"


class Writer:
    """The text so far, and what is in scope. The paths in `cut` get the simplest thing."""

    def __init__(self, seed, cut=()):
        self.seed, self.cut = seed, cut
        self.rng = random.Random(seed)
        self.path, self.children, self.paths = (), 0, []
        self.sizes = [self._sizes() for _ in range(3)]
        self.overlapping = self.chance(0.2)
        self.parameters, self.helpers, self.lines = [], [], []
        self.vars, self.slabs, self.loops = [], [], []
        self.indent, self.names, self.certain = 1, 0, True

    def _sizes(self):
        sizes = [self.rng.choice(SIZES[: self.rng.choice([9, 15, 19])]) for _ in DIMENSIONS]
        return dict(zip(DIMENSIONS, sizes, strict=True))

    @contextmanager
    def node(self):
        """Gives the next child a generator of its own. Yields whether it is cut."""
        outer = self.path, self.children + 1, self.rng
        self.path, self.children = (*self.path, self.children), 0
        self.rng = random.Random(f"{self.seed}{self.path}")
        self.paths.append(self.path)
        yield self.path in self.cut
        self.path, self.children, self.rng = outer

    @contextmanager
    def block(self, head, loop=None, certain=True):
        outer = self.vars, self.slabs, self.loops, self.certain
        self.vars, self.slabs = list(self.vars), list(self.slabs)
        self.loops, self.certain = [*self.loops, *filter(None, [loop])], self.certain and certain
        self.emit(head + ":")
        self.indent, length = self.indent + 1, len(self.lines)
        yield
        if len(self.lines) == length:
            self.emit("pass")
        self.indent -= 1
        self.vars, self.slabs, self.loops, self.certain = outer

    def chance(self, probability):
        return self.rng.random() < probability

    def one(self, *options):
        return self.rng.choice(options)

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def emit(self, line):
        self.lines.append("    " * self.indent + line)

    def let(self, text, dtype, shape, bound=inf, whole=True):
        var = Var(self.name("v"), dtype, tuple(shape), bound, whole or not shape)
        self.emit(f"{var} = {text}")
        self.vars.append(var)
        return var

    def helper(self, parameters, *body):
        name = self.name("f")
        lines = [*body[:-1], f"return {body[-1]}"]
        self.helpers.append(f"@treadle.fn\ndef {name}({parameters}):\n    " + "\n    ".join(lines))
        return name

    def parameter(self, access, dtype, shape=(), shareable=True):
        name = self.name({"In": "x", "Out": "y", "InOut": "z", None: "s"}[access])
        covers = tuple(extent.cover for extent in shape)
        self.parameters.append(Parameter(name, access, dtype, covers, shareable))
        return name

    def volume(self, shape):
        extents = [*shape, *(loop.extent for loop in self.loops)]
        return self.count(extents)

    def count(self, shape):
        return max(prod(max(eval(n.cover, {}, at), 1) for n in shape) for at in self.sizes)

    def extent(self, beside=(), plain=False):
        """An extent that keeps a tensor with the axes `beside` it small enough."""
        for _ in range(4):
            text = self.one(*DIMENSIONS * 4, "1", "2", "3", "4", "16", "33")
            extent = Extent(text, text)
            if not plain and self.chance(0.15):
                extent = extent.map(self.one("({} // 2)", "max({} - 1, 0)", "({} + 1)"))
            if not plain and self.loops and self.chance(0.12):
                loop = self.one(*self.loops)
                extent = Extent(self.one("{}", "({} + 1)").format(loop.counter), loop.extent.cover)
            if self.volume([*beside, extent]) <= VOLUME:
                return extent
        return Extent("2", "2") if self.volume(beside) <= VOLUME else ONE

    def shape(self, rank, beside=(), plain=False):
        shape = []
        for _ in range(rank):
            shape.append(self.extent([*beside, *shape], plain))
        return tuple(shape)

    def held(self, dtype):
        """The bound of the floats in memory that is written."""
        return min(EXACT.get(dtype, inf), 64)

    def tamed(self, var, bound):
        bound = max(int(bound), 1) if bound < inf else bound
        if var.dtype not in EXACT or var.bound <= bound:
            return var
        bound = min(bound, 7)
        text = f"I.maximum(I.minimum({var}, {bound}.0), -{bound}.0)"
        return self.let(text, var.dtype, var.shape, bound, var.whole)

    def whole(self, var):
        if var.whole:
            return var
        text = f"{var} {'|' if var.dtype == 'bool' else '+'} I.full({texts(var.shape)}, "
        text += f"{self.literal(var.dtype, 0)}, I.{var.dtype})"
        return self.let(text, var.dtype, var.shape, var.bound)

    def literal(self, dtype, number=None):
        if number is None:
            number = self.rng.randint(0 if dtype[0] in "ub" else -3, 3)
        return repr(
            bool(number % 2) if dtype == "bool" else (float if dtype in EXACT else int)(number)
        )

    def source(self):
        symbols = {name: name for name in DIMENSIONS}
        declared = [f"dims: I.In[I.u8, {tuple(DIMENSIONS)}]"]
        for name, access, dtype, shape, _ in self.parameters:
            shape = [
                int(n) if n.isdigit() else symbols.setdefault(n, f"E{len(symbols)}") for n in shape
            ]
            kind = f"I.{access}[I.{dtype}, {tuple(shape)}]" if access else f"I.{dtype}"
            declared.append(f"{name}: {kind}")
        head = "@treadle.kernel\ndef kernel(\n" + "".join(f"    {each},\n" for each in declared)
        body = "\n".join(["):", f"    {', '.join(DIMENSIONS)} = dims.shape", *self.lines])
        parts = ["import treadle\nimport treadle.language as I", *self.helpers, head + body]
        return "\n\n\n".join(parts) + "\n"


class Term(NamedTuple):
    """A coordinate that moves along `axis` of the result, if any. `sliced` says it as a slice."""

    text: str
    sliced: str | None = None
    axis: int | None = None
    valid: str | None = None


class Elements(Writer):
    """Leaves, accesses, and whatever works element by element."""

    def tensor(self, dtype, shape, depth):
        with self.node() as cut:
            if cut:
                return self.plain_load(dtype, shape)
            makers = self.makers(dtype, shape) if depth > 0 else [self.load] * 5 + [self.simple]
            known = [v for v in self.vars if v.dtype == dtype and set(v.shape) <= set(shape)]
            if known and self.chance(0.25):
                return self.read(self.as_slab(self.one(*known[-6:])), shape, 0)
            return self.one(*makers)(dtype, tuple(shape), depth - 1)

    def full(self, dtype, shape, depth, bound=inf):
        return self.whole(self.tamed(self.tensor(dtype, shape, depth), bound))

    def makers(self, dtype, shape):
        makers = [self.load, self.load, self.binary, self.binary, self.binary, self.unary]
        return [*makers, self.select, self.cast, self.part, *[self.compare] * 6 * (dtype == "bool")]

    def as_slab(self, var):
        return Slab(self.whole(var).text, var.dtype, var.shape, var.bound)

    def input(self, dtype, shape):
        bound = self.held(dtype) if self.overlapping else DATA
        return Slab(self.parameter("In", dtype, shape), dtype, tuple(shape), bound)

    def plain_load(self, dtype, shape):
        terms = [self.along(shape, axis) for axis in range(len(shape))]
        return self.access(self.input(dtype, shape), terms, shape)

    def positions(self, shape, axis):
        text = f"I.indices(I.domain(0, {shape[axis].text}))"
        places = (":" if at == axis else "None" for at in range(len(shape)))
        return f"{text}[{subscript(places)}]" if len(shape) > 1 else text

    def along(self, shape, axis, offset=0):
        sliced = f"{offset}:{shape[axis].text}" + f" + {offset}" * bool(offset)
        return Term(self.positions(shape, axis) + f" + {offset}" * bool(offset), sliced, axis)

    def movers(self, shape):
        """Each coordinate that is at hand, with the extent that it stays below."""
        found = [(self.along(shape, axis), extent) for axis, extent in enumerate(shape)]
        return found + [(Term(loop.counter, loop.counter), loop.extent) for loop in self.loops]

    def layout(self, shape):
        """The extents of a new source, and terms that stay within them."""
        movers, pairs = self.movers(shape), []
        for term, extent in movers:
            roll = self.rng.random()
            if roll < 0.14:
                continue
            if roll < 0.24:
                moved = Term(f"{term.text} + 1", f"{term.text} + 1")
                term = moved if term.axis is None else self.along(shape, term.axis, self.one(1, 2))
                extent = extent.map("({} + 2)")
            elif roll < 0.29:
                term, extent = Term(f"2 * {term.text} + 1"), extent.map("({} * 2)")
            elif roll < 0.34:
                term = Term(f"{extent.text} - 1 - {term.text}")
            elif roll < 0.39:
                other, more = self.one(*movers)
                term = Term(f"{term.text} + {other.text}")
                extent = Extent(
                    f"({extent.text} + {more.text})", f"({extent.cover} + {more.cover})"
                )
            elif roll < 0.42:
                term = Term(f"{term.text} // {self.one(2, 3)}")
            pairs.append((term, extent))
        if self.chance(0.1):
            pairs.append((Term("1", "1"), Extent("3", "3")))
        pairs = self.shuffled(pairs) if self.chance(0.3) else sorted(pairs, key=self._outermost)
        while len(pairs) > 5 or self.count([extent for _, extent in pairs]) > 4 * VOLUME:
            pairs.pop()
        return [extent for _, extent in pairs], [term for term, _ in pairs]

    def _outermost(self, pair):
        return pair[0].axis is not None or "indices" in pair[0].text

    def load(self, dtype, shape, depth):
        slabs = [slab for slab in self.slabs if slab.dtype == dtype]
        if slabs and self.chance(0.5):
            return self.read(self.one(*slabs), shape, depth)
        extents, terms = self.layout(shape)
        slab = self.input(dtype, extents)
        if all(extent.text == extent.cover for extent in extents):
            self.slabs.append(slab)
        return (
            self.read(slab, shape, depth) if self.chance(0.15) else self.access(slab, terms, shape)
        )

    def part(self, dtype, shape, depth):
        """A slice, transpose or gather of a computed tensor."""
        extents, terms = self.layout(shape)
        if not 0 < len(extents) < 5 or self.volume(extents) > 2 * VOLUME:
            return self.load(dtype, shape, depth)
        slab = self.as_slab(self.tensor(dtype, extents, depth))
        return (
            self.read(slab, shape, depth) if self.chance(0.2) else self.access(slab, terms, shape)
        )

    def read(self, slab, shape, depth):
        """Elements of a source of any shape, masked where they might not exist."""
        terms, fixed, movers = [], dict(slab.fixed), self.movers(shape)
        for axis, extent in enumerate(slab.shape):
            fitting = [term for term, size in movers if size == extent]
            unused = [term for term in fitting if term not in terms]
            if axis in fixed:
                terms.append(Term(fixed[axis], fixed[axis]))
            elif fitting and self.chance(0.8):
                term = self.one(*(unused or fitting))
                turned = self.one(
                    f"{extent.text} - 1 - {{}}", f"({{}} + 1) % max({extent.text}, 1)"
                )
                terms.append(Term(turned.format(term.text)) if self.chance(0.15) else term)
            else:
                text = f"{self.one(*movers)[0].text} + {self.one(-2, -1, 0, 1)}" if movers else "1"
                if self.chance(0.3):
                    text = f"{self.tensor('index', shape, min(depth, 1))} % 9 - 1"
                terms.append(Term(text, valid=f"({text} >= 0) & ({text} < {extent.text})"))
        return self.access(slab, terms, shape)

    def access(self, slab, terms, shape):
        axes = [term.axis for term in terms if term.axis is not None]
        if all(term.sliced for term in terms) and len(set(axes)) == len(axes):
            text = slab.name
            if terms or not text.startswith("v"):
                text += f"[{subscript(term.sliced for term in terms)}]"
            if axes != sorted(axes):
                text = f"I.transpose({text}, {tuple(map(axes.index, sorted(axes)))})"
            if 0 < len(axes) < len(shape):
                text += f"[{subscript(':' if at in axes else 'None' for at in range(len(shape)))}]"
            return self.let(text, slab.dtype, shape, slab.bound, len(axes) == len(shape))
        text = f"{slab.name}[{subscript(term.text for term in terms)}]"
        if masks := [term.valid for term in terms if term.valid]:
            valid = f"I.cast({' & '.join(masks)}, I.bool)"
            index = listed(term.text for term in terms)
            text = f"I.gather({slab.name}, {index}, {valid}, {self.literal(slab.dtype)})"
        return self.let(text, slab.dtype, shape, max(slab.bound, 3), False)

    def simple(self, dtype, shape, depth):
        roll = self.rng.random()
        if roll < 0.4 and (movers := self.movers(shape)):
            text = f"I.cast({self.one(*movers)[0].text} % 5, I.{dtype})"
        elif roll < 0.7:
            text = self.parameter(None, dtype)
        else:
            text = f"I.cast({self.literal(dtype)}, I.{dtype})"
        return self.let(text, dtype, shape, DATA, False)

    def binary(self, dtype, shape, depth):
        a, b = (self.tensor(dtype, shape, depth - self.one(0, 0, 1)) for _ in range(2))
        return self.combined(a, b)

    def combined(self, a, b):
        dtype, bound = a.dtype, max(a.bound, b.bound)
        forms = [
            "{} + {}",
            "{} + {}",
            "{} - {}",
            "{} * {}",
            "I.maximum({}, {})",
            "I.minimum({}, {})",
        ]
        if dtype not in EXACT:
            forms = (
                [] if dtype == "bool" else [*forms, "{} // (({} & 7) + 1)", "{} % (({} & 7) + 1)"]
            )
            forms += ["{} & {}", "{} | {}", "{} ^ {}", *["{} >> ({} & 7)"] * (dtype != "bool")]
        form = self.one(*forms)
        if dtype in EXACT and "I." not in form:
            a, b = (
                self.tamed(x, isqrt(EXACT[dtype]) if "*" in form else EXACT[dtype] / 2)
                for x in (a, b)
            )
            bound = a.bound * b.bound if "*" in form else a.bound + b.bound
        return self.let(form.format(a, b), dtype, a.shape, bound, a.whole or b.whole)

    def unary(self, dtype, shape, depth):
        a = self.tensor(dtype, shape, depth)
        forms = ["~{}"] if dtype == "bool" else ["-{}", "I.abs({})"]
        if dtype in INTEGERS:
            forms += ["~{}", "{} << 2", "{} // 3", "{} % 5", "{} * 3 + 1"]
        elif dtype in ("f32", "f64"):
            if self.chance(0.3):  # No power of e up to this one is near a half.
                a = self.tamed(a, 4)
                return self.let(f"I.floor(I.exp({a}) + 0.5)", dtype, shape, 55, a.whole)
            forms += ["I.floor({} / 2.0)", "I.floor(I.sqrt(I.abs({})))"]
        return self.let(self.one(*forms).format(a), dtype, shape, a.bound, a.whole)

    def select(self, dtype, shape, depth):
        test, a, b = (self.tensor(each, shape, depth - 1) for each in ("bool", dtype, dtype))
        return self.let(f"I.select({test}, {a}, {b})", dtype, shape, max(a.bound, b.bound), False)

    def compare(self, _, shape, depth):
        dtype, relation = self.one(*DTYPES), self.one("<", "<=", ">", ">=", "==", "!=")
        if self.chance(0.4) and (movers := self.movers(shape)):
            a, b = (self.one(*movers)[0].text for _ in range(2))
            text = f"I.cast({a} {relation} {b} + {self.one(-1, 0, 0, 2)}, I.bool)"
            return self.let(text, "bool", shape, whole=False)
        a, b = (self.tensor(dtype, shape, depth - 1) for _ in range(2))
        return self.let(f"{a} {relation} {b}", "bool", shape, whole=a.whole or b.whole)

    def cast(self, dtype, shape, depth):
        return self.converted(self.tensor(self.one(*DTYPES), shape, depth), dtype)

    def converted(self, a, dtype):
        if a.dtype == dtype:
            return a
        a = self.tamed(a, EXACT.get(dtype, 127))
        text, bound = a.text, a.bound
        if a.dtype in EXACT and dtype[0] == "u":
            text = f"I.abs({a})"
        elif a.dtype not in EXACT and dtype in EXACT:
            text, bound = a.text + " % 7" * (a.dtype != "bool"), 6
        return self.let(f"I.cast({text}, I.{dtype})", dtype, a.shape, bound, a.whole)


class Aggregates(Elements):
    """Whatever goes along axes."""

    def makers(self, dtype, shape):
        makers = super().makers(dtype, shape) + [self.reduce] * 2 * (len(shape) < 4)
        makers += [self.carry, self.branch, *[self.pair_reduce, self.arg_max] * (len(shape) < 4)]
        makers += [self.scan, self.scan, self.reshape] * bool(shape)
        makers += [self.contract] * 3 * (len(shape) < 4) + [self.fold] * (len(shape) < 3)
        makers += [self.region_scan] * (len(shape) == 2) + [self.histogram] * (len(shape) == 1)
        return makers + [self.countdown] * (not shape)

    def widened(self, shape, count=1):
        """A shape with axes added anywhere, and where they are."""
        wide = [(extent, False) for extent in shape]
        for extent in self.shape(min(count, 4 - len(shape)), shape):
            wide.insert(self.one(len(wide), self.rng.randint(0, len(wide))), (extent, True))
        return tuple(n for n, _ in wide), tuple(at for at, (_, new) in enumerate(wide) if new)

    def summed(self, dtype):
        """The dtype of a source whose sum is converted to `dtype`, and that of the sum."""
        source = dtype if dtype != "bool" and self.chance(0.8) else self.one("f32", "i8", "bf16")
        wide = {"f": "f32", "b": "f32", "i": "i32", "u": "u32"}[source[0]]
        return source, source if source[1:] in ("32", "64", "ndex") else wide

    def reduce(self, dtype, shape, depth):
        wide, axes = self.widened(shape, self.one(1, 1, 1, 2, 3))
        kind = self.one("any", "all") if dtype == "bool" else self.one("sum", "sum", "max", "min")
        source, result = self.summed(dtype) if kind == "sum" else (dtype, dtype)
        count = self.count([wide[axis] for axis in axes])
        a = self.full(source, wide, depth, 2**24 / count if kind == "sum" else inf)
        bound = a.bound * count if kind == "sum" else inf
        total = self.let(f"I.reduce.{kind}({a}, axis={axes})", result, shape, bound)
        return self.converted(total, dtype)

    def pair_reduce(self, dtype, shape, depth):
        wide, axes = self.widened(shape, self.one(1, 1, 2))
        a, b = (self.full("i32", wide, depth - 1) for _ in range(2))
        ties = "I.select(a[0] == b[0], a[1] + b[1], I.select(a[0] > b[0], a[1], b[1]))"
        combine = self.helper("a, b", f"I.maximum(a[0], b[0]), {self.one(ties, 'a[1] ^ b[1]')}")
        pair = self.name("pair")
        self.emit(f"{pair} = I.reduce(({a}, {b}), {axes}, (-(2**31), 0), {combine})")
        return self.converted(self.let(f"{pair}[0] + {pair}[1]", "i32", shape), dtype)

    def arg_max(self, dtype, shape, depth):
        wide, [axis] = self.widened(shape)
        source, pair = self.one(*(each for each in DTYPES if each != "bool")), self.name("pair")
        self.emit(f"{pair} = I.arg_reduce.max({self.full(source, wide, depth)}, {axis})")
        self.let(f"{pair}[0]", source, shape)
        return self.converted(self.let(f"{pair}[1]", "index", shape), dtype)

    def scan(self, dtype, shape, depth):
        axis, kind = self.rng.randrange(len(shape)), self.one("sum", "sum", "max", "affine")
        modes = f"inclusive={self.chance(0.6)}, reverse={self.chance(0.3)}"
        if kind == "affine":  # Composing maps does not commute.
            a, b = (self.full("i32", shape, depth - 1) for _ in range(2))
            combine = self.helper("a, b", "a[0] * b[0], a[1] * b[0] + b[1]")
            text = f"I.scan(({a} | 1, {b}), {axis}, (1, 0), {combine}, {modes})[1]"
            return self.converted(self.let(text, "i32", shape), dtype)
        source, result = self.summed(dtype)
        count = self.count([shape[axis]])
        a = self.full(source, shape, depth, 2**24 / count)
        result, bound = (result, a.bound * count) if kind == "sum" else (source, inf)
        return self.converted(
            self.let(f"I.cum{kind}({a}, {axis}, {modes})", result, shape, bound), dtype
        )

    def reshape(self, dtype, shape, depth):
        if shape[-1].text == "2" and self.chance(0.7):
            a, b = (self.full(dtype, shape[:-1], depth) for _ in range(2))
            return self.let(f"I.join({a}, {b})", dtype, shape, max(a.bound, b.bound))
        source = self.shuffled(shape)
        if len(source) > 1 and self.chance(0.6):
            (a, x), (b, y) = source[:2]
            source[:2] = [Extent(f"({a} * {b})", f"({x} * {y})")]
        a = self.full(dtype, self.shuffled(source), depth)
        return self.let(f"I.reshape({a}, {texts(shape)})", dtype, shape, a.bound)

    def contract(self, dtype, shape, depth):
        summed = self.shape(self.one(1, 1, 1, 2), shape[: self.one(0, 1, 3, 3)])
        if self.volume([*shape, *summed]) > 100 * VOLUME:
            summed = self.shape(1, shape)
        split = self.rng.randint(0, len(shape)) if self.chance(0.4) else max(len(shape) - 1, 0)
        batch = [axis for axis in range(split) if self.chance(0.3)]
        extents, inner = [*shape, *summed], list(range(len(shape), len(shape) + len(summed)))
        sides = [list(range(split)), list(range(split, len(shape)))]
        for side, more in zip(sides, (inner, inner + batch), strict=True):
            for axis in more:
                side.insert(self.rng.randint(0, len(side)), axis)
        if any(self.volume([extents[axis] for axis in side]) > 4 * VOLUME for side in sides):
            return self.binary(dtype, shape, depth)
        (source, result), count = self.summed(dtype), self.count(summed)
        a, b = (
            self.full(
                source,
                [extents[axis] for axis in side],
                depth - self.one(0, 1),
                isqrt(2**24 // count),
            )
            for side in sides
        )
        reduce, batch = (
            tuple((sides[0].index(axis), sides[1].index(axis)) for axis in axes)
            for axes in (inner, batch)
        )
        text = f"I.contract({a}, {b}, reduce={reduce}, batch={batch}, acc_dtype=I.{result})"
        return self.converted(self.let(text, result, shape, a.bound * b.bound * count), dtype)

    def histogram(self, dtype, shape, depth):
        source, bins = self.shape(self.one(1, 1, 2)), shape[0].text
        values = self.let(f"{self.full('index', source, depth)} % 11 - 1", "index", source)
        valid = f"({values} >= 0) & ({values} < {bins})"
        text = (
            f"I.histogram({values}, {bins}, {valid}, I.{(counts := self.one('i32', 'u8', 'i64'))})"
        )
        return self.converted(self.let(text, counts, shape), dtype)

    def fold(self, dtype, shape, depth):
        inner, length = self.one("f32", "f32", "i32", "f64"), self.extent(shape)
        at, count = f"I.indices(I.domain(0, {length.text}))", self.count([length])
        zeros, add = f"I.zeros({texts(shape)}, I.{inner})", "a + b"
        if len(shape) == 2 and self.chance(0.7):  # Attention, without the exponential.
            deep = self.extent([max(*shape, length, key=lambda n: self.count([n]))])
            shapes = (length, deep), (length, shape[1]), (shape[0], deep)
            k, v, q = (self.full(inner, each, depth - 1, 4) for each in shapes)
            visible = f"at[None, :] {self.one('<=', '<', '>=')} rows[:, None] + {self.one(0, 0, 3)}"
            scores = f"I.matmul(q, k, acc_dtype=I.{inner}, transpose_rhs=True)"
            scores = self.one(scores, f"I.select({visible}, {scores}, 0)")
            summarize = self.helper(
                "k, v, at, q, rows", f"I.matmul({scores}, v, acc_dtype=I.{inner})"
            )
            text = f"({k}, {v}, {at}), 0, {summarize}, {self.helper('a, b', add)}, {zeros}, "
            text += f"operands=({q}, I.indices(I.domain(0, {shape[0].text})))"
            folded = self.let(
                f"I.region_fold({text})", inner, shape, 64 * count * self.count([deep])
            )
            return self.converted(folded, dtype)
        axis = self.rng.randint(0, len(shape))
        wide = (*shape[:axis], length, *shape[axis:])
        a = self.full(inner, wide, depth, 2**24 / count)
        if self.chance(0.5):
            summarize = self.helper("a", f"I.reduce.sum(a, axis={axis})")
            text = f"I.region_fold({a}, {axis}, {summarize}, {self.helper('a, b', add)}, {zeros})"
            return self.converted(self.let(text, inner, shape, a.bound * count), dtype)
        # The position of the last positive element, by a combine that does not commute.
        summarize = self.helper("a, at", f"I.reduce.max(I.select(a > 0, at, -1), axis={axis})")
        at = f"{self.positions(wide, axis)} + I.zeros({texts(wide)}, I.index)"
        text = f"({a}, {at}), {axis}, {summarize}, {self.helper('a, b', 'I.select(b < 0, a, b)')}, "
        text += f"I.full({texts(shape)}, -1, I.index)"
        return self.converted(self.let(f"I.region_fold({text})", "index", shape), dtype)

    def region_scan(self, dtype, shape, depth):
        inner, add, pair = (
            self.one("f32", "f32", "i32"),
            self.helper("a, b", "a + b"),
            self.name("pair"),
        )
        if self.chance(0.5):
            axis, count = self.one(0, 1), self.count(shape)
            state = (shape[1 - axis],)
            source = self.full(inner, shape, depth, 2**23 / count).text
            summarize = self.helper("a", f"I.reduce.sum(a, axis={axis})")
            spread = "state[:, None]" if axis else "state[None, :]"
            emit, bound = self.helper("a, state", f"I.cumsum(a, {axis}) + {spread}"), 2**24
        else:
            axis, deep = 0, self.extent([max(shape, key=lambda n: self.count([n]))])
            if (
                self.volume([shape[0], shape[0]]) > 10 * VOLUME
                or self.count([shape[0], deep]) > VOLUME
            ):
                return self.scan(dtype, shape, depth)
            state, product = (deep, shape[1]), f"I.matmul({{}}, acc_dtype=I.{inner})".format
            q, k, v = (
                self.full(inner, (shape[0], n), depth - 1, 4) for n in (deep, deep, shape[1])
            )
            source = f"({q}, {k}, {v}, I.indices(I.domain(0, {shape[0].text})))"
            summarize = self.helper("q, k, v, at", product("I.transpose(k), v"))
            scores = f"I.select(at[None, :] <= at[:, None], {product('q, I.transpose(k)')}, 0)"
            body = f"{product('q, state')} + {product(scores + ', v')}"
            emit, bound = self.helper("q, k, v, at, state", body), 2**24
        first, zeros = self.full(inner, state, 0, 4), f"I.zeros({texts(state)}, I.{inner})"
        self.emit(
            f"{pair} = I.region_scan({source}, {axis}, {summarize}, {add}, {zeros}, {first}, {add}, {emit})"
        )
        self.let(f"{pair}[1]", inner, state, bound)
        return self.converted(self.let(f"{pair}[0]", inner, shape, bound), dtype)

    def assign(self, name, dtype, shape, depth, mixed=None):
        var = self.tensor(dtype, shape, depth)
        var = self.combined(mixed, var) if mixed else var
        self.emit(f"{name} = {self.whole(self.tamed(var, self.held(dtype)))}")
        return Var(name, dtype, tuple(shape), self.held(dtype))

    def carry(self, dtype, shape, depth):
        """An ordered loop that carries two values, and sometimes swaps them or ends early."""
        first, second = (self.assign(self.name("v"), dtype, shape, 0) for _ in range(2))
        loop = Loop(self.name("j"), self.extent(shape), False)
        head = f"for {loop.counter} in range({self.one(0, 0, 1)}, {loop.extent.text}, {self.one(1, 1, 2)})"
        with self.block(head, loop, certain=False):
            self.vars += [second, first]
            before = self.let(first.text, dtype, shape, first.bound)
            self.assign(first.text, dtype, shape, depth, self.one(first, first, second))
            self.emit(f"{second} = {self.one(before, second)}")
            if self.chance(0.2):
                with self.block(f"if {self.tensor('bool', (), 1)}"):
                    self.emit(self.one("break", "continue"))
        self.vars += [second, first]
        return first

    def branch(self, dtype, shape, depth):
        name = self.name("v")
        for head in (f"if {self.tensor('bool', (), depth)}", "else"):
            with self.block(head, certain=False):
                var = self.assign(name, dtype, shape, depth)
        return var

    def countdown(self, dtype, shape, depth):
        left = self.name("left")
        self.emit(f"{left} = {self.tensor('i32', (), depth - 1)} & 15")
        var = self.assign(self.name("v"), dtype, (), 0)
        with self.block(f"while {left} > 0", certain=False):
            self.assign(var.text, dtype, (), depth - 1, var)
            self.emit(f"{left} = {left} // 2")
        return var


class Generator(Aggregates):
    """A whole kernel, whose text is `source()`."""

    def __init__(self, seed, cut=()):
        super().__init__(seed, cut)
        self.dtypes = [self.one(*DTYPES) for _ in range(2)]
        self.made = []  # Memory that was written, and may be read once its loops have ended.
        self.statements(self.one(1, 1, 2, 2, 3, 4), 2)

    def statements(self, count, nesting):
        for _ in range(count):
            with self.node() as cut:
                makers = [self.output] * 4 * self.certain + [self.update] * 3
                makers += [self.buffer, self.accumulate]
                makers += [self.parallel] * 5 * (nesting > 0) + [self.ordered, self.guarded] * (
                    nesting > 0
                )
                if not cut:
                    self.one(*makers)(self.one(*self.dtypes), nesting)

    def depth(self):
        return self.one(0, 1, 1, 2, 2, 3)

    def rank(self):
        return max(self.one(1, 1, 2, 2, 2, 3, 4) - len(self.loops), 0)

    def own(self, access, dtype, loops):
        """A new parameter, with a part for each iteration of the loops."""
        axes = [(loop.extent, loop.counter) for loop in loops]
        axes += [(extent, None) for extent in self.shape(self.rank(), plain=True)]
        axes = self.shuffled(axes) if self.chance(0.25) else axes
        shape = tuple(extent for extent, _ in axes)
        fixed = tuple((axis, counter) for axis, (_, counter) in enumerate(axes) if counter)
        name = self.parameter(access, dtype, shape)
        return Slab(name, dtype, shape, self.held(dtype), fixed, True)

    def output(self, dtype, _):
        slab = self.own("Out", dtype, self.loops)
        fixed = dict(slab.fixed)
        shape = [extent for axis, extent in enumerate(slab.shape) if axis not in fixed]
        var = self.tensor(dtype, shape, self.depth())
        if again := self.overlapping or self.chance(0.4):
            var = self.tamed(var, slab.bound)
        self.emit(
            f"{slab.name}[{subscript(fixed.get(at, ':') for at in range(len(slab.shape)))}] = {var}"
        )
        if again:
            self.slabs.append(slab)
            self.made.append(slab)

    def update(self, dtype, _):
        slabs = [slab for slab in self.slabs if slab.writable]
        if slabs and self.chance(0.6):
            slab = self.one(*slabs)
        else:
            slab = self.own("InOut", dtype, [loop for loop in self.loops if loop.parallel])
            self.slabs.append(slab)
            self.made.append(slab)
        fixed, parts, shape, turned = dict(slab.fixed), [], [], False
        for axis, extent in enumerate(slab.shape):
            counters = [loop.counter for loop in self.loops if loop.extent == extent]
            shorter, roll = extent.map("max({} - 1, 0)"), self.rng.random()
            if axis in fixed or (counters and roll < 0.5):
                parts.append([fixed.get(axis) or self.one(*counters)] * 2)
                continue
            whole = f"0:{extent.text}"
            if roll < 0.55:
                parts.append([whole, whole])
            elif roll < 0.85 or turned:
                parts.append([f"{n}:{shorter.text} + {n}" for n in self.shuffled([0, 1])])
                extent = shorter
            else:
                turned, at = True, f"I.indices(I.domain(0, {extent.text}))"
                order = self.one(f"{extent.text} - 1 - {at}", f"({at} + 2) % max({extent.text}, 1)")
                parts.append(self.shuffled([whole, order]))
            shape.append(extent)
        target, source = (f"{slab.name}[{subscript(part[at] for part in parts)}]" for at in (0, 1))
        old = self.let(source, slab.dtype, shape, slab.bound) if self.chance(0.75) else None
        var = self.tensor(slab.dtype, shape, self.depth())
        self.emit(f"{target} = {self.tamed(self.combined(old, var) if old else var, slab.bound)}")

    def buffer(self, dtype, nesting):
        shape, name = self.shape(self.rank() or 1), self.name("buffer")
        first = self.tamed(self.tensor(dtype, shape, self.depth() - 1), self.held(dtype))
        self.emit(f"{name} = I.buffer({texts(shape)}, I.{dtype}, init={first})")
        self.slabs.append(Slab(name, dtype, shape, self.held(dtype), (), True))
        self.statements(2, nesting - 1)

    def accumulate(self, _, __):
        """Updates that collide, and whose order does not matter."""
        dtype, shape = self.one("i32", "i64", "u32", "f32", "f64", "u8"), self.shape(self.rank())
        target = [self.extent(plain=True).map("({} + 1)") for _ in range(self.one(1, 1, 2))]
        name, kind = self.parameter("InOut", dtype, target, False), self.one("sum", *COMBINES)
        index = listed(f"{self.full('index', shape, 1)} % {extent.text}" for extent in target)
        var = self.tamed(self.tensor(dtype, shape, self.depth() - 1), 4)
        if self.chance(0.5):
            combine = self.helper("a, b", COMBINES[kind].format("a", "b"))
            self.emit(f"I.scatter_reduce({name}, {index}, {var}, {combine})")
        else:
            kind = self.one(kind, kind, kind if dtype in EXACT else self.one("xor", "or_", "and_"))
            self.emit(f"I.atomic.{kind.replace('sum', 'add')}({name}, {index}, {var})")
        if dtype in INTEGERS and not self.loops:
            self.slabs.append(Slab(name, dtype, tuple(target), inf))

    def loop(self, parallel, nesting):
        extents = [n for slab in self.slabs if slab.writable for n in slab.shape if n.plain]
        extents = [extent for extent in extents if self.volume([extent]) <= VOLUME // 8]
        extent = self.one(*extents) if extents and self.chance(0.6) else self.extent(plain=True)
        loop, made = Loop(self.name("i"), extent, parallel), len(self.made)
        domain = f"I.domain(0, {extent.text})"
        with self.block(
            f"for {loop.counter} in {f'I.parallel({domain})' if parallel else domain}", loop
        ):
            if parallel:
                self.slabs = [self.shared(slab, loop) for slab in self.slabs]
            self.statements(self.one(1, 1, 2, 3), nesting - 1)
        for at, slab in enumerate(self.made[made:], made):
            fixed = tuple(pair for pair in slab.fixed if pair[1] != loop.counter)
            self.made[at] = slab._replace(fixed=fixed)
            self.slabs.append(self.made[at])

    def shared(self, slab, loop):
        """What an iteration may do with memory: own a part of it, or only read it."""
        fixed = dict(slab.fixed)
        axes = [at for at, n in enumerate(slab.shape) if n == loop.extent and at not in fixed]
        if slab.writable and axes and self.chance(0.7):
            return slab._replace(fixed=(*slab.fixed, (self.one(*axes), loop.counter)))
        return slab._replace(writable=False)

    def parallel(self, _, nesting):
        self.loop(True, nesting)

    def ordered(self, _, nesting):
        self.loop(False, nesting)

    def guarded(self, _, nesting):
        for head in [f"if {self.tensor('bool', (), 1)}", "else"][: self.one(1, 2)]:
            with self.block(head, certain=False):
                self.statements(1, nesting - 1)

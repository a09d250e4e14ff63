"""The state of a random Python kernel as it is written, and its elementwise expressions."""

import random
from contextlib import contextmanager
from math import inf, isqrt, prod
from typing import NamedTuple

import numpy as np

from treadle.intent.interface.binding import numpy_dtype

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

    def numbers(self, parameter, count, rng):
        dtype, draw = numpy_dtype(parameter), np.random.default_rng(rng.getrandbits(32))
        if dtype.kind in "iu" and rng.random() < 0.3:
            return draw.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count, dtype, True)
        if dtype.kind == "b":
            return draw.random(count) < rng.choice([0.05, 0.5, 0.5, 0.95])
        return draw.integers(0 if dtype.kind == "u" else -DATA, DATA + 1, count).astype(dtype)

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

"""Writes random Python kernels that are valid, free of races, and exact in any order of evaluation.

An expression is asked for by dtype and shape, and makes up the parameters that it needs. Floats
hold whole numbers, and are clamped before they could round. Each expression and statement draws
from a generator of its own, seeded by its path, so that cutting one out leaves the others alone.
`python_trials` runs them.
"""

from math import inf, isqrt

from python_expressions import (
    COMBINES,
    DTYPES,
    EXACT,
    INTEGERS,
    VOLUME,
    Elements,
    Extent,
    Loop,
    Slab,
    Var,
    listed,
    subscript,
    texts,
)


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

    def factor(self, dtype, shape, depth):
        """An operand of a product that the compiler may regroup, or skip where it is masked."""
        return self.full(dtype, shape, depth, 4)

    def fold(self, dtype, shape, depth):
        inner, length = self.one("f32", "f32", "i32", "f64"), self.extent(shape)
        at, count = f"I.indices(I.domain(0, {length.text}))", self.count([length])
        zeros, add = f"I.zeros({texts(shape)}, I.{inner})", "a + b"
        if len(shape) == 2 and self.chance(0.7):  # Attention, without the exponential.
            deep = self.extent([max(*shape, length, key=lambda n: self.count([n]))])
            shapes = (length, deep), (length, shape[1]), (shape[0], deep)
            k, v, q = (self.factor(inner, each, depth - 1) for each in shapes)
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
            q, k, v = (self.factor(inner, (shape[0], n), depth - 1) for n in (deep, deep, shape[1]))
            source = f"({q}, {k}, {v}, I.indices(I.domain(0, {shape[0].text})))"
            summarize = self.helper("q, k, v, at", product("I.transpose(k), v"))
            scores = f"I.select(at[None, :] <= at[:, None], {product('q, I.transpose(k)')}, 0)"
            body = f"{product('q, state')} + {product(scores + ', v')}"
            emit, bound = self.helper("q, k, v, at, state", body), 2**24
        first, zeros = self.factor(inner, state, 0), f"I.zeros({texts(state)}, I.{inner})"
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

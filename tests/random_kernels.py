"""Random Loom kernels that are free of races and stay in bounds, with integer results only.

They mix what the CPU compiler treats differently: uniform, lane-linear and loaded indices,
divergent branches and loops, early exits, barriers, collectives, scratch, vectors and atomics.
"""

import random
from math import prod
from typing import NamedTuple

import numpy as np
from sketches import literals

DATA, CELLS = 4096, 8
SIZES = [(1, 1, 1), (7, 1, 1), (32, 1, 1), (48, 1, 1), (64, 1, 1), (128, 1, 1), (100, 1, 1)]
SIZES += [(8, 8, 1), (16, 4, 1), (10, 5, 1), (32, 2, 2), (3, 3, 3)]
TYPES = {"index": "index", "int": "i32", "flag": "i1", "quad": "vector<4xi32>"}
INTEGER_KINDS = ["addi", "xori", "maxsi", "minui", "ori", "muli"]
BARRIER = "kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)"


def type_of(sort):
    """A sort is a key of `TYPES`, or a type, perhaps with a remark after `/`."""
    return TYPES.get(sort, sort).partition("/")[0]


class Name(NamedTuple):
    text: str
    sort: str
    uniform: bool

    def __str__(self):
        return self.text


class Generator:
    chip, more_parameters = "gfx11-generic", ""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.size, self.lanes = rng.choice(SIZES), rng.choice([32, 32, 64])
        self.items, self.groups = prod(self.size), rng.choice([1, 3])
        self.subgroups = rng.random() < 0.6
        self.lines, self.names, self.count, self.depth = [], [], 0, 0
        self.together, self.sorts = True, list(TYPES)

    def fresh(self, sort, uniform=False):
        self.count += 1
        return Name(f"%v{self.count}", sort, uniform)

    def let(self, sort, text, *inputs, uniform=True):
        name = self.fresh(sort, uniform and all(item.uniform for item in inputs))
        self.lines.append(f"{name} = {text}")
        self.names.append(name)
        return name

    def constant(self, value, sort="index"):
        name = self.fresh(sort, True)
        dialect = {"index": "index", "quad": "vector"}.get(sort, "scalar")
        self.lines.append(f"{name} = {dialect}.constant {value} : {TYPES[sort]}")
        return name

    def pick(self, sort, uniform=False):
        found = [n for n in self.names if n.sort == sort and (n.uniform or not uniform)]
        return self.rng.choice(found[-4:] if self.rng.random() < 0.5 else found)

    def small(self):
        return self.constant(self.rng.choice([1, 2, 3, 4, 5, 8, 16, 32, 33, 64]))

    def index_op(self, name, a, b):
        return self.let("index", f"index.{name} {a}, {b} : index", a, b)

    def below(self, limit, uniform=False):
        return self.index_op("rem", self.pick("index", uniform), self.constant(limit))

    def condition(self, uniform=False):
        a = self.pick("index", uniform)
        b = self.rng.choice([self.small, lambda: self.pick("index", uniform)])()
        predicate = self.rng.choice(["ult", "slt", "uge", "sgt", "sle", "eq", "ne"])
        if self.rng.random() < 0.2:  # The border test of a stencil, which wraps below zero.
            a = self.index_op("sub", a, self.small())
            self.names.pop()
        return self.let("flag", f"index.cmp {predicate}, {a}, {b} : index", a, b)

    # Statements

    def arithmetic(self):
        rng, a = self.rng, self.pick("index")
        name = rng.choice(
            ["add", "add", "mul", "div", "rem", "min", "max", "andi", "xori", "shrui"]
        )
        choices = [self.small(), self.small(), self.pick("index"), self.divisor]
        b = rng.choice(
            {"div": choices[1::2], "rem": choices[1::2], "mul": choices[1::2]}.get(name, choices)
        )
        result = self.index_op(name, a, self.constant(rng.randrange(7)) if name == "shrui" else b)
        if name in ("mul", "add") and (self.depth or rng.random() < 0.3):
            self.names.pop()  # Keeps loops from growing a value until it turns negative.
            self.index_op("andi", result, self.constant(0xFFFFF))

    def logic(self):
        a, b, name = self.condition(), self.pick("flag"), self.rng.choice(["andi", "ori", "xori"])
        self.let("flag", f"scalar.{name} {a}, {b} : i1", a, b)

    def integer(self):
        rng, a, b, index = self.rng, self.pick("int"), self.pick("int"), self.pick("index")
        match rng.randrange(5):
            case 0:
                self.let("int", f"index.cast {index} : index to i32", index)
            case 1:
                low = self.let("int", f"scalar.andi {a}, {self.constant(63, 'int')} : i32", a)
                self.let("index", f"index.cast {low} : i32 to index", low)
            case 2:
                self.let("flag", f"scalar.cmpi {rng.choice(['slt', 'ugt'])}, {a}, {b} : i32", a, b)
            case _:
                name = rng.choice([*INTEGER_KINDS, "subi", "shli", "shrsi"])
                self.let("int", f"scalar.{name} {a}, {b} : i32", a, b)

    def choice(self):
        sort = self.rng.choice(self.sorts)
        flag, a, b = self.pick("flag"), self.pick(sort), self.pick(sort)
        self.let(sort, f"scf.select {flag}, {a}, {b} : {type_of(sort)}", flag, a, b)

    def vector(self):
        a, b, x, quad = self.pick("quad"), self.pick("quad"), self.pick("int"), TYPES["quad"]
        match self.rng.randrange(5):
            case 0:
                at = self.below(4)
                self.let("int", f"vector.extract {a}[{at}] : {quad} -> i32", a, at)
            case 1:
                self.let(
                    "quad",
                    f"vector.insert {x} into {a}[{self.rng.randrange(4)}] : i32, {quad}",
                    a,
                    x,
                )
            case 2:
                self.let("int", f"vector.reduce<addi> {a}, {x} : {quad}, i32", a, x)
            case _:
                self.let("quad", f"vector.{self.rng.choice(INTEGER_KINDS)} {a}, {b} : {quad}", a, b)

    def load(self):
        rng, at, view, quad = self.rng, self.pick("index"), f"view<{DATA}xi32>", TYPES["quad"]
        if rng.random() < 0.2:
            mask, other = self.fresh("mask"), self.pick("quad")
            self.lines.append(
                f"{mask} = vector.mask.range [{at} to %end step %c1] : index -> vector<4xi1>"
            )
            self.let(
                "quad",
                f"vector.load.mask %in[{at}], {mask}, {other} : {view}, vector<4xi1>, {quad}",
                at,
                other,
            )
            return
        sort, op = rng.choice([("int", "view.load"), ("int", "view.load"), ("quad", "vector.load")])
        inside = self.let(
            "flag", f"index.cmp ult, {at}, {self.constant(rng.choice([DATA - 3, 90]))} : index", at
        )
        loaded, other, type = self.fresh(sort), self.pick(sort), TYPES[sort]
        self.let(sort, f"scf.if {inside} -> ({type}) {{", at, other)
        self.lines += [
            f"{loaded} = {op} %in[{at}] : {view} -> {type}",
            f"scf.yield {loaded} : {type}",
        ]
        self.lines += ["} else {", f"scf.yield {other} : {type}", "}"]

    def store(self, value=None):
        """Mixes a value into one of this work-item's own output cells."""
        rng, value = self.rng, value or self.pick(self.rng.choice(list(TYPES)))
        word, old, new = (self.fresh("int") for _ in range(3))
        where = rng.choice(
            [
                f"%rows[%id, {rng.randrange(CELLS)}] : {{}}view<[%total]x{CELLS}xi32>",
                f"%columns[{rng.randrange(CELLS)}, %id] : {{}}view<{CELLS}x[%total]xi32>",
            ]
        )
        self.lines += [
            f"{word} = "
            + {
                "index": f"index.cast {value} : index to i32",
                "flag": f"scalar.extui {value} : i1 to i32",
                "int": f"scalar.muli {value}, %k : i32",
                "quad": f"vector.reduce<xori> {value}, %k : vector<4xi32>, i32",
            }[value.sort],
            f"{old} = view.load {where.format('')} -> i32",
            f"{new} = scalar.fmai {old}, %k, {word} : i32",
            f"view.store {new}, {where.format('i32, ')}",
        ]

    def atomic(self):
        at, value, attrs = (
            self.below(self.rng.choice([1, 16])),
            self.pick("int"),
            "ordering = relaxed, scope = device",
        )
        self.lines.append(
            f"view.atomic.reduce<addi> {value}, %bins[{at}] {{{attrs}}} : i32, view<16xi32>"
        )

    def private(self):
        self.lines.append(
            f"view.store {self.pick('int')}, %own[{self.below(4)}] : i32, view<4xi32>"
        )
        self.let("int", f"view.load %own[{self.below(4)}] : view<4xi32> -> i32", uniform=False)

    def share(self):
        if self.together:
            view, at = f"view<{self.items}xi32>", self.below(self.items)
            self.lines += [f"view.store {self.pick('int')}, %lds[%item] : i32, {view}", BARRIER]
            self.let("int", f"view.load %lds[{at}] : {view} -> i32", at)
            self.lines.append(BARRIER)

    def collective(self):
        rng, sort = self.rng, self.rng.choice(["int", "int", "quad"])
        scopes = ["workgroup"] * self.together + ["subgroup"] * self.subgroups
        if not scopes:
            return
        scope, value, kind, type = (
            rng.choice(scopes),
            self.pick(sort),
            rng.choice(INTEGER_KINDS),
            TYPES[sort],
        )
        cluster = rng.choice(["", "cluster_size = 8, ", "cluster_size = 4, cluster_stride = 2, "])
        cluster *= scope == "subgroup"
        match rng.randrange(3 if scope == "workgroup" else 6):
            case 0:
                attrs = f" {{{cluster[:-2]}}}" if cluster else ""
                self.let(
                    sort,
                    f"kernel.{scope}.reduce<{kind}> {value}{attrs} : {type}",
                    uniform=scope == "workgroup",
                )
            case 1:
                way = rng.choice(["forward", "reverse"])
                mode = rng.choice(["inclusive", "exclusive"])
                attrs = f"{cluster}direction = {way}, mode = {mode}"
                self.let(
                    sort, f"kernel.{scope}.scan<{kind}> {value} {{{attrs}}} : {type}", uniform=False
                )
            case 2:
                vote = f"kernel.{scope}.vote.{rng.choice(['any', 'all'])} {self.pick('flag')} : i1"
                self.let("flag", vote, uniform=scope == "workgroup")
            case 3:
                self.let(sort, f"kernel.subgroup.broadcast.first {value} : {type}", uniform=False)
            case _:
                offset, width = (
                    self.constant(rng.choice(x), "int") for x in ([1, 3, 8, 16], [16, self.lanes])
                )
                results, mode = (
                    [self.fresh(sort), self.fresh("flag")],
                    rng.choice(["xor", "up", "down", "index"]),
                )
                self.lines.append(
                    f"{listed(results)} = kernel.subgroup.shuffle<{mode}> "
                    f"{value}, {offset}, {width} : {type}, i32, i32"
                )
                self.names += results

    # Control flow

    def region(self, args, sorts, uniform, ending=lambda: ()):
        known, together = len(self.names), self.together
        self.names += args
        self.depth, self.together = self.depth + 1, together and uniform
        self.statements(self.rng.randrange(1, 6))
        values = [*ending(), *map(self.pick, sorts)]
        if values:
            self.lines.append(f"scf.yield {listed(values)} : {types_of(values)}")
        self.names, self.depth, self.together = self.names[:known], self.depth - 1, together

    def variables(self):
        sorts = self.rng.choices(self.sorts, k=self.rng.randrange(3))
        return sorts, [self.fresh(sort) for sort in sorts]

    def branch(self):
        flag = self.condition(True) if self.rng.random() < 0.3 else self.pick("flag")
        sorts, results = self.variables()
        self.lines.append(
            f"{listed(results)} = scf.if {flag} -> ({types_of(results)}) {{"
            if results
            else f"scf.if {flag} {{"
        )
        self.region([], sorts, flag.uniform)
        if results or self.rng.random() < 0.3:
            self.lines.append("} else {")
            self.region([], sorts, flag.uniform)
        self.lines.append("}")
        self.names += results

    def bounds(self):
        uniform = self.rng.random() < 0.4
        first = self.rng.choice([self.constant(0), self.below(128, uniform)])
        last = self.rng.choice(
            [self.constant(self.rng.choice([0, 96, 128, 130])), self.below(150, uniform)]
        )
        step = self.constant(self.rng.choice([32, 37, 64]))
        if not uniform and self.rng.random() < 0.2:
            step = self.index_op("add", self.below(9), step)
        return first, last, step, first.uniform and last.uniform and step.uniform

    def counted(self):
        first, last, step, uniform = self.bounds()
        (sorts, results), counter = self.variables(), self.fresh("index", uniform)
        args = [self.fresh(sort) for sort in sorts]
        head = f"scf.for {counter} = [{first} to {last} step {step}]"
        carried = bindings(args, map(self.pick, sorts))
        self.lines.append(
            f"{listed(results)} = {head}({carried}) -> ({types_of(args)}) {{"
            if args
            else head + " {"
        )
        self.region([counter, *args], sorts, uniform)
        self.lines.append("}")
        self.names += results

    def repeated(self):
        first, last, step, uniform = self.bounds()
        sorts, _ = self.variables()
        before, after, results = (
            [self.fresh("index", uniform), *map(self.fresh, sorts)] for _ in range(3)
        )
        carried, more = bindings(before, [first, *map(self.pick, sorts)]), self.fresh("flag")
        self.lines += [
            f"{listed(results)} = scf.while({carried}) -> ({types_of(before)}) {{",
            f"{more} = index.cmp slt, {before[0]}, {last} : index",
            f"scf.condition {more}, {listed(before)} : i1, {types_of(before)}",
            f"}} do({', '.join(f'{arg}: {type_of(arg.sort)}' for arg in after)}) {{",
        ]
        self.region(after, sorts, uniform, lambda: [self.index_op("add", after[0], step)])
        self.lines.append("}")
        self.names += results

    def leave(self):
        if self.depth == 0:
            flag = self.condition()
            self.lines.append(f"kernel.exit {flag} : i1")
            self.together &= flag.uniform

    def weights(self):
        weights = {
            self.arithmetic: 8,
            self.logic: 2,
            self.integer: 5,
            self.choice: 2,
            self.vector: 2,
        }
        weights |= {self.load: 4, self.store: 4, self.atomic: 1, self.private: 1, self.share: 2}
        weights |= {self.collective: 3, self.leave: 0.3}
        if self.depth < 3:
            weights |= {self.branch: 3, self.counted: 2, self.repeated: 1}
        return weights

    def statements(self, count):
        weights = self.weights()
        for statement in self.rng.choices(list(weights), list(weights.values()), k=count):
            statement()

    def text(self):
        x, y, z = self.size
        self.divisor = Name("%n", "index", True)
        self.names = [self.divisor, Name("%group", "index", True), Name("%k", "int", True)]
        self.names += [Name(text, "index", False) for text in ("%x", "%y", "%id", "%item")]
        if self.subgroups:
            self.let("index", "kernel.subgroup.id : index", uniform=False)
            self.let("index", "kernel.subgroup.lane.id : index", uniform=False)
        self.let("quad", f"vector.load %in[%id] : view<{DATA}xi32> -> vector<4xi32>", uniform=False)
        self.let("int", f"view.load %in[%id] : view<{DATA}xi32> -> i32", uniform=False)
        self.condition()
        self.statements(self.rng.randrange(4, 16))
        for name in self.names[-5:]:
            self.store(name)
        body = "\n".join([*literals("\n".join(self.lines)), *self.lines])
        return f"""amdgpu.target<{self.chip}> @chip {{subgroup_size = {self.lanes}}}
kernel.def target(@chip) @random() {{
%c1 = index.constant 1 : index
%groups = index.constant {self.groups} : index
%sx = index.constant {x} : index
%sy = index.constant {y} : index
%sz = index.constant {z} : index
kernel.launch.config workgroups(%groups, %c1, %c1) workgroup_size(%sx, %sy, %sz) : index
}} launch(%n: index, %total: index, %k: i32, %data: buffer, %a: buffer, %b: buffer, %c: buffer{self.more_parameters}) {{
%end = index.constant {DATA} : index
%items = index.constant {self.items} : index
%start = index.constant 0 : offset
%lds_bytes = index.constant {4 * self.items} : offset
%own_bytes = index.constant 16 : offset
%x = kernel.workitem.id<x> : index
%y = kernel.workitem.id<y> : index
%z = kernel.workitem.id<z> : index
%sx = kernel.workgroup.size<x> : index
%sy = kernel.workgroup.size<y> : index
%group = kernel.workgroup.id<x> : index
%row = index.madd %z, %sy, %y : index
%item = index.madd %row, %sx, %x : index
%id = index.madd %group, %items, %item : index
%in = buffer.view %data[%start] : buffer -> view<{DATA}xi32>
%rows = buffer.view %a[%start] : buffer -> view<[%total]x{CELLS}xi32>
%columns = buffer.view %b[%start] : buffer -> view<{CELLS}x[%total]xi32>
%bins = buffer.view %c[%start] : buffer -> view<16xi32>
%lds_buffer = buffer.alloca<workgroup> align(16) %lds_bytes : buffer
%lds = buffer.view %lds_buffer[%start] : buffer -> view<{self.items}xi32>
%own_buffer = buffer.alloca<private> align(16) %own_bytes : buffer
%own = buffer.view %own_buffer[%start] : buffer -> view<4xi32>
%blank = vector.splat %k : vector<4xi32>
vector.store %blank, %own[0] : vector<4xi32>, view<4xi32>
{body}
kernel.return
}}
"""

    def run(self, launch, n, *more):
        """What the kernel writes, given a callable for it and its divisor."""
        data = np.random.default_rng(n).integers(-(2**31), 2**31, DATA, dtype=np.int32)
        total = self.groups * self.items
        outputs = [np.zeros(size, np.int32) for size in (total * CELLS, total * CELLS, 16)]
        launch(n, total, 31, data, *outputs, *more)
        return np.concatenate(outputs)


def listed(names):
    return ", ".join(map(str, names))


def types_of(names):
    return ", ".join(type_of(name.sort) for name in names)


def bindings(args, inits):
    return ", ".join(f"{a} = {x} : {type_of(a.sort)}" for a, x in zip(args, inits, strict=True))

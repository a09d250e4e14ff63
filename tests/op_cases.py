"""Cases for every op that runs. Each is offered every type; the verifier says which it takes."""

import math
import re
from itertools import product

from op_trials import Case

from treadle.codegen.math import ULP_BOUNDS
from treadle.loom.dialects import OPS
from treadle.loom.text import parse_text
from treadle.loom.types import SCALARS
from treadle.support.errors import SourceError

TYPES = list(SCALARS)
FLOATS = [name for name in TYPES if SCALARS[name].family == "float"]
INTEGERS = [name for name in TYPES if SCALARS[name].family == "int"]
SIZES = ["i1", "i8", "f16", "i32", "f64"]  # For ops that care only how large an element is.

_INTEGER_KINDS = ["addi", "muli", "minsi", "maxsi", "minui", "maxui", "andi", "ori", "xori"]
_FLOAT_KINDS = ["addf", "mulf", "minimumf", "maximumf", "minnumf", "maxnumf"]
_RELATIONS = ["eq", "ne", *(sign + order for sign in "su" for order in ("lt", "le", "gt", "ge"))]
_ORDERINGS = ["ord", "uno", *(a + b for a in "ou" for b in ("eq", "ne", "lt", "le", "gt", "ge"))]
_CASTS = "index_cast extf fptrunc extsi extui trunci sitofp uitofp fptosi fptoui bitcast"
_VARIANTS = {
    "clampf": [("<ordered>", ""), ("<number>", ""), ("<ieee>", "")],
    "geluf": [("<erf>", ""), ("<tanh>", ""), ("<logistic>", " {scale = 1.702}")],
}
_RELAXED = "{ordering = relaxed, scope = device}"

_DIALECTS = "index scalar vector view buffer scf cfg func kernel encoding"
# These declare or launch kernels, so they are not part of one.
_OUTSIDE = re.compile(r"func\.decl|kernel\.(decl|entry\.decl|dispatch|launch(?!\.config).*)")
REFUSED = [
    *(f"vector.{name}" for name in ("decode", "encode", "transform")),
    *(f"encoding.{name}" for name in ("isa", "matches", "assume.match")),
    *(row.name for row in OPS.rows() if re.match(r"kernel\.(async|cluster|tensor)\.", row.name)),
]


def runnable_rows():
    """The names of the rows that may stand in a kernel that runs."""
    names = {row.name for row in OPS.rows() if row.name.partition(".")[0] in _DIALECTS.split()}
    return {name for name in names if not _OUTSIDE.fullmatch(name)} - set(REFUSED)


def rows_in(text):
    return set(re.findall(r"[a-z]\w*(?:\.\w+)+", text))


def ulps_of(function, type):
    """The math library's bound, plus what the reference's own rounding or NumPy's f64 may add."""
    bits = SCALARS[type].bits
    bound = ULP_BOUNDS.get(function, {}).get(max(bits, 32))
    return 0 if not bound else 1 if bits < 32 else math.ceil(bound + (0.5 if bits == 32 else 3))


def verifies(case):
    types = dict(zip("abc", (spec.partition("/")[0] for spec in case.inputs), strict=False))
    if case.memory:
        types["m"] = f"view<64x16x{case.memory.partition('/')[0]}>"
    parameters = "".join(f", %{name}: {type}" for name, type in types.items())
    types.update(zip("rs", case.results, strict=False))
    text = re.sub(r"\$(\w)", lambda match: types[match[1]], case.text)
    try:
        parse_text(f"func.def @f(%id: index{parameters}) {{\n{text}\nfunc.return\n}}", "f.loom")
    except SourceError:
        return False
    return True


def of_row(row, element):
    """Cases for a lanewise row whose first operand has an element type, legal or not."""
    name, function, is_vector = row.name, row.lanewise, row.name.startswith("vector.")

    def of(element):
        return f"vector<2x{element}>" if is_vector else element

    type, arrow = of(element), " -> $r" * is_vector
    if function in _CASTS.split():
        for target in TYPES:
            yield Case(f"%r = {name} %a : $a to $r", (type,), (of(target),))
    elif function in ("cmpi", "cmpf"):
        for predicate in _RELATIONS if function == "cmpi" else _ORDERINGS:
            yield Case(f"%r = {name} {predicate}, %a, %b : $a{arrow}", (type, type), (of("i1"),))
    elif function in ("isnanf", "isinff", "isfinitef"):
        yield Case(f"%r = {name} %a : $a{arrow}", (type,), (of("i1"),))
    elif function == "select":
        yield Case(f"%r = {name} %c, %a, %b : $r", (type, type, of("i1")), (type,))
    elif function.startswith("bitfield"):
        for other, (offset, width) in product(INTEGERS, [(0, 1), (3, 5), (0, 32)]):
            field = f"{{offset = {offset}, width = {width}}}"
            if function == "bitfield.insert":
                yield Case(f"%r = {name} %a into %b {field} : $a, $r", (of(other), type), (type,))
            else:
                yield Case(f"%r = {name} %a {field} : $a -> $r", (type,), (of(other),))
    elif name == "index.scale":
        yield Case(f"%r = {name} %a, %b : $a, $b -> $r", (type, "offset"), ("offset",))
    else:
        inputs = [type] * len(row.positions)
        if name in ("index.div", "index.rem"):
            inputs = [f"{type}/natural", f"{type}/natural nonzero"]
        elif re.search(r"(div|rem)[su]i", function):
            inputs[1] += "/nonzero"
        operands = ", ".join(["%a", "%b", "%c"][: len(inputs)])
        for variant, attributes in _VARIANTS.get(function, [("", "")]):
            yield Case(
                f"%r = {name}{variant} {operands}{attributes} : $r",
                tuple(inputs),
                (type,),
                ulps=ulps_of(function, element),
                signed_zeros="num" not in function + variant,
            )


def lanewise(dialects, element):
    rows = [row for row in OPS.rows() if row.lanewise and row.name.startswith(dialects)]
    return [case for row in rows for case in of_row(row, element) if verifies(case)]


def _kinds(element):
    return _FLOAT_KINDS if element in FLOATS else _INTEGER_KINDS


def values(t):
    """Constants, and the ops that move or combine the elements of vectors."""
    v2, v3, v4, v6, grid = (f"vector<{n}x{t}>" for n in (2, 3, 4, 6, "2x3"))
    literal = "-0.3" if t in FLOATS else "1" if t in ("i1", "offset") else "-128"
    cases = [
        *(Case(f"%r = {d}.constant {literal} : $r", (), (t,)) for d in ("scalar", "index")),
        Case(f"%r = vector.constant {literal} : $r", (), (v3,)),
        Case("%r = scalar.poison : $r", (), (t,)),
        Case("%r = vector.poison : $r", (), (v3,)),
        Case("%r = vector.splat %a : $r", (t,), (v3,)),
        Case("%r = vector.from_elements %b, %a, %b : $r", (t, t), (v3,)),
        Case("%r = vector.broadcast %a : $a -> $r", (v3,), (grid,)),
        Case("%r = vector.extract %a[1] : $a -> $r", (grid,), (v3,)),
        Case("%r = vector.extract %a[1, %b] : $a -> $r", (grid, "index/0..2"), (t,)),
        Case("%r = vector.insert %b into %a[0] : $b, $r", (grid, v3), (grid,)),
        Case("%r = vector.insert %c into %a[1, %b] : $c, $r", (grid, "index/0..2", t), (grid,)),
        Case("%r = vector.slice %a[1, 1] : $a -> $r", (grid,), (f"vector<1x2x{t}>",)),
        Case("%r = vector.slice %a[%b] : $a -> $r", (v4, "index/0..2"), (v2,)),
        Case("%r = vector.concat<0> %a, %b : $a, $b -> $r", (v3, v3), (v6,)),
        Case(
            f"%e = vector.empty : vector<0x{t}>\n%r = vector.concat<0> %e, %a : vector<0x{t}>, $a -> $r",
            (v3,),
            (v3,),
        ),
        Case("%r = vector.transpose<[1, 0]> %a : $a -> $r", (grid,), (f"vector<3x2x{t}>",)),
        Case("%r = vector.shuffle<[2, 0, 0]> %a : $r", (v3,), (v3,)),
        Case("%r = vector.interleave<0> %a, %b : $a, $b -> $r", (v3, v3), (v6,)),
        Case("%r, %s = vector.deinterleave<0> %a : $a -> $r, $s", (v4,), (v2, v2)),
        Case("%r = vector.iota %a step %b : $r", (t, t), (v3,)),
        Case("%r = vector.mask.range [%a to %b step %c] : $a -> $r", (t, t, t), ("vector<3xi1>",)),
        Case("%r = vector.table.lookup %a[%b] : $a, $b -> $r", (v3, "vector<2xi8>/0..2"), (v2,)),
        Case("%r = vector.dotf %a, %b, %c : $a, $b, $r", (v3, v3, t), (t,)),
        Case(
            "%r = vector.dot2f %a, %b, %c : $a, $b, $r",
            (v4, v4, "vector<2xf32>"),
            ("vector<2xf32>",),
        ),
        Case("%r = scf.select %c, %a, %b : $r", (v2, v2, "i1"), (v2,)),
        Case(
            "%r = scf.lookup %c {0 = (%a), 2 = (%b)} default(%a) : $r", (t, t, "index/0..3"), (t,)
        ),
    ]
    for nan, tie in (("zero", "lower"), ("max", "upper")):
        policy = f"{{nan = {nan}, tie = {tie}}}"
        text = f"%r = vector.table.quantize %a, %b {policy} : $a, $b -> $r"
        cases.append(Case(text, (v2, f"{v3}/-1..1"), ("vector<2xi8>",)))
    for kind in _kinds(t):
        strict = "num" not in kind
        text = f"%r = vector.reduce<{kind}> %a, %b : $a, $r"
        cases.append(Case(text, (v3, t), (t,), signed_zeros=strict))
    text = f"%r = vector.reduce.axes<{_kinds(t)[0]}> %a, %b axes [0] : $a, $r"
    cases.append(Case(text, (grid, v3), (v3,)))
    bits = SCALARS[t].bits
    for other in ("i1", "i8", "i32"):
        total = max(bits, SCALARS[other].bits) * 2
        source, result = (
            f"vector<{total // bits}x{t}>",
            f"vector<{total // SCALARS[other].bits}x{other}>",
        )
        if total // min(bits, SCALARS[other].bits) <= 16:
            cases.append(Case("%r = vector.bitcast %a : $a to $r", (source,), (result,)))
    for width in (1, 3, 4, 12):
        fields, packed = f"vector<8x{t}>", f"vector<{width}xi8>"
        cases.append(Case(f"%r = vector.bitpack<{width}> %a : $a -> $r", (fields,), (packed,)))
        for sign in "us":
            text = f"%r = vector.bitunpack{sign}<{width}> %a : $a -> $r"
            cases.append(Case(text, (packed,), (fields,)))
    return list(filter(verifies, cases))


def packed_dots():
    bytes, words, sums = "vector<8xi8>", "vector<2xi32>", "vector<2xf32>"
    for a, b in product("su", repeat=2):
        text = f"%r = vector.dot4i<{a}8{b}8> %a, %b, %c : $a, $b, $r"
        yield Case(text, (bytes, bytes, words), (words,))
        yield Case(f"%r = vector.dot8i4<{a}4{b}4> %a, %b, %c : $r", (words,) * 3, (words,))
    for a, b in product(("fp8", "bf8"), repeat=2):
        yield Case(f"%r = vector.dot4f8<{a}{b}> %a, %b, %c : $a, $r", (words, words, sums), (sums,))


def accesses(t):
    """Loads and stores, each within its work-item's own row."""
    v, at, mask, offsets = f"vector<3x{t}>", "index/4..8", "vector<3xi1>", "vector<3xi32>/distinct"
    for text, inputs, results in [
        ("%r = view.load %m[%id, %a] : $m -> $r", (at,), (t,)),
        ("view.store %b, %m[%id, %a] : $b, $m", (at, t), ()),
        ("%r = vector.load %m[%id, %a] : $m -> $r", (at,), (v,)),
        ("vector.store %b, %m[%id, %a] : $b, $m", (at, v), ()),
        ("%r = vector.load.mask %m[%id, %a], %c, %b : $m, $c, $r", (at, v, mask), (v,)),
        ("%r = vector.load.expand %m[%id, %a], %c, %b : $m, $c, $r", (at, v, mask), (v,)),
        ("vector.store.mask %b, %m[%id, %a], %c : $b, $m, $c", (at, v, mask), ()),
        ("vector.store.compress %b, %m[%id, %a], %c : $b, $m, $c", (at, v, mask), ()),
        ("%r = vector.gather %m[%id, 4][%a] : $m, $a -> $r", (offsets,), (v,)),
        ("vector.scatter %b, %m[%id, 4][%a] : $b, $m, $a", (offsets, v), ()),
        (
            "%r = vector.gather.mask %m[%id, 4][%a], %c, %b : $m, $a, $c, $r",
            (offsets, v, mask),
            (v,),
        ),
        ("vector.scatter.mask %b, %m[%id, 4][%a], %c : $b, $m, $a, $c", (offsets, v, mask), ()),
    ]:
        yield Case(text, inputs, results, t)


def atomics(t):
    """On a work-item's own row, where old values are certain, and on a cell that all share."""
    v, offsets, mask = f"vector<3x{t}>", "vector<3xi32>/0..2", "vector<3xi1>"
    both = "{failure_ordering = relaxed, scope = device, success_ordering = acq_rel}"
    few = f"{t}/0..1"
    cases = [
        Case(f"%r = view.atomic.load %m[%id, 1] {_RELAXED} : $m -> $r", (), (t,), t),
        Case(f"view.atomic.store %a, %m[%id, 1] {_RELAXED} : $a, $m", (t,), (), t),
        Case(
            f"%r = view.atomic.cmpxchg %a, %b, %m[%id, 1] {both} : $a, $m -> $r",
            (few, t),
            (t,),
            few,
        ),
        Case(
            f"%r = vector.atomic.cmpxchg %a, %b, %m[%id, 1][%c] {both} : $a, $m, $c -> $r",
            (f"{v}/0..1", v, offsets),
            (v,),
            few,
        ),
    ]
    extra = ["xchgf"] if t in FLOATS else ["xchgi", "subi"]
    for kind in [kind for kind in _kinds(t) if not kind.startswith("mul")] + extra:
        strict = "num" not in kind
        text = f"%r = view.atomic.rmw<{kind}> %a, %m[%id, 1] {_RELAXED} : $a, $m -> $r"
        cases.append(Case(text, (t,), (t,), t, signed_zeros=strict))
        if not kind.startswith("xchg"):
            spec = f"{t}/sparse" if kind == "addf" else t
            text = f"view.atomic.reduce<{kind}> %a, %m[%b, 1] {_RELAXED} : $a, $m"
            cases.append(Case(text, (spec, "index/0..30"), (), spec, signed_zeros=strict))
    target = f"<{_kinds(t)[0]}> %a, %m[%id, 1][%b]"
    for text, results in [
        (f"vector.atomic.reduce{target} {_RELAXED} : $a, $m, $b", ()),
        (f"vector.atomic.reduce.mask{target}, %c {_RELAXED} : $a, $m, $b, $c", ()),
        (f"%r = vector.atomic.rmw{target} {_RELAXED} : $a, $m, $b", (v,)),
        (f"%r = vector.atomic.rmw.mask{target}, %c, %a {_RELAXED} : $a, $m, $b, $c, $r", (v,)),
    ]:
        cases.append(Case(text, (v, offsets, mask), results, t))
    return list(filter(verifies, cases))


def buffers():
    """Bytes, views and layouts. %own is where a work-item's row of %m starts in %out."""
    own = "%skip = index.scale %id, %o16 : index, offset -> offset\n%own = index.add %start, %skip : offset\n"
    near = own + "%at = index.add %own, %a : offset\n"
    short = "offset/0..7"
    for text, inputs, results in [
        (near + "%r = buffer.load.i8.u %out[%at]", (short,), ("i32",)),
        (near + "buffer.store.i8 %b, %out[%at]", (short, "i32"), ()),
        *((near + "buffer.fill %c, %out[%at], %b : $c", (short, short, t), ()) for t in SIZES[1:]),
        (near + "buffer.copy %out[%own], %out[%at], %b", (short, short), ()),
        (near + "buffer.copy %out[%at], %out[%own], %b", (short, short), ()),
        (near + "%r = buffer.compare %out[%own], %out[%at], %b", (short, short), ("i32",)),
        ("%r = buffer.length %out", (), ("offset",)),
        (
            "%r, %p, %s = buffer.pack [align(16) %a, align(4) %b] : offset",
            (short, short),
            ("offset",) * 2,
        ),
        (
            near
            + """%v = buffer.view %out[%at] : buffer -> view<2xi32>
            %r = vector.load %v[0] : view<2xi32> -> $r
            view.store %b, %v[1] : i32, view<2xi32>""",
            (short, "i32"),
            ("vector<2xi32>",),
        ),
        (
            own
            + """%p = buffer.assume.alignment %out {minimum_alignment = 8} : buffer
            %q = buffer.assume.noalias %p : buffer
            %g = buffer.assume.memory_space<global> %q : buffer
            %h = buffer.assume.same_root %g, %out : buffer
            %j = index.assume %a [range(%a, 0, 15)] : index
            %k = scalar.assume %b [ne(%b, 0)] : i8
            %v = buffer.view %h[%own] : buffer -> view<16xi8>
            view.prefetch %v[%j] {intent = write, locality = l2} : view<16xi8>
            buffer.fence scope(device) ordering(acq_rel)
            scf.schedule.fence
            view.store %k, %v[%j] : i8, view<16xi8>
            %fine = index.cmp ult, %j, %c16 : index
            kernel.assert %fine : i1""",
            ("index/0..15", "i8/nonzero"),
            (),
        ),
        (
            own
            + """%p = buffer.alloca<private> align(8) %o16 : buffer
            buffer.copy %out[%own], %p[%o0], %o16
            %v = buffer.view %p[%o0] : buffer -> view<4xi32>
            view.store %b, %v[%a] : i32, view<4xi32>
            %r = vector.load %v[0] : view<4xi32> -> $r""",
            ("index/0..3", "i32"),
            ("vector<4xi32>",),
        ),
        (
            own
            + """%x = buffer.view %out[%own] : buffer -> view<16xi8>
            %p = buffer.alloca<private> align(8) %o16 : buffer
            buffer.fill %b, %p[%o0], %o16 : i32
            %y = buffer.view %p[%o0] : buffer -> view<16xi8>
            %u, %v = scf.for %n = [%c0 to %a step %c1](%e = %x : view<16xi8>, %f = %y : view<16xi8>) -> (view<16xi8>, view<16xi8>) {
              scf.yield %f, %e : view<16xi8>, view<16xi8>
            }
            %w = scf.select %c, %u, %v : view<16xi8>
            %r = view.load %w[%a] : view<16xi8> -> i8
            view.store %r, %u[9] : i8, view<16xi8>""",
            ("index/0..3", "i32", "i1"),
            ("i8",),
        ),
    ]:
        yield Case(text, inputs, results, "i8")
    for definition, layout in [
        (
            "%k = encoding.layout.dense : encoding<layout>\n%l = encoding.layout.assume.dense %k : encoding<layout>",
            "%l",
        ),
        (
            "%k = encoding.layout.strided [1, %a] : encoding<layout>\n%l = encoding.layout.assume.strided %k {rank = 2} : encoding<layout>",
            "%l",
        ),
        ("%l = encoding.define #encoding.layout.strided<strides=[2, 3]> : encoding<layout>", "%l"),
        (
            "%k = encoding.layout.strided [2, 3] : encoding<layout>\n%l = encoding.assume.spec %k, #encoding.layout.strided<strides=[2, 3]> : encoding<layout>",
            "%l",
        ),
        ("", "#encoding.layout.strided<strides=[1, 4]>"),
    ]:
        whole, part = f"view<[%a]x4xi8, {layout}>", f"view<2x2xi8, {layout}>"
        text = f"""{own}{definition}
        %v = buffer.view %out[%own] : buffer -> {whole}
        %w = view.refine %v : {whole} -> {whole}
        %t = view.subview %w[1, %b] : {whole} -> {part}
        %r = vector.load %t[0, 0] : {part} -> $r"""
        yield Case(text, ("index/3..4", "index/0..2"), ("vector<2x2xi8>",), "i8")


def calls():
    """Functions, one of them a graph of blocks, and read-only data."""
    yield Case(
        "%r = func.call @digits(%a) : (index) -> (index)",
        ("index/0..5000",),
        ("index",),
        support="""func.def @digits(%n: index) -> (index) {
          %c0 = index.constant 0 : index
          %c10 = index.constant 10 : index
          cfg.br ^test(%n: index, %c0: index)
        ^test(%rest: index, %sum: index):
          %more = index.cmp ne, %rest, %c0 : index
          cfg.cond_br %more, ^add, ^end
        ^add:
          %digit = index.rem %rest, %c10 : index
          %next = index.div %rest, %c10 : index
          %total = index.add %sum, %digit : index
          cfg.br ^test(%next: index, %total: index)
        ^end:
          func.return %sum : index
        }""",
    )
    text = "%p = func.location [#func.location.unknown<>] : buffer\n%r = buffer.load.i8.u %p[%a]"
    yield Case(text, ("offset/0..15",), ("i32",))


def control():
    yield from calls()
    pair = "vector<2xi32>"
    step = "%u = vector.muli %t, %a : $r\n%w = vector.addi %u, %t : $r"
    yield Case(
        f"%r = scf.if %b -> ($r) {{\n%t = vector.negi %a : $r\n{step}\nscf.yield %w : $r\n}} else {{\nscf.yield %a : $r\n}}",
        (pair, "i1"),
        (pair,),
    )
    yield Case(
        f"""%r, %s = scf.for %n = [%b to %c9 step %c](%t = %a : $r, %l = %b : index) -> ($r, index) {{
        {step}
        scf.yield %w, %n : $r, index
        }}""",
        (pair, "index/-3..12", "index/1..4"),
        (pair, "index"),
    )
    yield Case(
        f"""%r, %s = scf.while(%x = %a : $r, %n = %b : index) -> ($r, index) {{
        %go = index.cmp sgt, %n, %c2 : index
        scf.condition %go, %x, %n : i1, $r, index
        }} do(%t: $r, %k: index) {{
        {step}
        %half = index.div %k, %c2 : index
        scf.yield %w, %half : $r, index
        }}""",
        (pair, "index/0..99"),
        (pair, "index"),
    )
    arms = "case 0 {\nscf.yield %a : $r\n}\ncase 2 {\nscf.yield %b : $r\n}\ndefault {\nscf.yield %i7 : $r\n}"
    yield Case(
        f"%r = scf.switch %c -> ($r) {{\n{arms}\n}}", ("i32", "i32", "index/-1..3"), ("i32",)
    )
    for what in (
        "workitem.id",
        "workitem.dispatch.id",
        "workgroup.id",
        "workgroup.size",
        "workgroup.count",
    ):
        for axis in "xyz":
            yield Case(f"%r = kernel.{what}<{axis}> : index", (), ("index",))
    for what in ("id", "count", "size", "lane.id"):
        yield Case(f"%r = kernel.subgroup.{what} : index", (), ("index",))


def _combined(scope, t):
    """Reductions and scans, over floats whose sums and products are exact in any order."""
    scans = [
        f"direction = {d}, mode = {m}"
        for d in ("forward", "reverse")
        for m in ("inclusive", "exclusive")
    ]
    for number, kind in enumerate(_kinds(t)):
        spec = t + {"addf": "/sparse", "mulf": "/sign"}.get(kind, "")
        forms = [("reduce", ""), ("scan", f"{{{scans[number % 4]}}}")]
        if t not in ("f32", "i32"):  # The two combine alike, so one will do for each kind.
            del forms[(number + TYPES.index(t)) % 2]
        if scope == "subgroup" and number == 0 and t in ("f32", "i32"):
            for cluster in ("cluster_size = 8", "cluster_size = 4, cluster_stride = 2"):
                forms += [("reduce", f"{{{cluster}}}"), ("scan", f"{{{cluster}, {scans[3]}}}")]
        for name, attributes in forms:
            text = f"%r = kernel.{scope}.{name}<{kind}> %a {attributes} : $r"
            yield Case(text, (spec,), (t,), signed_zeros=kind not in ("addf", "minnumf", "maxnumf"))
    pair = f"vector<2x{t}>"
    text = f"%r = kernel.{scope}.reduce<{_kinds(t)[2]}> %a : $r"
    yield Case(text, (pair,), (pair,))


def subgroup(t):
    cases = list(_combined("subgroup", t))
    for mode, (type, width) in zip(
        ("xor", "up", "down", "index"),
        [(t, 32), (t, 8), (f"vector<2x{t}>", 16), (t, 16)],
        strict=True,
    ):
        text = f"%r, %s = kernel.subgroup.shuffle<{mode}> %a, %b, %i{width} : $r, i32, i32"
        cases.append(Case(text, (type, "i32/0..17"), (type, "i1")))
        if t in ("f32", "i32"):
            cases.append(Case(text.replace("%b", "%i3"), (type,), (type, "i1")))
    return [
        *cases,
        Case("%r = kernel.subgroup.broadcast %a from %b : $r, i32", (t, "i32/0..40"), (t,)),
        Case("%r = kernel.subgroup.broadcast.first %a : $r", (t,), (t,)),
        Case("%r = kernel.subgroup.match.any %a : $a -> $r", (f"{t}/0..3",), ("i64",)),
        Case(
            "%r, %s = kernel.subgroup.match.all %a : $a -> $r, $s", (f"{t}/sparse",), ("i64", "i1")
        ),
    ]


def votes(scope):
    for spec in ("i1/sparse", "i1/1..1"):
        for question in ("any", "all"):
            yield Case(f"%r = kernel.{scope}.vote.{question} %a : i1", (spec,), ("i1",))
    tally = "ballot" if scope == "subgroup" else "count"
    yield Case(f"%r = kernel.{scope}.vote.{tally} %a : i1 -> $r", ("i1",), ("i64",))
    if scope == "subgroup":
        yield Case("%r = kernel.subgroup.active.mask : $r", (), ("i64",))


def workgroup(t):
    return list(_combined("workgroup", t))


def barriers():
    """Every work-item adds to a cell of workgroup memory, which all then read."""
    fence = "<workgroup> scope(workgroup) ordering(acq_rel)"
    phase = "kernel.barrier.phase"
    yield Case(
        f"""%p = buffer.alloca<workgroup> align(16) %o16 : buffer
        %v = buffer.view %p[%o0] : buffer -> view<4xi32>
        buffer.fill %i0, %p[%o0], %o16 : i32
        kernel.barrier{fence}
        view.atomic.reduce<addi> %a, %v[%b] {{ordering = relaxed, scope = workgroup}} : i32, view<4xi32>
        %f = kernel.barrier.arrive{fence} -> {phase}
        kernel.barrier.wait %f : {phase}
        %r = view.load %v[%b] : view<4xi32> -> i32
        kernel.barrier<workgroup> scope(subgroup) ordering(acq_rel)""",
        ("i32", "index/0..3"),
        ("i32",),
    )


def matrices(lanes, family="gfx11"):
    """Each subgroup has the tile that starts at its first work-item's row of %m."""
    first = "%lane = kernel.subgroup.lane.id : index\n%row = index.sub %id, %lane : index\n"
    shape = "shape [%c16, %c16]"
    for t, total in [
        ("f16", "f32"),
        ("bf16", "f32"),
        ("f16", "f16"),
        ("bf16", "bf16"),
        ("i8", "i32"),
    ]:
        factor = f"vector<16x{t}>"
        sums = f"vector<{256 // lanes * 32 // SCALARS[total].bits}x{total}>"
        if family != "gfx11":
            factor, sums = (f"vector<{256 // lanes}x{element}>" for element in (t, total))
        tagged = "".join(
            f"%{role} = vector.fragment<{role}> %{name} {shape} : ${name}\n"
            for role, name in (("lhs", "a"), ("rhs", "b"), ("init", "c"))
        )
        for flag in ["", "<saturate>"][: 1 + (t == "i8")]:
            text = f"{tagged}%r = vector.mma{flag} %lhs, %rhs, %init : $a, $b, $r"
            yield Case(text, (factor, factor, sums), (sums,))
        if t == "f16":
            role = "lhs" if total == "f32" else "rhs"
            text = f"{tagged}%r = vector.fragment.repack<{role}> %init {shape} : $c -> $r"
            yield Case(text, (factor, factor, sums), (factor,))
        operands = {"f16 f32": ["lhs", "rhs"], "i8 i32": ["rhs"]}.get(f"{t} {total}", [])
        for role, type in [*((role, factor) for role in operands), ("result", sums)]:
            text = f"{first}%r = vector.fragment.load<{role}> %m[%row, 0] {shape} : $m -> $r"
            yield Case(text, (), (type,), t)
            text = f"{first}vector.fragment.store<{role}> %a, %m[%row, 0] {shape} : $a, $m"
            yield Case(text, (type,), (), t)


def exact_matrices(lanes, family):
    """As `matrices`, on numbers whose sums do not round."""
    for case in matrices(lanes, family):
        yield case._replace(inputs=tuple(f"{type}/-3..3" for type in case.inputs))

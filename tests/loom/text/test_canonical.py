"""What the printer changes, and what it keeps."""

import textwrap

import pytest

from treadle.ir.core import Block, Op, Region, Value
from treadle.loom.dialects import OPS
from treadle.loom.text import op_to_text, parse_text, to_text
from treadle.loom.types import F32, I1, INDEX, Encoding, Predicate, Shaped, vector

ARGUMENTS = "%n: index, %x: f32, %c: i1, %v: view<4xf32>"


def function(body):
    return f"func.def @f({ARGUMENTS}) {{\n{textwrap.indent(body, '  ')}\n  func.return\n}}\n"


def formatted(text):
    result = to_text(parse_text(text))
    assert to_text(parse_text(result)) == result
    return result


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("%a=index.add\t%n,\r\n%n:index", "%a = index.add %n, %n : index"),
        ("%a = index.constant 0x10 : index", "%a = index.constant 16 : index"),
        ('%a = scalar.negf<> %x : f32 loc("f":1:2)', "%a = scalar.negf %x : f32"),
        ("%a = scalar.negf<afn|nnan> %x : f32", "%a = scalar.negf<nnan|afn> %x : f32"),
        (
            "%a = scalar.negf<fast> %x : f32",
            "%a = scalar.negf<reassoc|nnan|ninf|nsz|arcp|contract|afn> %x : f32",
        ),
        (
            "view.prefetch %v[ 0 ]{locality=l1,intent=read}:view< 4 x f32 >",
            "view.prefetch %v[0] {intent = read, locality = l1} : view<4xf32>",
        ),
        (
            "%a = view.load %v[0] {} : view<4xf32, #encoding.layout.dense, align(4)> -> f32",
            "%a = view.load %v[0] : view<4xf32> -> f32",
        ),
        ("scf.if %c -> () { scf.yield } else { }", "scf.if %c {\n} else {\n}"),
        (
            "%a, %b = scf.for %i = [%n to %n step %n](%p = %x, %q = %n : f32, index) -> (f32, index)"
            " { scf.yield %p, %q : f32, index }",
            "%a, %b = scf.for %i = [%n to %n step %n](%p = %x : f32, %q = %n : index) -> (f32, index)"
            " {\n  scf.yield %p, %q : f32, index\n}",
        ),
        ("\n\n\nscf.schedule.fence", "\nscf.schedule.fence"),
        (
            "//a\n\n///b  \n// \n\nscf.schedule.fence // c\nscf.schedule.fence",
            "// a\n// /b  \n//\nscf.schedule.fence\n// c\nscf.schedule.fence",
        ),
        (
            "// a\n%a = index.add %n, // b\n%n : index",
            "// a\n// b\n%a = index.add %n, %n : index",
        ),
        ("scf.if %c {\n// a\nscf.yield\n// b\n}", "scf.if %c {\n  // a\n  // b\n}"),
    ],
)
def test_what_changes_in_a_body(written, canonical):
    assert formatted(function(written)) == function(canonical)


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("", ""),
        ("func.decl @a() -> () func.decl @b()", "func.decl @a()\n\nfunc.decl @b()\n"),
        ("// top\n\n\n// a\n\nfunc.decl @a() // end", "// top\n\n// a\nfunc.decl @a()\n\n// end\n"),
        ("\n// a\n\nfunc.decl @a()", "// a\nfunc.decl @a()\n"),
        (
            "// q\n#q = #ggml.q4_k\n\nfunc.decl @a(%t: tensor<256xf32, #ggml.q4_k>)",
            "// q\n#q = #ggml.q4_k\nfunc.decl @a(%t: tensor<256xf32, #q>)\n",
        ),
        (
            r'func.decl export("\u00e9\/\u0001\n", {b = word, a = [1]}) @a(f32)',
            'func.decl export("é/\\u0001\\n", {a = [1], b = "word"}) @a(%0: f32)\n',
        ),
        (
            "pass.pipeline<module> @p { pass.for<func> { pass.run<cse> {a = 1} } }",
            "pass.pipeline<module> @p pipeline {\n  for func {\n    cse(a = 1)\n  }\n}\n",
        ),
    ],
)
def test_what_changes_at_the_top_level(written, canonical):
    assert formatted(written) == canonical


@pytest.mark.parametrize(
    "text",
    [
        *(function(f"%a = scalar.constant {x} : f32") for x in ("0.1", "1e-5", "0x1.8p1", "-inf")),
        function("%a = scalar.constant true : i1\n%b = scalar.constant 1 : i1"),
        function("scf.if %c {\n  %n = index.add %n, %n : index\n}\n%7 = index.add %n, %n : index"),
        function("scf.while {\n  scf.condition %c : i1\n} do {\n  scf.yield\n}"),
        function("scf.if %c {\n  scf.schedule.fence\n\n  // last\n}"),
        function("scf.for %i = [%n to %n step %n] pipeline(%n) unroll(%n) schedule(linear) {\n}"),
        function(
            "%w = view.refine %v : view<4xf32> -> view<[%n]xf32>\n"
            "%m, %u = scf.for %i = [%n to %n step %n](%k = %n : index, %t = %w : view<[%n]xf32>)"
            " -> (index, view<[%m]xf32>) {\n  scf.yield %k, %t : index, view<[%k]xf32>\n}"
        ),
        "// only a comment\n",
        "kernel.decl @k(%n: index) launch(%n: index)\n",
        "kernel.decl @k(%n$14: index) launch(%n$16: index) where [range(%n$16, 1, 4)]\n",
        "func.decl @f(%v: view<[%n]xf32>, %n: index) -> (%m: index, view<[%m]xf32>)\n",
        "func.decl @f(%t: tensor<4xf32>) -> (%t as tensor<4xf32>)\n",
        "func.decl @f(%v: view<4x4xf32, #encoding.layout.strided<strides=[1, 4]>, align(2)>)\n",
        "global.variable @g : tile<[%m]xf32> where [mul(%m, 4)]\n",
        "check.case @c {\n  check.return\n}\n\ncheck.benchmark<@c> @b {}\n",
        "func.def @f() {\n^start:\n  cfg.br ^end\n\n// out\n^end:\n  func.return\n}\n",
    ],
)
def test_what_is_kept(text):
    assert formatted(text) == text


def test_fields_have_their_documented_form():
    body = (
        "%a = index.assume %n [range(%n, 0, 3)] : index\n"
        "%l = encoding.define #encoding.layout.strided<strides=[2]> : encoding<layout>\n"
        "scf.if %c {\n  view.store<volatile> %x, %v[%a] : f32, view<4xf32>\n}"
    )
    (op,) = parse_text(function(body)).ops
    n, x, _, v = op.regions[0].entry.args
    assume, define, branch, _ = op.regions[0].entry.ops
    store, end = branch.regions[0].entry.ops
    assert op.attrs == {"symbol": "f", "result_types": ()}
    assert assume["predicates"] == (Predicate("range", (n, 0, 3)),)
    assert define["spec"] == Encoding("encoding.layout.strided", (("strides", (2,)),))
    assert store.operands == [x, v]
    assert store.attrs == {"flags": ("volatile",), "indices": (assume.result,)}
    assert end.name == "scf.yield"


def built(args, ops):
    body = Region(Block(args, [*ops, OPS["func.return"].create()]))
    return OPS["func.def"].create((), [body], symbol="f", result_types=())


def negated(value, name):
    op = OPS["scalar.negf"].create([F32], input=value)
    op.result.name = name
    return op


def test_built_values_get_names_that_keep_the_meaning():
    x, condition = Value(F32, "x"), Value(I1)
    shadow = negated(x, "x")
    inner = [shadow, negated(x, None), OPS["scf.yield"].create()]
    branch = OPS["scf.if"].create((), [Region(Block((), inner))], condition=condition)
    text = op_to_text(built([x, condition], [branch, negated(x, "x")]))
    assert text == (
        "func.def @f(%x: f32, %0: i1) {\n"
        "  scf.if %0 {\n"
        "    %x_1 = scalar.negf %x : f32\n"
        "    %1 = scalar.negf %x : f32\n"
        "  }\n"
        "  %x_2 = scalar.negf %x : f32\n"
        "  func.return\n"
        "}"
    )
    assert formatted(text) == text + "\n"


def test_values_in_types_and_free_values_print_under_distinct_names():
    first, second = Value(INDEX, "n"), Value(INDEX, "n")
    view = Value(Shaped("view", [first, second], F32), "v")
    op = OPS["view.load"].create([F32], view=view, indices=(0, second))
    assert op_to_text(op) == "%0 = view.load %v[0, %n] : view<[%n_1]x[%n]xf32> -> f32"


def test_the_generic_form_shows_every_field():
    x = Value(F32, "x")
    extra = negated(x, "y")
    extra.attrs["note"] = {"from": (x, -0.0, b"\x01", "a")}
    assert op_to_text(extra) == (
        '%y = "scalar.negf"(%x) {note = {from = [%x, -0.0, bytes("01"), "a"]}} : f32'
    )
    constant = Op(OPS["wave.constant"], (), [vector(2, F32)], {"values": (1.0, 2.0)})
    assert op_to_text(constant) == '%0 = "wave.constant"() {values = [1.0, 2.0]} : vector<2xf32>'

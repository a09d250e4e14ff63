"""Wrong source. Each line has the expected code, then the text, with `«` before the token at fault.

A text that does not start with a symbol's op is the body of a function.
"""

import re

import pytest

from treadle.loom.dialects import OPS
from treadle.loom.text import parse_text
from treadle.support.errors import SourceError, Unsupported

ARGUMENTS = (
    "%n: index, %o: offset, %i: i32, %x: f32, %c: i1, %b: buffer, %w: view<4xf32>, "
    "%t: view<4x4xi32>, %v: vector<4xf32>, %p: vector<4xi32>, %m: vector<4xi1>, %g: vector<2x2xf32>"
)
HOST = (
    "%1 = index.constant 1 : index "
    "kernel.launch.config workgroups(%1, %1, %1) workgroup_size(%1, %1, %1) : index"
)
KERNEL = f"kernel.def @k() {{ {HOST} }} launch(%x: f32, %c: i1) {{"
CASE = "kernel.decl @k(%n: index) launch(%x: f32, %b: buffer) check.case @c { " + (
    "%n = check.literal value(1) : index %x = check.literal value(1.0) : f32 "
    "%t = check.generate.fill value(1.0) : tensor<4xf32>"
)
ATOMIC = "{ordering = relaxed, scope = device}"

FAULTS = f"""
PARSE/001 %a = index.add %n, «%nn : index
PARSE/001 %a = buffer.view %b[%o] : buffer -> view<[«%k]xf32>
PARSE/001 scf.if %c {{ %a = index.constant 1 : index }} %d = index.add «%a, %n : index
PARSE/002 «%n = index.constant 1 : index
PARSE/003 %a = index.add %n «%n : index
PARSE/003 %a = vector.splat %x : «vector<f32>
PARSE/025 %a = vector.splat %x : vector<«?xf32>
PARSE/005 %a = func.location [#func.location.file<«"a>] : buffer
PARSE/006 %a = «index.ad %n, %n : index
PARSE/006 %a = «wave.address %b : i64
PARSE/007 %a = scalar.poison : «float
PARSE/007 %a = vector.splat %x : vector<4x«f33>
PARSE/008 %a = encoding.define «#ggml.q9 : encoding<schema>
PARSE/009 «index.add %n, %n : index
PARSE/009 «%a = view.store %x, %w[0] : f32, view<4xf32>
PARSE/009 «%a = scf.if %c {{ }}
PARSE/010 scf.yield %x, %x : «f32
PARSE/013 %a = index.assume %n [«below(%n, 1)] : index
PARSE/015 %a = index.constant «0xFFFFFFFFFFFFFFFF : index
PARSE/016 %a = scalar.constant «1. : f32
PARSE/017 %a = index.cmp «lt, %n, %n : index
PARSE/018 %a = scalar.negf<«quick> %x : f32
PARSE/018 %a = view.load %w[0] {{«cache = 1}} : view<4xf32> -> f32
PARSE/020 view.prefetch %w[0] {{intent = read, «intent = read}} : view<4xf32>
PARSE/023 func.decl export(«"\\ud800") @f()
PARSE/024 «%é = index.constant 1 : index
PARSE/025 %a = index.constant 1 : index «;
PARSE/031 %a = index.assume %n [«range(%n, 1)] : index
PARSE/032 cfg.br «^nowhere ^here:
PARSE/033 cfg.br ^a ^a: cfg.br ^a «^a:
LIMIT/002 %a = vector.splat %x : «vector<{"1x" * 16}f32>
LIMIT/003 %a = vector.splat %x : «vector<65537xf32>
TYPE/001 %a = view.load %w[0] : «view<8xf32> -> f32
TYPE/001 %a = index.add %n, «%o : index
TYPE/001 %a = scf.select %c, %x, «%i : f32
TYPE/001 %a = scf.for %k = [%n to %n step %n](%s = «%x : f32) -> (i32) {{ scf.yield %i : i32 }}
TYPE/002 %a = view.load %w[0] : view<4xf32> -> «i32
TYPE/002 %a = vector.splat %x : «vector<4xf16>
TYPE/003 %a = scalar.addf %x, «%i : f32
TYPE/003 %a = scalar.addi «%n, %n : index
TYPE/003 %a = vector.addi «%v, %v : vector<4xf32>
TYPE/003 %a = buffer.view %b[«%n] : buffer -> view<4xf32>
TYPE/003 %a = buffer.view %b[%o] : buffer -> view<[«%x]xf32>
TYPE/003 %a = view.load %w[«%i] : view<4xf32> -> f32
TYPE/003 %a = vector.reduce<addi> «%v, %x : vector<4xf32>, f32
TYPE/003 view.atomic.reduce<addf> «%i, %t[0, 0] {ATOMIC} : i32, view<4x4xi32>
TYPE/003 scf.if «%i {{ }}
TYPE/003 %a = scalar.assume %x [lt(%i, «%b)] : f32
TYPE/004 %a = scalar.extf %x : f32 to «f16
TYPE/004 %a = index.cast %i : i32 to «i64
TYPE/004 %a = vector.bitcast %p : vector<4xi32> to «vector<4xi8>
TYPE/004 %a = vector.bitunpacku<4> %p : vector<4xi32> -> «vector<16xi8>
TYPE/004 %a = vector.concat<0> %v, %v : vector<4xf32>, vector<4xf32> -> «vector<7xf32>
TYPE/004 %a = vector.extract %g[0] : vector<2x2xf32> -> «f32
TYPE/004 %a = vector.load %w[0] : view<4xf32> -> «vector<2x2xf32>
TYPE/005 %a = scalar.constant «1 : f32
TYPE/005 %a = index.constant «1.5 : index
TYPE/005 %a = «scalar.geluf<logistic> %x : f32
TYPE/005 view.atomic.store %i, %t[0, 0] «: i32, view<4x4xi32>
TYPE/009 %a = scf.if %c -> (f32) {{ scf.yield «%i : i32 }} else {{ scf.yield %x : f32 }}
SHAPE/001 %a = view.refine %w : view<4xf32> -> «view<8xf32>
SHAPE/001 %l = encoding.layout.strided [1] : encoding<layout> \
%a = buffer.view %b[%o] : buffer -> view<4x4xf32, «%l>
SHAPE/002 %a = vector.select «%m, %g, %g : vector<2x2xf32>
SHAPE/002 %a = vector.transpose<[0]> %v : vector<4xf32> -> «vector<2xf32>
SHAPE/004 %a = vector.broadcast %v : vector<4xf32> -> «vector<4x2xf32>
SUBRANGE/001 %a = view.load «%t[0] : view<4x4xi32> -> i32
SUBRANGE/002 %a = vector.interleave<«1> %v, %v : vector<4xf32>, vector<4xf32> -> vector<8xf32>
SUBRANGE/004 %a = view.load %w[«4] : view<4xf32> -> f32
SUBRANGE/004 vector.store %v, %w[«1] : vector<4xf32>, view<4xf32>
SUBRANGE/004 %a = vector.extract %v[«-1] : vector<4xf32> -> f32
SUBRANGE/004 %a = vector.shuffle<«[0, 1, 2, 4]> %v : vector<4xf32>
STRUCTURE/005 func.def @f() {{ %a = «index.constant 1 : index }}
STRUCTURE/006 «scf.if %c {{ cfg.br ^a ^a: }}
STRUCTURE/008 %a = scf.if %c -> (f32) {{ «scf.yield }} else {{ scf.yield %x : f32 }}
STRUCTURE/011 func.decl @f() %a = «index.constant 1 : index
STRUCTURE/012 func.return «scf.schedule.fence
STRUCTURE/013 %a = «scf.if %c -> (f32) {{ scf.yield %x : f32 }}
STRUCTURE/013 %a = «vector.from_elements %x : vector<2xf32>
STRUCTURE/014 %a = scalar.constant «255 : i8
STRUCTURE/014 %a = index.constant «-1 : offset
STRUCTURE/014 %a = buffer.alloca<workgroup> align(«3) %o : buffer
STRUCTURE/014 %a = scalar.bitfield.extractu %i {{offset = 30, «width = 4}} : i32 -> i32
STRUCTURE/014 %a = index.assume %n [range(%n, 5, «1)] : index
STRUCTURE/014 «scf.switch %n {{ case 1 {{ }} case 1 {{ }} default {{ }} }}
STRUCTURE/014 config.def @a = «9 : %v: index where [lt(%v, 3)]
STRUCTURE/014 {KERNEL} kernel.barrier<workgroup> scope(workgroup) \
ordering(«release) kernel.return }}
STRUCTURE/017 func.def pure @f(%w: view<f32>) \
{{ %a = «view.load %w[] : view<f32> -> f32 func.return }}
STRUCTURE/018 scf.if %c {{ «func.return }}
STRUCTURE/025 «cfg.br ^a ^a(%y: f32):
STRUCTURE/026 cfg.br ^a(«%i: i32) ^a(%y: f32):
STRUCTURE/029 %a = «kernel.workitem.id<x> : index
STRUCTURE/029 %a = «check.literal value(1) : i32
STRUCTURE/029 scf.schedule.fence «func.decl @g()
STRUCTURE/029 {KERNEL} scf.if %c {{ «kernel.exit %c : i1 }} kernel.return }}
STRUCTURE/029 kernel.def @k() {{ %a = «kernel.subgroup.size : index {HOST} }} \
launch() {{ kernel.return }}
STRUCTURE/052 kernel.def @k(%w: view<f32>) {{ %a = «view.load %w[] : view<f32> -> f32 {HOST} }} \
launch() {{ kernel.return }}
STRUCTURE/055 func.def @f() {{ ^a: cfg.br «^a }}
DOMINANCE/001 cfg.cond_br %c, ^a, ^z ^a: %k = index.constant 1 : index cfg.br ^z \
^z: %a = index.add «%k, %k : index
DOMINANCE/001 cfg.cond_br %c, ^a, ^z ^a: %k = index.constant 1 : index cfg.br ^z \
^z: %a = buffer.view %b[%o] : buffer -> view<[«%k]xf32>
SYMBOL/002 func.call «@g() : ()
SYMBOL/003 func.call @f2() : () %a = config.get «@f2 : index
SYMBOL/005 func.decl @f() config.decl «@f : index
TYPE/001 func.def @f(%x: f32) -> (i32) {{ func.return «%x : f32 }}
TYPE/001 config.decl @a : i32 func.def @f() {{ %a = config.get @a : «index func.return }}
TYPE/001 template.decl @t(%x: f32) template.ukernel<@t> @u(«%x: f16)
TYPE/001 func.decl @g(%n: index, %v: view<[%n]xf32>) func.def @f(%n: index, %v: view<4xf32>) \
{{ func.call @g(%n, «%v) : (index, view<4xf32>) func.return }}
STRUCTURE/013 {CASE} kernel.launch «@k(%x, %t) : (f32, tensor<4xf32>) check.return }}
STRUCTURE/013 {CASE} kernel.launch «@k[%n](%x) : [index](f32) check.return }}
TYPE/001 {CASE} kernel.launch @k[%n](«%t, %x) : [index](tensor<4xf32>, f32) check.return }}
TYPE/001 {CASE} check.expect.equal actual(%t) expected(«%x) : tensor<4xf32> check.return }}
ENCODING/012 %a = encoding.define #ggml.q4_k : «encoding<layout>
AMDGPU/026 amdgpu.target<gfx942> @t {{«subgroup_size = 32}}
"""


def whole(text):
    first = OPS.find(re.match(r"[\w.]*", text)[0])
    if first and "@symbol" in (first.format or ""):
        return text
    return f"func.decl @f2()\nfunc.def @f({ARGUMENTS}) {{\n{text}\nfunc.return\n}}"


def error_of(text):
    with pytest.raises(SourceError) as caught:
        parse_text(whole(text), "wrong.loom")
    return caught.value


@pytest.mark.parametrize("line", FAULTS.strip().split("\n"), ids=lambda line: line[:14])
def test_the_code_and_the_place(line):
    code, text = line.split(" ", 1)
    clean = text.replace("«", "")
    error = error_of(clean)
    assert (error.code, error.span.start) == (code, whole(clean).index(clean) + text.index("«"))


def test_a_message_in_full():
    assert str(error_of("%y = scalar.addf %x, %i : f32")) == (
        "wrong.loom:3:22: error: %i has type i32, but scalar.addf wants a float [TYPE/003]\n"
        "%y = scalar.addf %x, %i : f32\n"
        "                     ^~"
    )


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("%a = scalar.adf %x, %x : f32", "scalar.addf"),
        ("%a = scalar.select %c, %x, %x : f32", "scf.select"),
        ("%total = scalar.negf %x : f32 %a = scalar.negf %totl : f32", "%total"),
        ("%a = scalar.poison : indx", "index"),
        ("func.call @f22() : ()", "@f2"),
    ],
)
def test_suggestions(text, meant):
    assert error_of(text).message.endswith(f"did you mean '{meant}'?")


@pytest.mark.parametrize("name", ["low.func.def", "pipeline.def", "pool.pin", "group.create"])
def test_other_dialects_are_refused_by_name(name):
    error = error_of(name)
    assert isinstance(error, Unsupported)
    assert name in error.message


def test_nesting_has_a_limit():
    parse_text(whole("scf.if %c { " * 63 + "} " * 63))
    assert error_of("scf.if %c { " * 64 + "} " * 64).code == "LIMIT/001"
    for opening in ("[", "{a = ", "#ggml.q4_k<a="):
        assert error_of(f'func.decl export("a", {{a = {opening * 5000}').code == "LIMIT/001"
    assert error_of(f"func.decl @f(%a: {'a.b<' * 5000}").code == "LIMIT/001"


def test_a_truncated_file_points_after_its_last_token():
    error = error_of("func.def @f() {\n  func.return\n\n")
    assert str(error.span) == "wrong.loom:2:14"
    assert error.message.startswith("found the end of the file, wanted '}'")

import struct

import numpy as np
import pytest
from sketches import sketch

from treadle import Error
from treadle.devices import Library, device_named
from treadle.loom.specialize import specialize
from treadle.loom.text import op_to_text, parse_text


def kernel(symbols, body, parameters="", config=None, **launch):
    return specialize(parse_text(symbols + sketch(body, parameters, **launch)), "k", config or {})


def ops(kernel, name):
    return [op for op in kernel.op.walk() if op.name == name]


def constant(value):
    return value.op["value"]


TILE = "config.decl @tile : %v: index where [range(%v, 1, 64), pow2(%v)]\n"
SCRATCH = """
%tile = config.get @tile : index
%size = kernel.workgroup.size<x> : index
%lanes = kernel.subgroup.size : index
%count = index.madd %tile, %size, %lanes : index
%n = index.assume %count [mul(%count, 2)] : index
%bytes = index.scale %n, %o4 : index, offset -> offset
%total, %first, %second = buffer.pack [align(4) %o5, align(16) %bytes] : offset
%memory = buffer.alloca<workgroup> align(16) %total : buffer
%view = buffer.view %memory[%second] : buffer -> view<[%n]xf32>
%row = vector.load %view[0] : view<[%n]xf32> -> vector<[%tile]xf32>
"""


def test_sizes_become_constants_and_loads_stay():
    made = kernel(TILE, SCRATCH, config={"@tile": "2"}, size=5, lanes=64)
    [alloca], [view], [load] = (
        ops(made, n) for n in ("buffer.alloca", "buffer.view", "vector.load")
    )
    assert constant(alloca["byte_length"]) == 320  # 16 + 74 * 4, rounded up to 16.
    assert constant(view["byte_offset"]) == 16
    assert (str(view.result.type), str(load.result.type)) == ("view<74xf32>", "vector<2xf32>")
    assert (made.subgroup_size, made.chip) == (64, "gfx11-generic")
    assert not ops(made, "index.assume")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "@k uses config @tile, which has no value; give --config=tile=VALUE"),
        ({"tile": 128}, r"is 128, but must satisfy range\(%v, 1, 64\)"),
        ({"tile": 6}, "must satisfy pow2"),
        ({"tile": "big"}, r"must be an integer \(index\), not 'big'"),
    ],
)
def test_wrong_config(config, message):
    with pytest.raises(Error, match=message):
        kernel(TILE, SCRATCH, config=config)


@pytest.mark.parametrize(("config", "value"), [({"unused": []}, 1.5), ({"gain": "2"}, 2.0)])
def test_a_given_value_overrides_a_definition(config, value):
    made = kernel("config.def @gain = 1.5 : f32\n", "%g = config.get @gain : f32", config=config)
    assert [op["value"] for op in ops(made, "scalar.constant")] == [value]


@pytest.mark.parametrize(
    ("record", "lanes"),
    [("<gfx942> @t", 64), ("<gfx1201> @t", 32), ("<gfx1201> @t {subgroup_size = 64}", 64)],
)
def test_subgroup_size_of_a_target(record, lanes):
    text = f"""amdgpu.target{record}
    kernel.def target(@t) @k() {{
      %n = target.subgroup.size : index
      kernel.launch.config workgroups(%n, %n, %n) workgroup_size(%n, %n, %n) : index
    }} launch() {{ kernel.return }}"""
    made = specialize(parse_text(text), "@k")
    assert made.subgroup_size == constant(made.host.ops[-1].operands[0]) == lanes


@pytest.mark.parametrize(
    "body",
    [
        "scf.if %on { CALL }",
        "%n = index.cast %on : i1 to index\nscf.for %j = [%c0 to %n step %c1] { CALL }",
        "%n = index.cast %on : i1 to index\nscf.switch %n { case 0 { } default { CALL } }",
        "cfg.cond_br %on, ^a, ^b\n^a:\nCALL\ncfg.br ^b\n^b:",
        "%t = index.cmp eq, %c0, %c0 : index\n%off = scalar.xori %on, %t : i1\n"
        "kernel.exit %off : i1\nCALL",
    ],
    ids=["if", "for", "switch", "cfg", "exit"],
)
def test_a_declaration_needs_a_definition_only_where_it_is_reached(body):
    symbols = "config.decl @on : i1\nfunc.decl @absent()\n"
    body = "%on = config.get @on : i1\n" + body.replace("CALL", "func.call @absent() : ()")
    assert [op.name for op in kernel(symbols, body, config={"on": False}).body.ops] == [
        "kernel.return"
    ]
    with pytest.raises(Error, match="@k uses @absent, which is declared but not defined"):
        kernel(symbols, body, config={"on": True})


def test_a_constant_passes_through_a_join_that_folds():
    body = """
    %small = index.cmp slt, %c1, %c2 : index
    cfg.cond_br %small, ^a, ^b
    ^a:
    cfg.br ^join(%c4: index)
    ^b:
    cfg.br ^join(%c8: index)
    ^join(%n: index):
    %v = vector.constant 0.0 : vector<[%n]xf32>
    """
    assert ops(kernel("", body), "vector.constant")[0].result.type.shape == (4,)


def test_faults_stay_for_the_devices_to_report():
    body = "%q = index.div %c1, %c0 : index\n%a = index.assume %c4 [lt(%c4, 4)] : index"
    made = kernel("", body)
    assert len(ops(made, "index.div")) == len(ops(made, "index.assume")) == 1


BOUNDED = """
func.def @double(%x: index) -> (%y: index) where [lt(%x, 10), lt(%y, 12)] {
  %sum = index.add %x, %x : index
  func.return %sum : index
}
"""


@pytest.mark.parametrize(("argument", "claim"), [(10, "10"), (6, "12")])
def test_a_callee_is_held_to_its_where(argument, claim):
    function = Library(parse_text(BOUNDED), device_named("reference")).function("double")
    assert function(5) == (10,)
    with pytest.raises(Error, match=rf"lt\(%\w+, {claim}\)"):
        function(argument)


def test_read_only_data_and_global_constants():
    text = """
    global.rodata.def @table = bytes("0a0b0c")
    global.constant @bias : i32 = 100
    func.def @f(%at: offset) -> (i32) {
      %table = global.load @table : buffer
      %bias = global.load @bias : i32
      %byte = buffer.load.i8.u %table[%at]
      %sum = scalar.addi %byte, %bias : i32
      func.return %sum : i32
    }"""
    assert Library(parse_text(text), device_named("reference")).function("f")(2) == (112,)


def test_a_location_is_read_only_data():
    nodes = (
        '#func.location.file<"a.cc", range = [12, 3, 12, 28], synthetic = true, text = bytes("78"),'
        " fields = [#func.location.field<result, index = 5, range = [1, 2, 3, 4]>]>,"
        '#func.location.unknown<>, #func.location.opaque<"n", data = bytes("79")>,'
        '#func.location.tagged<7, data = bytes("7a")>, #func.location.fused<[0, 3]>'
    )
    [data] = ops(kernel("", f"%at = func.location [{nodes}] : buffer"), "wave.data")
    assert struct.unpack("<4s3I20I10I4s6Is4I2s4Is2I", data["contents"]) == (
        *(b"LLOC", 1, 208, 5),
        *(0x101, 96, 40, 0, 0, 0, 0, 0, 3, 165, 16, 0, 4, 183, 16, 0, 2, 200, 8, 0),
        *(136, 4, 12, 3, 12, 28, 140, 1, 164, 1, b"a.cc", 1, 5, 1, 2, 3, 4, b"x"),
        *(181, 1, 182, 1, b"ny"),
        *(7, 2**32 - 1, 199, 1, b"z"),
        *(0, 3),
    )


def test_returns_that_differ_in_a_named_size():
    text = """
    func.def @rows(%b: buffer, %wide: i1) -> (%n: index, view<2x[%n]xi32>) {
      %o = index.constant 0 : offset
      cfg.cond_br %wide, ^wide, ^narrow
    ^wide:
      %c5 = index.constant 5 : index
      %w = buffer.view %b[%o] : buffer -> view<2x[%c5]xi32>
      func.return %c5, %w : index, view<2x[%c5]xi32>
    ^narrow:
      %c3 = index.constant 3 : index
      %v = buffer.view %b[%o] : buffer -> view<2x[%c3]xi32>
      func.return %c3, %v : index, view<2x[%c3]xi32>
    }
    func.def @f(%b: buffer, %wide: i1) -> (i32) {
      %n, %v = func.call @rows(%b, %wide) : (buffer, i1) -> (index, view<2x[%n]xi32>)
      %x = view.load %v[1, 0] : view<2x[%n]xi32> -> i32
      func.return %x : i32
    }"""
    function = Library(parse_text(text), device_named("reference")).function("f")
    assert [function(np.arange(10, dtype=np.int32), wide) for wide in (0, 1)] == [(3,), (5,)]


def calls(name, *callees):
    body = "".join(f"func.call @{callee}() : ()\n" for callee in callees)
    return f"func.def @{name}() {{\n{body}func.return\n}}\n"


@pytest.mark.parametrize(
    ("symbols", "message"),
    [
        (calls("f0", "g") + calls("g", "f0"), "recursion is not supported: @f0 -> @g -> @f0"),
        (
            "".join(calls(f"f{n}", *[f"f{n + 1}"] * 2) for n in range(40)) + calls("f40"),
            "more than the limit of 100,000 ops",
        ),
        (
            "".join(calls(f"f{n}", f"f{n + 1}") for n in range(400)) + calls("f400"),
            "nest more than 100 deep",
        ),
        ('func.decl import("host") @f0()\n', "run-time import @f0"),
        (
            "global.variable @g : i32\nfunc.def @f0() { %v = global.load @g : i32\nfunc.return }\n",
            "global.variable @g is not supported",
        ),
    ],
    ids=["recursion", "size", "depth", "import", "variable"],
)
def test_refusals(symbols, message):
    with pytest.raises(Error, match=message):
        kernel(symbols, "func.call @f0() : ()")


def test_a_vector_extent_must_be_constant():
    with pytest.raises(Error, match=r"extent %n of vector<\[%n\]xf32> must be a constant"):
        kernel("", "%v = vector.constant 0.0 : vector<[%n]xf32>", "%n: index")


def test_the_module_is_left_as_it_was():
    body = f"kernel.exit %p : i1\n{SCRATCH}%d = func.call @double(%id) : (index) -> (index)"
    module = parse_text(TILE + BOUNDED + sketch(body, "%p: i1", size=4))
    before = list(map(op_to_text, module.ops))
    made = specialize(module, "k", {"tile": 4})
    assert list(map(op_to_text, module.ops)) == before
    assert not {*made.op.walk()} & {inner for op in module.ops for inner in op.walk()}


@pytest.mark.parametrize(
    ("size", "line", "message"),
    [
        (2, "%r = vector.extract %v[3] : $v -> f32", "SUBRANGE"),
        (2, "%r = vector.slice %v[0] : $v -> vector<4xf32>", "SUBRANGE"),
        (2, "%r = vector.concat<0> %v, %v : $v, $v -> vector<6xf32>", "wanted vector<4xf32>"),
        (2, "%r = vector.broadcast %v : $v -> vector<6xf32>", "SHAPE"),
        (3, "%r, %s = vector.deinterleave<0> %v : $v -> vector<2xf32>, vector<2xf32>", "an even"),
        (2**40, "", "more elements than the limit"),
    ],
)
@pytest.mark.parametrize("in_callee", [False, True])
def test_vector_extents_are_verified_once_they_are_known(size, line, message, in_callee):
    symbols = "config.decl @size : index\n"
    if in_callee:
        symbols += f"func.def @f(%n: index, %v: $v) {{\n{line}\nfunc.return\n}}\n"
        line = "func.call @f(%n, %v) : (index, $v)"
    body = f"%n = config.get @size : index\n%v = vector.constant 1.0 : $v\n{line}"
    module = parse_text((symbols + sketch(body, "")).replace("$v", "vector<[%n]xf32>"))
    with pytest.raises(Error, match=message):
        specialize(module, "k", {"size": size})


def test_a_where_on_a_result_is_assumed_after_the_call():
    half = """
func.def @half(%n: index) -> (%r: index) where [ge(%n, 0), lt(%r, 4)] {
  %two = index.constant 2 : index
  %q = index.div %n, %two : index
  func.return %q : index
}
"""
    source = half + sketch("%h = func.call @half(%n) : (index) -> (index)", "%n: index")
    launch = Library(parse_text(source), device_named("reference")).launcher("k")
    launch(7)
    with pytest.raises(Error, match=r"lt\(.*RUN/013"):
        launch(8)

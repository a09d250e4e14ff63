"""What the compiler makes of a kernel, read from its assembly and its metadata."""

import re
import subprocess
from pathlib import Path

import op_cases
import pytest
from amd_witnesses import tool
from op_trials import Setting, Trial
from sketches import sketch
from witnesses import published_library

from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.compiler import Compilation, compile_kernels
from treadle.amdgpu.objects import CodeObject
from treadle.ir.core import Module
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text, read
from treadle.support.errors import SourceError

EXAMPLES = Path(__file__).parents[3] / "examples"
VIEWS = """
%x = buffer.view %a[%o0] : buffer -> view<4096xf32>
%y = buffer.view %b[%o0] : buffer -> view<4096xf32>
"""
LOAD = "%v = view.load %x[%id] : view<4096xf32> -> f32\n"
STORE = "\nview.store %r, %y[%id] : f32, view<4096xf32>"


def kernel(body, parameters="%a: buffer, %b: buffer", chip="gfx11-generic", size=64, lanes=32):
    source = sketch(body, parameters, 4, size, lanes).replace("gfx11-generic", chip)
    return specialize(parse_text(source), "k")


def assembly(body, chip="gfx1201", **more):
    text = Compilation([kernel(body, chip=chip, **more)], chip).stage("asm").decode()
    return text.partition(".rodata")[0]


@pytest.mark.parametrize("chip", CHIPS)
def test_every_chip_gets_a_code_object_with_upstreams_arguments(chip):
    saxpy = specialize(read(EXAMPLES / "saxpy.loom"), "saxpy_f32")
    code_object = CodeObject(compile_kernels([saxpy], chip))
    code = code_object.kernels["saxpy_f32"]
    assert (code_object.chip.name, code.wave_size) == (chip, CHIPS[chip].wave_size)
    slots = [(slot.name, slot.offset, slot.size) for slot in code.arguments]
    assert slots == [("n", 0, 8), ("a", 8, 4), ("x", 16, 8), ("y", 24, 8)]
    assert (code.kernarg_size, code.metadata[".reqd_workgroup_size"]) == (32, [256, 1, 1])


def test_numbers_take_whole_words_and_a_length_follows_where_it_is_read():
    body = "%n = buffer.length %b\n%v = buffer.view %b[%o0] : buffer -> view<1xoffset>\n"
    body += "view.store %n, %v[0] : offset, view<1xoffset>"
    made = kernel(body, "%p: i8, %q: f64, %r: f16, %s: i1, %a: buffer, %b: buffer")
    slots = CodeObject(compile_kernels([made], "gfx1100")).kernels["k"].arguments
    assert [(x.offset, x.size) for x in slots[:5]] == [(0, 4), (4, 8), (12, 4), (16, 4), (24, 8)]
    assert [x.name for x in slots[5:]] == ["b", "b.length"]


def test_one_file_holds_both_wave_sizes():
    narrow, wide = kernel(""), kernel("", lanes=64)._replace(name="wide")
    kernels = CodeObject(compile_kernels([narrow, wide], "gfx11-generic")).kernels
    assert {name: code.wave_size for name, code in kernels.items()} == {"k": 32, "wide": 64}


def test_a_promised_range_gives_32_bit_addresses():
    body = "%i = index.mul %id, %n : index\n%r = view.load %x[%i] : view<4096xf32> -> f32" + STORE
    promise = "%m = index.assume %n [range(%n, 1, 16)] : index\n"
    parameters = "%n: index, %a: buffer, %b: buffer"
    assert "_co_" in assembly(VIEWS + body, parameters=parameters)
    text = assembly(VIEWS + promise + body, parameters=parameters)
    assert "_co_" not in text
    assert re.search(r"global_load_b32 v\d+, v\d+, s\[", text)


def test_accesses_are_wide_and_uniform_ones_scalar():
    body = """
    %at = index.mul %id, %c4 : index
    %v = vector.load %x[%at] : view<4096xf32> -> vector<4xf32>
    %s = view.load %x[%group] : view<4096xf32> -> f32
    %k = vector.splat %s : vector<4xf32>
    %r = vector.mulf %v, %k : vector<4xf32>
    vector.store %r, %y[%at] : vector<4xf32>, view<4096xf32>"""
    text = assembly(VIEWS + body)
    assert re.findall(r"global_\w+", text) == ["global_load_b128", "global_store_b128"]
    assert "s_load_b32" in text
    assert "s_cbranch" not in text


@pytest.mark.parametrize(("promised", "marked"), [("%a, %b, %c", 3), ("%a, %b", 1), ("%a", 0)])
def test_noalias_holds_only_between_buffers_that_promise_it(promised, marked):
    results, types = (re.sub(r"%(\w)", text, promised) for text in (r"%\1_alone", "buffer"))
    body = f"{results} = buffer.assume.noalias {promised} : {types}{VIEWS}{LOAD}"
    body += STORE.replace("%r", "%v")
    made = kernel(body, "%a: buffer, %b: buffer, %c: buffer")
    assert len(Compilation([made], "gfx1201").entries["k"].function["noalias"]) == marked


def test_a_load_after_an_acquire_does_not_use_the_scalar_cache():
    body = "%r = view.load %x[%group] : view<4096xf32> -> f32" + STORE
    assert "global_load" not in assembly(VIEWS + body)
    assert "global_load" in assembly(f"{VIEWS}buffer.fence scope(device) ordering(acquire)\n{body}")


@pytest.mark.parametrize(("size", "enlists"), [(64, False), (50, True)])
def test_a_reduction_stays_in_registers(size, enlists):
    text = assembly(VIEWS + LOAD + "%r = kernel.subgroup.reduce<addf> %v : f32" + STORE, size=size)
    assert (text.count("v_add_f32_dpp"), text.count("v_permlanex16")) == (4, 1)
    assert ("saveexec" in text, "ds_" in text) == (enlists, False)


@pytest.mark.parametrize(("hint", "copies"), [("", 1), ("unroll", 8), ("unroll(%c2)", 2)])
def test_unroll_hints_are_honoured(hint, copies):
    steps = "\n".join(f"%t{n + 1} = scalar.mulf %t{n}, %v : f32" for n in range(30))
    body = f"""%r = scf.for %i = [%c0 to %c8 step %c1](%t0 = %v : f32) -> (f32) {hint} {{
    {steps}
    %next = scalar.floorf %t30 : f32
    scf.yield %next : f32
    }}"""
    assert assembly(VIEWS + LOAD + body + STORE).count("v_floor_f32") == copies


@pytest.mark.parametrize(("flags", "estimated"), [("", False), ("<afn>", True)])
def test_only_afn_allows_the_hardwares_estimate(flags, estimated):
    text = assembly(VIEWS + LOAD + f"%r = scalar.expf{flags} %v : f32" + STORE)
    assert ("v_exp_f32" in text) == estimated


@pytest.mark.parametrize(
    ("chip", "lanes", "instruction"),
    [("gfx1100", 32, "v_wmma"), ("gfx1100", 64, "v_wmma"), ("gfx1201", 32, "v_wmma"), ("gfx942", 64, "v_mfma")],
)  # fmt: skip
def test_matrix_products_are_matrix_instructions(chip, lanes, instruction):
    cases = [x for x in op_cases.matrices(lanes, CHIPS[chip].family) if "vector.mma" in x.text]
    source = Trial(cases, Setting(1, 64, guard=None, lanes=lanes)).source
    made = specialize(parse_text(source.replace("gfx11-generic", chip)), "k")
    assert Compilation([made], chip).stage("asm").decode().count(instruction) == len(cases)


def test_gfx942_takes_every_collective_and_dot():
    cases = [*op_cases.subgroup("f32"), *op_cases.votes("subgroup"), *op_cases.packed_dots()]
    source = Trial(cases, Setting(2, 77, lanes=64)).source
    text = Compilation([specialize(parse_text(source), "k")], "gfx942").stage("asm").decode()
    assert all(name in text for name in ("ds_swizzle_b32", "ds_bpermute_b32", "v_dot8"))


def scratch(space, size):
    return f"%s = buffer.alloca<{space}> align(16) %o{size} : buffer\nbuffer.store.i8 %i1, %s[%o0]"


LANE = "%l = kernel.subgroup.lane.id : index"
TILE = "%z = vector.constant 0.0 : vector<16xf16>\n%f = vector.fragment<lhs> %z shape [%c16, %c16] : vector<16xf16>"


@pytest.mark.parametrize(
    ("body", "chip", "size", "message"),
    [
        (scratch("workgroup", 65537), "gfx1201", 64, "more workgroup memory than the 65536 bytes"),
        (scratch("private", 1 << 20), "gfx1201", 64, "more private memory"),
        (TILE, "gfx1201", 64, "fragment layout of gfx11-generic, and gfx1201 has another"),
        (LANE, "gfx942", 64, "subgroups of 32, and those of gfx942 have 64 lanes"),
        ("", "gfx1201", (64, 32), r"workgroup size is \(64, 32, 1\)"),
    ],
)
def test_what_a_chip_cannot_do_is_refused_at_its_line(body, chip, size, message):
    with pytest.raises(SourceError, match=message) as caught:
        compile_kernels([kernel(body, size=size)], chip)
    assert caught.value.span is not None


@pytest.mark.conformance
def test_every_published_kernel_compiles_without_spilling(tmp_path):
    modules = [read(path) for path in sorted(published_library().rglob("*.loom"))]
    ops = [op for module in modules for op in module.ops]
    library = {op["symbol"]: op for op in ops if not op.name.endswith(".decl")}
    config = {}
    for op in ops:
        if op.name == "config.decl" and op["symbol"] not in library:
            config[op["symbol"]] = next(
                x.arguments[2] for x in op["predicates"] if x.name == "range"
            )
    paths = []
    for module in modules:
        own = {op["symbol"] for op in module.ops if not op.name.endswith(".decl")}
        whole = Module([*module.ops, *(op for name, op in library.items() if name not in own)])
        whole.ops += [op for op in ops if op.name.endswith(".decl")]
        names = [op["symbol"] for op in module.ops if op.name == "kernel.def"]
        for name in names:  # Some share an export name, so they cannot share a file.
            data = compile_kernels([specialize(whole, name, config)], "gfx11-generic")
            (code,) = CodeObject(data).kernels.values()
            assert code.metadata[".vgpr_spill_count"] == 0, name
            paths.append(tmp_path / f"{len(paths)}.hsaco")
            paths[-1].write_bytes(data)
    assert len(paths) == 122
    for command in [tool("llvm-readelf"), "--all"], [tool("llvm-objdump"), "-d"]:
        done = subprocess.run([*command, *paths], capture_output=True, text=True, check=True)
        assert not done.stderr
        assert "<unknown>" not in done.stdout

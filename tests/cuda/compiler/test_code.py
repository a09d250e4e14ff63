"""What the PTX and the SASS look like."""

import re
from pathlib import Path

import op_cases
import pytest
from commands import run
from op_trials import Setting, Trial
from sass_witnesses import instructions, nvdisasm, run_tool
from sketches import sketch

from treadle.cuda.chips import CHIPS
from treadle.cuda.compiler import Compilation
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text, read
from treadle.sass.containers import Cubin
from treadle.support.errors import Unsupported

conformance = pytest.mark.conformance
EXAMPLES = Path(__file__).parents[3] / "examples"
VIEWS = """
%x = buffer.view %a[%o0] : buffer -> view<4096xf32>
%y = buffer.view %b[%o0] : buffer -> view<4096xf32>
%v = view.load %x[%id] : view<4096xf32> -> f32
"""
STORE = "\nview.store %r, %y[%id] : f32, view<4096xf32>"


def kernel(body, lanes=32):
    return specialize(parse_text(sketch(VIEWS + body, "%a: buffer, %b: buffer", 4, 64, lanes)), "k")


def ptx(body, lanes=32, alignment=16):
    return Compilation([kernel(body, lanes)], "sm_90", alignment).stage("asm").decode()


def example(name, chip):
    module = read(EXAMPLES / f"{name}.loom")
    names = [op["symbol"] for op in module.ops if op.name == "kernel.def"]
    return Compilation([specialize(module, each, {}, chip) for each in names], chip)


@pytest.mark.parametrize("type", ["f32", "f16"])
def test_nothing_is_flushed_or_estimated_unasked(type):
    cases = [x for x in op_cases.lanewise(("scalar.",), type) if "afn" not in x.text]
    module = parse_text(Trial(cases, Setting(1, 32, guard=None)).source)
    text = Compilation([specialize(module, "k")], "sm_90").stage("asm").decode()
    assert "div.rn.f32" in text and not re.search(r"\.ftz|\.approx|\.full|\t(add|mul)\.f32", text)


def test_flags_allow_estimates_and_fusion():
    assert "ex2.approx.f32" in ptx("%r = scalar.expf<afn> %v : f32" + STORE)
    assert "lg2.approx.f32" in ptx("%r = scalar.logf<afn> %v : f32" + STORE)
    body = (
        "%p = scalar.mulf<contract> %v, %v : f32\n%r = scalar.addf<contract> %p, %v : f32" + STORE
    )
    assert "fma.rn.f32" in ptx(body) and "fma" not in ptx(body.replace("<contract>", ""))


@pytest.mark.parametrize(
    ("alignment", "load"), [(16, "v4.b32|v2.b64"), (8, "v2.b32|b64"), (1, "b8")]
)
def test_accesses_are_as_wide_as_the_alignment_allows(alignment, load):
    body = """%at = index.mul %id, %c4 : index
    %w = vector.load %x[%at] : view<4096xf32> -> vector<4xf32>
    vector.store %w, %y[%at] : vector<4xf32>, view<4096xf32>"""
    found = set(re.findall(r"(?:ld|st)\.global\.(\S+)", ptx(body, alignment=alignment)))
    assert found and found <= set(load.split("|"))


def test_an_atomic_keeps_its_ordering_and_scope():
    body = "%r = view.atomic.rmw<addf> %v, %y[0] {ordering = acq_rel, scope = system} : f32, view<4096xf32> -> f32"
    steps = re.findall(r"fence[\w.]+|atom\S+add\S+", ptx(body + STORE))
    assert steps == ["fence.acq_rel.sys", "atom.sys.global.add.f32", "fence.acq_rel.sys"]


def test_only_divergence_costs_a_vote():
    total = "%r = kernel.subgroup.reduce<addf> %v : f32" + STORE
    guarded = "%few = index.cmp ult, {}, %c3 : index\nscf.if %few {{\n" + total + "\n}}"
    assert "vote" not in ptx(guarded.format("%group"))
    assert ptx(guarded.format("%id")).count("vote.sync.ballot") == 1


def test_subgroups_of_64_are_refused_only_if_the_kernel_can_tell():
    assert "shfl" in ptx("%r = kernel.workgroup.reduce<addf> %v : f32" + STORE, lanes=64)
    with pytest.raises(Unsupported, match="subgroups of 64, and those of sm_90 have 32"):
        ptx("%r = kernel.subgroup.reduce<addf> %v : f32" + STORE, lanes=64)


def test_too_much_workgroup_memory_is_refused():
    body = """%m = buffer.alloca<workgroup> align(16) %o240000 : buffer
    %cells = buffer.view %m[%o0] : buffer -> view<4096xf32>
    %r = view.load %cells[%id] : view<4096xf32> -> f32"""
    with pytest.raises(Unsupported, match="more workgroup memory than the 232448 bytes that sm_90"):
        ptx(body + STORE)


def test_ptx_is_a_stage():
    outcome = run(f"treadle compile '{EXAMPLES}/saxpy.loom' --target=cuda:sm_120 --stage=ptx")
    assert ".target sm_120" in outcome.out and ".entry saxpy_f32(" in outcome.out
    assert run(f"treadle compile '{EXAMPLES}/saxpy.loom' --stage=ptx").status == 2


@conformance
@pytest.mark.parametrize(("name", "symbol"), [("a.b-c", "a$2eb$2dc"), ("1st", "$31st")])
def test_an_export_name_that_ptx_lacks_is_escaped(name, symbol):
    source = sketch("", "%a: buffer").replace("@k()", f'export("{name}") @k()')
    cubin = Compilation([specialize(parse_text(source), "k")], "sm_90").cubin
    assert [each.name for each in Cubin(cubin).kernels] == [symbol]


@conformance
@pytest.mark.parametrize("chip", CHIPS)
def test_the_examples_compile_without_spilling(chip):
    every = [path.stem for path in EXAMPLES.glob("*.loom")]
    for name in every if chip in ("sm_80", "sm_90", "sm_120") else ["softmax"]:
        cubin = Cubin(example(name, chip).cubin)
        assert cubin.chip == chip and cubin.kernels
        assert not any(each.frame_size for each in cubin.kernels), name


@conformance
def test_the_code_is_as_short_as_nvccs(tmp_path):
    peers = tmp_path / "peers.cubin"
    run_tool("nvcc", "-cubin", "-arch=sm_90", Path(__file__).with_name("peers.cu"), "-o", peers)
    theirs = instructions(nvdisasm(peers))
    for name in "saxpy", "reduce", "matmul":
        ours = instructions(nvdisasm(example(name, "sm_90").cubin))
        own, other = (
            [line for line in each[f"{name}_f32"].values() if "NOP" not in line]
            for each in (ours, theirs)
        )
        assert len(own) <= 1.1 * len(other)
        assert str(own).count("LDS.128") >= str(other).count("LDS.128")

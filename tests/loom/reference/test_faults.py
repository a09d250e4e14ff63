"""One faulty kernel for each check. The line that must be blamed ends in `// here`."""

import numpy as np
import pytest
from sketches import interpret, sketch

from treadle.loom import reference
from treadle.loom.specialize import specialize
from treadle.loom.text import parse_text
from treadle.support.errors import KernelError, Unsupported

SCRATCH = """
%tile = buffer.alloca<workgroup> align(16) %o256 : buffer
%s = buffer.view %tile[%o0] : buffer -> view<64xi32>
"""
BARRIER = "kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)"

FAULTS = {
    "past the view": (
        "%j = index.add %id, %c1 : index\n%v = view.load %x[%j] : $x -> i32 // here",
        "RUN/001",
        "index 128 on axis 0 of %x, whose extent is 128, in work-item (63, 0, 0) of workgroup (1, 0, 0)",
    ),
    "before the view": (
        "%j = index.sub %id, %c1 : index\nview.store %i1, %x[%j] : i32, $x // here",
        "RUN/001",
        "index -1 on axis 0",
    ),
    "past a row": (
        """%m = buffer.view %x_buffer[%o0] : buffer -> view<2x64xi32>
        %v = vector.load %m[0, %lid] : view<2x64xi32> -> vector<4xi32> // here""",
        "RUN/001",
        "index 64 on axis 1 of %m, whose extent is 64, in work-item (61, 0, 0)",
    ),
    "past the buffer": (
        """%big = buffer.view %x_buffer[%o2] : buffer -> view<1000xi32>
        %v = view.load %big[%id] : view<1000xi32> -> i32 // here""",
        "RUN/001",
        "4 bytes at offset 510 of %x_buffer, which has 512, in work-item (63, 0, 0) of workgroup (1,",
    ),
    "past scratch": (
        SCRATCH
        + """%big = buffer.view %tile[%o4] : buffer -> view<64xi32>
        view.store %i1, %big[%lid] : i32, view<64xi32> // here""",
        "RUN/001",
        "offset 256 of %tile, which has 256",
    ),
    "a long fill": (
        "buffer.fill %i1, %x_buffer[%o4], %o512 : i32 // here",
        "RUN/001",
        "512 bytes at offset 4",
    ),
    "past a vector": (
        """%v = vector.constant 0 : vector<4xi32>
        %e = vector.extract %v[%lid] : vector<4xi32> -> i32 // here""",
        "RUN/001",
        "index 4 on axis 0 of vector<4xi32>",
    ),
    "division by zero": (
        "%v = view.load %x[%id] : $x -> i32\n%q = scalar.remui %i7, %v : i32 // here",
        "RUN/002",
        "scalar.remui divides 7 by zero",
    ),
    "a negative dividend": (
        "%j = index.sub %c5, %id : index\n%q = index.div %j, %c2 : index // here",
        "RUN/002",
        "index.div of -1 by 2 has a negative operand, in work-item (6, 0, 0)",
    ),
    "an assertion": (
        '%ok = index.cmp ne, %id, %c70 : index\nkernel.assert %ok "not {70}" : i1 // here',
        "RUN/003",
        "not {70}, in work-item (6, 0, 0) of workgroup (1, 0, 0)",
    ),
    "a misaligned atomic": (
        """%odd = buffer.view %x_buffer[%o2] : buffer -> view<4xi32>
        view.atomic.reduce<addi> %i1, %odd[1] {ordering = relaxed, scope = device} : i32, view<4xi32> // here""",
        "RUN/005",
        "byte 6 is not a multiple of 4",
    ),
    "a step of zero": ("scf.for %j = [%c0 to %c4 step %lid] { // here\n}", "RUN/006", "step 0"),
    "unwritten scratch": (
        SCRATCH
        + f"""%low = index.cmp ult, %lid, %c60 : index
        scf.if %low {{
          view.store %i1, %s[%lid] : i32, view<64xi32>
        }}
        {BARRIER}
        %v = view.load %s[%lid] : view<64xi32> -> i32 // here
        view.store %v, %x[%id] : i32, $x""",
        "RUN/011",
        "byte 240 of %tile, in work-item (60, 0, 0) of workgroup (0, 0, 0)",
    ),
    "half-written private scratch": (
        """%own = buffer.alloca<private> align(4) %o4 : buffer
        buffer.fill %i1, %own[%o0], %o3 : i32
        %p = buffer.view %own[%o0] : buffer -> view<1xi32>
        %v = view.load %p[0] : view<1xi32> -> i32 // here
        view.store %v, %x[%id] : i32, $x""",
        "RUN/011",
        "byte 3 of %own",
    ),
    "a counter that was never cleared": (
        SCRATCH
        + "view.atomic.reduce<addi> %i1, %s[0] {ordering = relaxed, scope = workgroup} : i32, view<64xi32> // here\n"
        f"{BARRIER}\n%v = view.load %s[0] : view<64xi32> -> i32\nview.store %v, %x[%id] : i32, $x",
        "RUN/011",
        "byte 0 of %tile",
    ),
    "a barrier in a branch": (
        f"%low = index.cmp ult, %id, %c100 : index\nscf.if %low {{\n{BARRIER} // here\n}}",
        "RUN/012",
        "work-item (0, 0, 0) of workgroup (1, 0, 0) reaches kernel.barrier, but work-item (36, 0, 0)",
    ),
    "a barrier in an uneven loop": (
        f"scf.for %j = [%lid to %c100 step %c64] {{\n{BARRIER} // here\n}}",
        "RUN/012",
        "but work-item (36, 0, 0)",
    ),
    "a workgroup sum in a branch": (
        """%low = index.cmp ult, %lid, %c32 : index
        scf.if %low {
          %sum = kernel.workgroup.reduce<addi> %i1 : i32 // here
        }""",
        "RUN/012",
        "reaches kernel.workgroup.reduce",
    ),
    "a false range": (
        "%j = index.assume %id [range(%id, 0, 99)] : index // here",
        "RUN/013",
        "range(%id, 0, 99) fails, as %id is 100",
    ),
    "a false multiple": (
        "%v = index.cast %id : index to i32\n%w = scalar.assume %v [mul(%v, 2)] : i32 // here",
        "RUN/013",
        "as %v is 1",
    ),
    "a false alignment": (
        SCRATCH + "%b = buffer.assume.alignment %tile {minimum_alignment = 64} : buffer // here",
        "RUN/013",
        "%tile is aligned to 16 bytes, not 64",
    ),
    "a false memory space": (
        "%b = buffer.assume.memory_space<workgroup> %x_buffer : buffer // here",
        "RUN/013",
        "is in global memory",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name):
    body, code, words = FAULTS[name]
    with pytest.raises(KernelError) as caught:
        interpret(body, groups=2, size=64, x=np.zeros(128, np.int32))
    assert caught.value.code == code
    assert words in caught.value.message
    assert "// here" in caught.value.span.excerpt()


def test_a_false_where_clause():
    interpret("", where="where [pow2(%n)]", n=8)
    with pytest.raises(KernelError, match=r"pow2\(%n\) fails, as %n is 12.*RUN/013"):
        interpret("", where="where [pow2(%n)]", n=12)


def test_noalias_is_false_only_for_written_bytes():
    promise = "%a, %b = buffer.assume.noalias %x_buffer, %y_buffer : buffer, buffer\n"
    store = promise + "buffer.store.i8 %i1, %b[%o0]"
    memory = np.zeros(8, np.int32)
    interpret(promise, x=memory, y=memory)
    interpret(store, x=memory[:4], y=memory[4:])
    with pytest.raises(KernelError, match=r"%x_buffer and %y_buffer overlap.*RUN/013"):
        interpret(store, x=memory[:5], y=memory[4:])


def test_inactive_work_items_and_masked_elements_never_fault():
    x = np.arange(1, 6, dtype=np.int32)
    interpret(
        """%inside = index.cmp ult, %id, %c5 : index
        %huge = buffer.view %x_buffer[%o0] : buffer -> view<1000xi32>
        scf.if %inside {
          %v = view.load %huge[%id] : view<1000xi32> -> i32
          %q = scalar.divsi %i60, %v : i32
          view.store %q, %y[%id] : i32, $y
        }
        %m = vector.mask.range [%id to %c5 step %c1] : index -> vector<4xi1>
        %z = vector.constant 0 : vector<4xi32>
        %w = vector.load.mask %x[%id], %m, %z : $x, vector<4xi1>, vector<4xi32>""",
        size=64,
        x=x,
        y=(y := np.zeros_like(x)),
    )
    assert y.tolist() == [60, 30, 20, 15, 12]


def test_work_items_that_have_exited_count_as_arrived():
    interpret(
        f"""%gone = index.cmp uge, %id, %c100 : index
        kernel.exit %gone : i1
        {BARRIER}
        %sum = kernel.workgroup.reduce<addi> %i1 : i32
        view.store %sum, %x[%group] : i32, $x""",
        groups=3,
        size=64,
        x=(x := np.zeros(3, np.int32)),
    )
    assert x.tolist() == [64, 36, 0]


@pytest.mark.parametrize(
    ("groups", "size"), [(-1, 1), (2**31, 1), (1, 0), (1, (32, 33)), (1, (-1, -1))]
)
def test_a_bad_launch_configuration(groups, size):
    source = sketch("", "", groups, size)
    with pytest.raises(KernelError, match="RUN/004"):
        reference.launch_config(specialize(parse_text(source, "k.loom"), "k"), ())


def test_no_workgroups_run_nothing():
    interpret("view.store %i1, %x[0] : i32, $x", groups=(4, 0), x=(x := np.zeros(1, np.int32)))
    assert x[0] == 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%f = vector.fragment<lhs> %v shape [%c16, %c8] : vector<16xf16>", "with 8 columns"),
        ("%r = kernel.cluster.id<x> : index", "kernel.cluster.id"),
        ("%e = encoding.define #ggml.q4_k : encoding<schema>", "#ggml.q4_k"),
    ],
)
def test_what_cannot_run_is_named(body, words):
    with pytest.raises(Unsupported, match=words):
        interpret(f"%v = vector.constant 0.0 : vector<16xf16>\n{body}", size=32)


def test_a_wait_that_cannot_end_is_reported():
    with pytest.raises(Unsupported, match="while never ends"):
        interpret(
            """scf.while {
              %flag = view.atomic.load %x[0] {ordering = acquire, scope = device} : $x -> i32
              %unset = scalar.cmpi eq, %flag, %i0 : i32
              scf.condition %unset : i1
            } do {
              scf.yield
            }""",
            x=np.zeros(1, np.int32),
        )

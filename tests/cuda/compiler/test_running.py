"""Kernels compiled for NVIDIA, run by tests/cuda_threads.py, against `reference` and their cases."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import op_cases
import pytest
from commands import run
from cuda_stand_in import OnCard
from cuda_threads import running_card
from op_trials import Case, Setting, Trial
from random_kernels import Generator
from sketches import sketch

import treadle
from treadle.cuda.compiler.warps import NvidiaLowering
from treadle.devices import Library, device_named
from treadle.loom.text import parse_text

pytestmark = pytest.mark.conformance
whole = partial(pytest.param, marks=pytest.mark.whole_library)
EXAMPLES = Path(__file__).parents[3] / "examples"

# Workgroups of odd sizes end in a partial warp.
BRANCH, WHOLE = Setting(4, 45), Setting(7, 64, guard=None)
EXITS, PARTIAL = BRANCH._replace(guard="exit"), Setting(3, 77, guard=None)
SCALAR, VECTOR = (partial(op_cases.lanewise, x) for x in (("scalar.", "index."), ("vector.",)))
TYPES = "i1", "i8", "i16", "i32", "i64", "f8E4M3", "f8E5M2", "f16", "bf16", "f32", "f64"


@pytest.fixture
def driver(tmp_path):
    with running_card(tmp_path) as stand_in:
        yield stand_in


def agree(cases, setting, folder, chip="sm_90"):
    with running_card(None, chip):
        differences = Trial(list(cases), setting).differences(folder, "cuda")
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize(
    ("suite", "type", "setting", "chip"),
    [
        (SCALAR, "f32", WHOLE, "sm_90"),
        (SCALAR, "index", BRANCH, "sm_120"),
        (SCALAR, "bf16", WHOLE, "sm_80"),
        (op_cases.accesses, "i16", BRANCH, "sm_90"),
        (op_cases.atomics, "f32", BRANCH, "sm_90"),
        (op_cases.subgroup, "i32", BRANCH, "sm_75"),
        (op_cases.subgroup, "i32", PARTIAL, "sm_90"),
        (op_cases.subgroup, "f16", WHOLE, "sm_90"),
        (op_cases.workgroup, "f32", EXITS, "sm_90"),
        (op_cases.votes, "subgroup", BRANCH, "sm_90"),
        (op_cases.votes, "workgroup", EXITS, "sm_90"),
        *(
            whole(suite, type, setting, chip)
            for suite, setting in [
                (SCALAR, WHOLE),
                (VECTOR, WHOLE),
                (op_cases.values, BRANCH),
                (op_cases.accesses, BRANCH),
                (op_cases.atomics, BRANCH),
                (op_cases.subgroup, BRANCH),
                (op_cases.workgroup, EXITS),
            ]
            for type in TYPES
            for chip in ("sm_75", "sm_90")
        ),
    ],
)
def test_ops_of_each_type_agree_with_reference(suite, type, setting, chip, tmp_path):
    agree(suite(type), setting, tmp_path, chip)


@pytest.mark.parametrize("suite", ["barriers", "buffers", "control", "packed_dots"])
def test_the_other_ops_agree_with_reference(suite, tmp_path):
    agree(getattr(op_cases, suite)(), EXITS if suite == "barriers" else BRANCH, tmp_path)


@pytest.mark.parametrize("layout", ["gfx11-generic", "gfx1201"])
def test_amds_fragment_layouts_agree_with_reference(layout, driver, tmp_path):
    cases = [
        case._replace(inputs=tuple(f"{type}/plain" for type in case.inputs))
        for case in op_cases.matrices(32, layout.removesuffix("-generic"))
    ]
    assert not Trial(cases, Setting(2, 64, guard=None)).differences(tmp_path, "cuda", layout)


DIVERGING = [
    Case(
        """%n = index.cast %a : i32 to index
        %r = scf.for %k = [%c0 to %n step %c2](%sum = %i0 : i32) -> (i32) {
          %m = kernel.subgroup.active.mask : i32
          %odd = scalar.trunci %a : i32 to i1
          %x = scf.if %odd -> (i32) {
            %t = kernel.subgroup.scan<addi> %sum {mode = inclusive, direction = forward} : i32
            scf.yield %t : i32
          } else {
            %u = kernel.subgroup.broadcast.first %a : i32
            scf.yield %u : i32
          }
          %y = scalar.addi %x, %m : i32
          scf.yield %y : i32
        }
        %s = kernel.subgroup.reduce<xori> %r : i32""",
        ("i32/-1..9",),
        ("i32", "i32"),
    ),
    Case(
        """%r, %s = scf.while(%left = %a : i32, %sum = %i0 : i32) -> (i32, i32) {
          %all = kernel.subgroup.reduce<addi> %left : i32
          %next = scalar.addi %sum, %all : i32
          %more = scalar.cmpi sgt, %left, %i0 : i32
          scf.condition %more, %left, %next : i1, i32, i32
        } do(%was: i32, %so_far: i32) {
          %m = kernel.subgroup.active.mask : i32
          %less = scalar.subi %was, %i1 : i32
          %mixed = scalar.xori %so_far, %m : i32
          scf.yield %less, %mixed : i32, i32
        }""",
        ("i32/-1..9",),
        ("i32", "i32"),
    ),
]


@pytest.mark.parametrize("setting", [BRANCH, WHOLE, EXITS])
def test_collectives_see_the_lanes_that_loops_and_branches_leave(setting, tmp_path):
    agree(DIVERGING, setting, tmp_path)


def test_the_witness_notices_a_mask_of_all_lanes(monkeypatch, tmp_path):
    monkeypatch.setattr(NvidiaLowering, "members", property(lambda lowering: lowering.warp))
    with pytest.raises(treadle.Error, match="TIMEOUT"):
        agree(DIVERGING, WHOLE, tmp_path)


LEAVING = """
  %cells = buffer.view %out[%o0] : buffer -> view<96xi32>
  %mine = index.cast %lid : index to i32
  cfg.br ^head(%i0 : i32)
^head(%trip: i32):
  %limit = scalar.muli %trip, %i20 : i32
  %gone = scalar.cmpi slt, %mine, %limit : i32
  kernel.exit %gone : i1
  %total = kernel.workgroup.reduce<addi> %mine : i32
  view.store %total, %cells[%lid] : i32, view<96xi32>
  %next = scalar.addi %trip, %i1 : i32
  %again = scalar.cmpi slt, %next, %i4 : i32
  cfg.cond_br %again, ^back, ^done
^back:
  cfg.br ^head(%next : i32)
^done:
  %last = kernel.subgroup.reduce<addi> %total : i32
  view.store %last, %cells[%lid] : i32, view<96xi32>"""


def launcher(body, parameters, device="cuda", **geometry):
    return Library(parse_text(sketch(body, parameters, **geometry)), device_named(device)).launcher(
        "k"
    )


@pytest.mark.parametrize("device", ["cuda", "amdgpu:emulator"])
def test_threads_that_exit_in_a_loop_hold_up_nothing_and_add_nothing(device, driver):
    wanted, got = np.zeros((2, 96), np.int32)
    launcher(LEAVING, "%out: buffer", "reference", size=96)(wanted)
    launcher(LEAVING, "%out: buffer", device, size=96)(got)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("seed", [*range(4), *map(whole, range(4, 120))])
def test_random_kernels_agree_with_reference(seed, driver):
    generator = Generator(seed)
    module = parse_text(generator.text().replace("subgroup_size = 64", "subgroup_size = 32"))
    launchers = [Library(module, device_named(x)).launcher("random") for x in ("cuda", "reference")]
    for n in (5, 70):
        np.testing.assert_array_equal(*(generator.run(each, n) for each in launchers))


@pytest.mark.parametrize(
    "path",
    sorted(EXAMPLES.glob("*.loom")),
    ids=lambda path: path.stem,
)
def test_the_examples_pass_their_cases(path, driver):
    outcome = run(f"iree-test-loom '{path}' --device=cuda")
    assert (outcome.status, outcome.json["failed_sample_count"]) == (0, 0), outcome.out
    assert outcome.json["sample_count"] > 0 and driver.allocations.value == 0
    assert outcome.json["device"]["processor"] == "sm_90"


@pytest.mark.parametrize("name", ["saxpy", "layers"])
def test_benchmarks_are_timed_by_the_card_on_its_own_memory(name, driver):
    quick = "--min-time-ms=0 --iterations=1 --batch-size=1 --input-ring-count=2 --sample=0"
    quick += " --measure=dispatch_complete"
    outcome = run(f"iree-benchmark-loom '{EXAMPLES / name}.loom' --device=cuda {quick}")
    assert outcome.status == 0, outcome.err
    assert "device_events" in json.dumps(outcome.json) and driver.allocations.value == 0


def test_numbers_of_every_type_and_a_buffers_length_arrive(driver):
    given = {
        "i8": -3,
        "f64": 0.1,
        "f16": 2.5,
        "i1": 1,
        "index": -(2**40),
        "bf16": -1.5,
        "f32": 1e39,
    }
    body = "%n = buffer.length %out\n%v = buffer.view %out[%o56] : buffer -> view<1xoffset>\n"
    body += "view.store %n, %v[0] : offset, view<1xoffset>"
    for at, type in enumerate(given):
        body += f"\n%v{at} = buffer.view %out[%o{8 * at}] : buffer -> view<1x{type}>"
        body += f"\nview.store %x{at}, %v{at}[0] : {type}, view<1x{type}>"
    parameters = "".join(f"%x{at}: {type}, " for at, type in enumerate(given)) + "%out: buffer"
    wanted, got = np.zeros((2, 9), np.uint64)
    launcher(body, parameters, "reference")(*given.values(), wanted)
    launcher(body, parameters)(*given.values(), got)
    assert got.tolist() == wanted.tolist() and got[7] == 72


COPY = """%x = buffer.view %a[%o0] : buffer -> view<4xi32>
%y = buffer.view %b[%o0] : buffer -> view<4xi32>
%v = vector.load %x[0] : view<4xi32> -> vector<4xi32>
vector.store %v, %y[0] : vector<4xi32>, view<4xi32>"""


def test_arrays_on_the_card_are_used_where_they_lie(driver):
    copy, data = launcher(COPY, "%a: buffer, %b: buffer"), np.arange(64, dtype=np.uint8)
    for start in (0, 1, 2, 4, 8):
        out = np.zeros(16, np.uint8)
        copy(OnCard(data[start : start + 16], 1), out)
        assert out.tolist() == list(range(start, start + 16))
        launch = driver.records("launch")[-1]
        assert int.from_bytes(launch.parameters[0], "little") == data.ctypes.data + start
        assert launch.card == 1


def test_pytorchs_tensors_run_on_its_current_stream(driver, monkeypatch):
    import torch

    class Resident(torch.Tensor):
        is_cuda = True

        def get_device(self):
            return 0

    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0x7000, raising=False)
    copy = launcher(COPY, "%a: buffer, %b: buffer")
    x, y = (torch.arange(n, n + 8, dtype=torch.int32).as_subclass(Resident) for n in (0, 10))
    copy(x[1:], y)
    copy(np.full(4, 7, np.int32), y[4:])
    assert y.tolist() == [1, 2, 3, 4, 7, 7, 7, 7] and (x._version, y._version) == (0, 2)
    assert [launch.stream for launch in driver.records("launch")] == [0x7000] * 2
    for message, wrong in {"contiguous": x[::2], "dtype float32": x.float()}.items():
        with pytest.raises(treadle.Error, match=message):
            copy(wrong, y)


def test_a_view_may_start_at_any_byte(driver):
    body = COPY.replace("%a[%o0]", "%a[%from]").replace("%b[%o0]", "%b[%from]")
    copy, data = launcher(body, "%from: offset, %a: buffer, %b: buffer"), np.arange(64, dtype="u1")
    for start in (0, 1, 2, 4, 8, 16):
        out = np.zeros(64, np.uint8)
        copy(start, data, out)
        assert out.tolist() == [at * (start <= at < start + 16) for at in range(64)]


def test_wrong_arrays_are_refused(driver):
    copy, x = launcher(COPY, "%a: buffer, %b: buffer"), np.zeros(8, np.int32)
    fixed = np.frombuffer(bytes(16), np.int32)
    for message, arguments in {
        "must be contiguous": (OnCard(x[::2]), x),
        "'a' has dtype float32": (OnCard(x.view("f4")), x),
        "'b' is read-only": (x, OnCard(fixed)),
        "on different cards": (OnCard(x), OnCard(x, 1)),
        "'b' must be an array": (x, 3),
        "takes 2 arguments": (x,),
    }.items():
        with pytest.raises(treadle.Error, match=message):
            copy(*arguments)
    with pytest.raises(treadle.Error, match="65536 workgroups along y; sm_90 allows 65535"):
        launcher(COPY, "%a: buffer, %b: buffer", groups=(1, 65536))(x, x)
    assert not driver.records("launch")


def test_large_workgroup_memory_is_asked_for_at_the_launch(driver):
    body = """%one = buffer.alloca<workgroup> align(16) %o40000 : buffer
    %two = buffer.alloca<workgroup> align(16) %o40000 : buffer
    %x = buffer.view %one[%o0] : buffer -> view<2xindex>
    %y = buffer.view %two[%o0] : buffer -> view<2xindex>
    %z = buffer.view %out[%o0] : buffer -> view<2xindex>
    %other = index.sub %c1, %lid : index
    view.store %lid, %x[%lid] : index, view<2xindex>
    view.store %c7, %y[%lid] : index, view<2xindex>
    kernel.barrier<workgroup> scope(workgroup) ordering(acq_rel)
    %p = view.load %x[%other] : view<2xindex> -> index
    %q = view.load %y[%other] : view<2xindex> -> index
    %sum = index.add %p, %q : index
    view.store %sum, %z[%lid] : index, view<2xindex>"""
    out = np.zeros(2, np.int64)
    launcher(body, "%out: buffer", size=2)(out)
    assert out.tolist() == [8, 7] and driver.records("launch")[0].shared == 80000


def test_a_failed_assertion_traps(driver):
    launch = launcher("%ok = scalar.cmpi sge, %d, %i0 : i32\nkernel.assert %ok : i1", "%d: i32")
    launch(4)
    with pytest.raises(treadle.Error, match="a kernel trapped"):
        launch(-1)

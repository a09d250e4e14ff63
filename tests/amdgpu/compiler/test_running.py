"""Compiled kernels on the emulator, against `reference` and against their own cases."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import op_cases
import pytest
from commands import run
from op_trials import Case, Setting, Trial
from random_kernels import Generator
from sketches import sketch

import treadle
from treadle.devices import Library, device_named
from treadle.loom.text import parse_text

EMULATOR = "amdgpu:emulator"
EXAMPLES = Path(__file__).parents[3] / "examples"
OLD, NEW = "gfx11-generic", "gfx1201"
slow = partial(pytest.param, marks=pytest.mark.conformance)

# Workgroups of odd sizes end in a partial subgroup.
BRANCH, WIDE, UNIFORM = Setting(6, 45), Setting(4, 77, lanes=64), Setting(96, 3, uniform="abc")
WHOLE, WIDE_WHOLE = Setting(4, 64, guard=None), Setting(2, 128, guard=None, lanes=64)
EXITS, WIDE_EXITS = BRANCH._replace(guard="exit"), WIDE._replace(guard="exit")
SCALAR = partial(op_cases.lanewise, ("scalar.", "index."))
SUITES = {
    "f32": partial(SCALAR, "f32"),
    "f16": partial(op_cases.lanewise, ("vector.",), "f16"),
    "i32": partial(SCALAR, "i32"),
    "index": partial(SCALAR, "index"),
    "accesses": partial(op_cases.accesses, "i16"),
    "atomics": partial(op_cases.atomics, "f32"),
    "subgroup": partial(op_cases.subgroup, "i32"),
    "workgroup": partial(op_cases.workgroup, "f32"),
    "votes": partial(op_cases.votes, "subgroup"),
    "group votes": partial(op_cases.votes, "workgroup"),
    "barriers": op_cases.barriers,
    "buffers": op_cases.buffers,
    "control": op_cases.control,
    "dots": op_cases.packed_dots,
}


@pytest.mark.parametrize(
    ("suite", "setting", "chip"),
    [
        ("index", BRANCH, NEW),
        ("votes", WIDE, OLD),
        ("barriers", EXITS, NEW),
        ("dots", WHOLE, OLD),
        slow("f32", BRANCH, NEW),
        slow("f16", UNIFORM, OLD),
        slow("i32", UNIFORM, NEW),
        slow("accesses", BRANCH, OLD),
        slow("atomics", BRANCH, NEW),
        slow("subgroup", WIDE, OLD),
        slow("subgroup", WIDE_WHOLE, NEW),
        slow("workgroup", WIDE_EXITS, NEW),
        slow("group votes", EXITS, OLD),
        slow("buffers", BRANCH, NEW),
        slow("control", BRANCH, OLD),
    ],
)
def test_ops_agree_with_reference(suite, setting, chip, tmp_path):
    differences = Trial(list(SUITES[suite]()), setting).differences(tmp_path, EMULATOR, chip)
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize(
    ("device", "chip", "setting"),
    [(EMULATOR, NEW, WHOLE), slow("cpu", NEW, WHOLE), slow("cpu", "gfx942", WIDE_WHOLE)],
)
def test_the_other_fragment_layouts_agree_with_reference(device, chip, setting, tmp_path):
    cases = list(op_cases.exact_matrices(setting.lanes, chip))
    differences = Trial(cases, setting).differences(tmp_path, device, chip)
    assert not differences, "\n".join(differences)


@pytest.mark.parametrize("seed", [0, 1, 2, *map(slow, range(3, 16))])
def test_random_kernels_agree_with_reference(seed):
    generator = Generator(seed)
    module = parse_text(generator.text())
    devices = device_named(EMULATOR, [NEW, OLD][seed % 2]), device_named("reference")
    launchers = [Library(module, device).launcher("random") for device in devices]
    for n in (5, 70):
        np.testing.assert_array_equal(*(generator.run(each, n) for each in launchers))


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        (path.stem, chip) if (path.stem, chip) in [("softmax", NEW), ("wmma", OLD)] else slow(path.stem, chip)
        for path in sorted(EXAMPLES.glob("*.loom"))
        for chip in (OLD, NEW)
        if (path.stem, chip) != ("wmma", NEW)
    ],
)  # fmt: skip
def test_the_examples_pass_their_cases(name, chip):
    outcome = run(f"iree-test-loom '{EXAMPLES / name}.loom' --device={EMULATOR} --target={chip}")
    assert (outcome.status, outcome.json["failed_sample_count"]) == (0, 0), outcome.err
    assert outcome.json["sample_count"] > 0
    assert (outcome.json["device"]["processor"], outcome.json["device"]["emulated"]) == (chip, True)


@pytest.mark.parametrize("size", [1, 48])
def test_idle_lanes_add_nothing_to_a_value_that_all_lanes_share(size, tmp_path):
    cases = [
        Case("%r = kernel.subgroup.reduce<addi> %a {cluster_size = 2, cluster_stride = 32} : i32", ("i32",), ("i32",)),
        Case("%r = kernel.subgroup.reduce<addf> %a : bf16", ("bf16/sign",), ("bf16",)),
        Case("%r, %s = kernel.subgroup.shuffle<up> %a, %i3, %i64 : i32, i32, i32", ("i32",), ("i32", "i1")),
    ]  # fmt: skip
    trial = Trial(cases, Setting(3, size, uniform="a", guard=None, lanes=64))
    assert not trial.differences(tmp_path, EMULATOR, OLD)


def launcher(body, parameters, **geometry):
    source = sketch(body, parameters, **geometry).replace(OLD, NEW)
    return Library(parse_text(source), device_named(EMULATOR)).launcher("k")


def test_numbers_of_every_type_and_a_buffers_length_arrive():
    given = {"i8": -3, "f64": 0.1, "f16": 2.5, "i1": 1, "index": -(2**40), "bf16": -1.5, "i16": 9}
    body = "%n = buffer.length %out\n%v = buffer.view %out[%o56] : buffer -> view<1xoffset>\n"
    body += "view.store %n, %v[0] : offset, view<1xoffset>"
    for at, type in enumerate(given):
        body += f"\n%v{at} = buffer.view %out[%o{8 * at}] : buffer -> view<1x{type}>"
        body += f"\nview.store %x{at}, %v{at}[0] : {type}, view<1x{type}>"
    parameters = "".join(f"%x{at}: {type}, " for at, type in enumerate(given)) + "%out: buffer"
    out = np.zeros(9, np.uint64)
    launcher(body, parameters)(*given.values(), out)
    tenth = int(np.float64(0.1).view(np.uint64))
    assert out.tolist() == [253, tenth, 0x4100, 1, 2**64 - 2**40, 0xBFC0, 9, 72, 0]


def test_an_unaligned_array_is_read_where_it_lies():
    body = """%x = buffer.view %a[%o0] : buffer -> view<1xi32>
    %y = buffer.view %b[%o0] : buffer -> view<1xi32>
    %v = view.load %x[0] : view<1xi32> -> i32
    view.store %v, %y[0] : i32, view<1xi32>"""
    copy, data = launcher(body, "%a: buffer, %b: buffer"), np.arange(16, dtype=np.uint8)
    for start in range(4):
        out = np.zeros(4, np.uint8)
        copy(data[start : start + 4], out)
        assert out.tolist() == list(range(start, start + 4))


SIZED = """
kernel.def @k(%groups: index, %size: index) {
  %c1 = index.constant 1 : index
  kernel.launch.config workgroups(%c1, %groups, %c1) workgroup_size(%size, %c1, %c1) : index
} launch(%out: buffer) {
  %start = index.constant 0 : offset
  %cells = buffer.view %out[%start] : buffer -> view<1xi32>
  %count = kernel.workgroup.count<y> : index
  %mine = index.cast %count : index to i32
  %total = kernel.workgroup.reduce<addi> %mine : i32
  view.store %total, %cells[0] : i32, view<1xi32>
  kernel.return
}"""


def test_the_workload_may_decide_the_launch():
    launch = Library(parse_text(SIZED), device_named(EMULATOR)).launcher("k")
    for groups, size in (0, 5), (3, 1), (2, 100), (1, 1024):
        out = np.zeros(1, np.int32)
        launch(groups, size, out)
        assert out[0] == groups * size
    with pytest.raises(treadle.Error, match="65537 workgroups along y; gfx1201 allows 65536"):
        launch(65537, 1, out)
    with pytest.raises(treadle.Error, match="argument 'out' must be an array"):
        launch(1, 1, 7)


@pytest.mark.parametrize("chip", [OLD, NEW])
def test_a_failed_assertion_and_a_zero_divisor_trap(chip):
    body = """%ok = scalar.cmpi sge, %d, %i0 : i32
    kernel.assert %ok : i1
    %q = scalar.divsi %i12, %d : i32
    %y = buffer.view %out[%o0] : buffer -> view<1xi32>
    view.store %q, %y[0] : i32, view<1xi32>"""
    module = parse_text(sketch(body, "%d: i32, %out: buffer"))
    launch, out = Library(module, device_named(EMULATOR, chip)).launcher("k"), np.zeros(1, np.int32)
    launch(4, out)
    for divisor in (-1, 0):
        with pytest.raises(treadle.Error, match="trap"):
            launch(divisor, out)
    assert out[0] == 3


@pytest.mark.parametrize("n", [5, 6, 7])
def test_halves_are_converted_beside_an_access_of_any_length(n):
    body = f"""%halves = buffer.view %h[%o0] : buffer -> view<{n}xf16>
    %floats = buffer.view %f[%o0] : buffer -> view<{n}xf32>
    %a = vector.load %halves[0] : view<{n}xf16> -> vector<{n}xf16>
    %b = vector.load %floats[0] : view<{n}xf32> -> vector<{n}xf32>
    %wide = vector.extf %a : vector<{n}xf16> to vector<{n}xf32>
    %narrow = vector.fptrunc %b : vector<{n}xf32> to vector<{n}xf16>
    vector.store %narrow, %halves[0] : vector<{n}xf16>, view<{n}xf16>
    vector.store %wide, %floats[0] : vector<{n}xf32>, view<{n}xf32>"""
    module = parse_text(sketch(body, "%h: buffer, %f: buffer"))
    halves, floats = np.arange(n, dtype=np.float16), np.arange(10, 10 + n, dtype=np.float32)
    Library(module, device_named(EMULATOR, NEW)).launcher("k")(halves, floats)
    assert (halves.tolist(), floats.tolist()) == ([*range(10, 10 + n)], [*range(n)])


@pytest.mark.conformance
def test_the_quickstart_script_leaves_its_reports(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = partial(subprocess.run, env={**os.environ, "PATH": path}, capture_output=True)
    done = script([EXAMPLES / "run.sh", OLD, tmp_path / "two words"])
    assert done.returncode == 0, done.stderr
    assert done.stderr.count(b"\n+ ") == 4
    reports = {x.name: json.loads(x.read_text()) for x in tmp_path.glob("*/*.json")}
    assert reports["saxpy-test.json"]["failed_sample_count"] == 0
    assert reports["saxpy-plan.json"]["dry_run"]
    assert reports["saxpy-benchmark.json"]["work_items"][0]["state"] == "ok"
    assert reports["saxpy.hsaco.manifest.json"]["target"] == f"amdgpu:{OLD}"
    assert script([EXAMPLES / "run.sh", "--wrong"]).returncode == 64

"""The check dialect, through the test command."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from commands import SCALE, run

KERNEL = SCALE.partition("check.case")[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("source").mkdir()


def check(body, rest="", command="iree-test-loom"):
    Path("source/case.loom").write_text(f"check.case @case {{\n{body}\ncheck.return\n}}\n{rest}")
    outcome = run(f"{command} source/case.loom")
    assert outcome.out, outcome.err
    return outcome.json


def faults(body, rest=""):
    [sample] = check(body, rest)["samples"]
    found = [failure["detail"] for failure in sample["expectations"]["failures"]]
    return "\n".join(found + [issue["message"] for issue in sample.get("issues", ())])


def reading(type, **arrays):
    """Ops that read the given arrays, each as the value of its name."""
    for name, array in arrays.items():
        np.save(f"source/{name}.npy", array)
    return "".join(
        f'%{name} = check.file.read.npy path("{name}.npy") : {type}\n' for name in arrays
    )


PARAMETERS = """
%a = check.param.choice values([7, 5]) : index
%b = check.param.range po2 bounds(3 to 16) name("size") : index
%c = check.param.seed base(10) count(2) : i64
"""


def test_the_first_parameter_varies_fastest():
    found = [sample["parameters"] for sample in check(PARAMETERS)["samples"]]
    assert found == [
        {"a": a, "size": b, "c": c} for c in (10, 11) for b in (4, 8, 16) for a in (7, 5)
    ]


def test_a_benchmark_sweeps_what_it_does_not_pin():
    rest = "check.benchmark<@case> @timed {size = 8}"
    items = check(PARAMETERS, rest, "iree-benchmark-loom --dry-run")["work_items"]
    assert [item["case_sample_index"] for item in items] == [2, 3, 8, 9]


@pytest.mark.parametrize(
    ("range", "values"),
    [
        ("bounds(-1 to 1) : i32", [-1, 0, 1]),
        ("bounds(0 to 7) step(3) : index", [0, 3, 6]),
        ("bounds(0.5 to 1.1) step(0.25) : f32", [0.5, 0.75, 1.0]),
        ("bounds(0 to 9223372036854775807) : i64", [0, 1, 2]),
    ],
)
def test_linear_ranges(range, values):
    report = check(
        f"%p = check.param.range linear {range}", "", "iree-test-loom --max-samples-per-case=3"
    )
    assert [sample["parameters"]["p"] for sample in report["samples"]] == values


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("%c = index.constant 1 : index", "unsupported_case_body_op"),
        ("%p = check.param.range po2 bounds(5 to 7) : index", "invalid_parameter"),
        ("%p = check.param.range linear bounds(0.0 to 1.0) : f32", "invalid_parameter"),
        (PARAMETERS.replace('"size"', '"a"'), "duplicate_parameter_name"),
        ('check.expect.event<device> {type = "asan_report"}', "invalid_expectation"),
        (
            "%t = check.generate.fill value(1) : tensor<1xi8>\n"
            'check.file.write.npy value(%t) path("../t.npy") : tensor<1xi8>',
            "invalid_file_write",
        ),
    ],
)
def test_a_planning_issue_stops_only_its_case(body, kind):
    report = check(body, "check.case @other {\ncheck.return\n}")
    assert [issue["kind"] for issue in report["planning_issues"]] == [kind]
    assert [sample["case"] for sample in report["samples"]] == ["other"]


def test_requirements_skip_and_do_not_fail():
    report = check('check.skip_if<weather> {kind = "rain"} reason("too wet")')
    [skip] = report["skipped_cases"]
    assert (skip["code"], skip["display_message"]) == ("provider_not_registered", "too wet")
    assert run("treadle test source/case.loom").status == 0


NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("kind", "actual", "expected", "passes"),
    [
        ("equal", -0.0, 0.0, True),
        ("equal", NAN, NAN, False),
        ("equal", INF, INF, True),
        ("bitwise", -0.0, 0.0, False),
        ("bitwise", NAN, NAN, True),
        ("close same", NAN, NAN, True),
        ("close same", NAN, 1.0, False),
        ("close different", NAN, NAN, False),
        ("close same", INF, INF, True),
        ("close same", -INF, INF, False),
        ("close same", 1.0, INF, False),
        ("close same", 7.0, 4.0, True),
        ("close same", 7.5, 4.0, False),
        ("close same", 4.0, 7.5, True),
    ],
)
@pytest.mark.parametrize(("element", "dtype"), [("f32", np.float32), ("bf16", ml_dtypes.bfloat16)])
def test_expectations(kind, actual, expected, passes, element, dtype):
    type = f"tensor<2x20000x{element}>"
    a, e = np.zeros((2, 2, 20000), dtype)
    a[1, 19998], e[1, 19998] = actual, expected
    kind, _, nan = kind.partition(" ")
    tolerance = f"atol(1.0) rtol(0.5) nan({nan})" if nan else ""
    expectation = f"check.expect.{kind} actual(%a) expected(%e) {tolerance} : {type}"
    found = faults(reading(type, a=a, e=e) + expectation)
    assert found == "" if passes else "[1, 19998]: found" in found


def test_scalars_and_shapes_are_compared():
    found = faults("""
        %n = check.literal value(3) : index
        %m = check.literal value(4) : index
        %t = check.generate.fill value(1) : tensor<[%n]xi8>
        check.expect.shape value(%t) shape([%n]) : tensor<[%n]xi8>
        check.expect.shape value(%t) shape([%m]) : tensor<[%n]xi8>
        check.expect.equal actual(%n) expected(%m) : index""")
    assert found == "found the shape [3], wanted [4]\nfound 3, wanted 4"


def test_files_are_read_in_any_order_and_written_by_mode():
    grid = np.arange(6, dtype=">u2").reshape(3, 2).T
    body = (
        reading("tensor<2x3xi16>", t=grid)
        + """
        %other = check.generate.fill value(0) : tensor<2x3xi16>
        check.file.write.npy value(%t) path("deep/always.npy") : tensor<2x3xi16>
        check.file.write.npy value(%t) path("failed.npy") mode(on_failure) : tensor<2x3xi16>
    """
    )
    assert faults(body) == ""
    assert np.array_equal(np.load("treadle-output/deep/always.npy"), grid)
    assert not Path("treadle-output/failed.npy").exists()
    assert faults(body + "check.expect.equal actual(%t) expected(%other) : tensor<2x3xi16>")
    assert np.array_equal(np.load("treadle-output/failed.npy"), grid)


def test_wrong_files_are_named():
    body = reading("tensor<4xf32>", t=np.zeros(4))
    assert "holds float64 of shape [4], wanted float32 of shape [4]" in faults(body)
    path = Path("source/t.npy")
    for damaged in (path.read_bytes()[:-1], path.read_bytes()[:20], b"", b"1, 2, 3, 4 and so on"):
        path.write_bytes(damaged)
        assert "not a whole .npy file" in faults(body)
    path.unlink()
    assert "cannot read source/t.npy" in faults(body)


@pytest.mark.parametrize(
    ("extent", "message"), [(2**50, "cannot allocate a tensor"), (-1, "negative dimension")]
)
def test_a_tensor_that_cannot_exist_is_an_error(extent, message):
    body = f"%n = check.literal value({extent}) : index\n"
    assert message in faults(body + "%t = check.generate.fill value(0.0) : tensor<[%n]xf32>")


def test_views_launch_groups_and_dispatches_share_bytes():
    body = (
        reading("tensor<4xf32>", wanted=np.float32([3, 3, 7, 7]))
        + """
        %one = check.literal value(1) : index
        %two = check.literal value(2) : index
        %four = check.literal value(4) : index
        %shift = check.literal value(1.0) : f32
        %all = check.generate.fill value(1.0) : tensor<4xf32>
        %end = check.tensor.view %all offset(8) : tensor<4xf32> -> tensor<2xf32>
        kernel.launch.serial {
          kernel.launch @scale[%two](%two, %shift, %end) : [index](index, f32, tensor<2xf32>)
          kernel.launch.yield
        }
        kernel.dispatch @scale[%one](%four, %shift, %all) : [index](index, f32, tensor<4xf32>)
        check.expect.equal actual(%all) expected(%wanted) : tensor<4xf32>"""
    )
    assert faults(body, KERNEL) == ""


def test_functions_give_values():
    rest = """
        func.def @square(%x: i32) -> (i32) {
          %y = scalar.muli %x, %x : i32
          func.return %y : i32
        }"""
    body = """
        %x = check.literal value(-7) : i32
        %y = func.call @square(%x) : (i32) -> (i32)
        check.expect.equal actual(%y) expected(%x) : i32"""
    assert faults(body, rest) == "found 49, wanted -7"


def test_a_missing_definition_or_config_fails_only_the_cases_that_need_it():
    kernel = SCALE.replace("index.constant 63", "config.get @pad")
    rest = f"kernel.decl @elsewhere() launch()\nconfig.decl @pad : index\n{kernel}"
    body = "kernel.launch @elsewhere() : ()"
    lacking = check(body, rest)
    assert lacking["failed_sample_count"] == 7
    assert "@pad" in lacking["samples"][1]["issues"][0]["message"]
    first, *others = check(body, rest, "iree-test-loom --config=pad=63")["samples"]
    assert "@elsewhere" in first["issues"][0]["message"]
    assert [sample["passed"] for sample in others] == [True] * 6


@pytest.mark.parametrize(
    ("provider", "shapes", "formula"),
    [
        ("matmul", [(3, 5), (5, 2), (3, 2)], "mk,kn->mn"),
        ("tiled_matmul", [(2, 3, 4, 5), (3, 6, 5, 7), (2, 6, 4, 7)], "acmk,cbkn->abmn"),
    ],
)
@pytest.mark.parametrize(
    ("contract", "dtype", "inputs", "result"),
    [
        ("", np.float32, "f32", "f32"),
        ('{accumulator = "f32"}', np.float16, "f16", "f32"),
        ('{accumulator = "i32", lhs = "u8", result = "i32", rhs = "u8"}', np.uint8, "i8", "i32"),
    ],
)
def test_oracles_multiply_and_add(provider, shapes, formula, contract, dtype, inputs, result):
    a, b, c = (np.random.default_rng(len(shape)).integers(0, 256, shape) for shape in shapes)
    types = [
        f"tensor<{'x'.join(map(str, shape))}x{element}>"
        for shape, element in zip(shapes, (inputs, inputs, result), strict=True)
    ]
    wide = np.float32 if result == "f32" else np.int32
    body = reading(types[0], a=a.astype(dtype)) + reading(types[1], b=b.astype(dtype))
    body += reading(types[2], c=c.astype(wide), e=(np.einsum(formula, a, b) + c).astype(wide))
    body += f"""
        %r = check.oracle.call<reference.{provider}> {contract} callee(@f) inputs(%a, %b, %c)
          : ({", ".join(types)}) -> ({types[2]})
        check.expect.equal actual(%r) expected(%e) : {types[2]}"""
    rest = f"func.decl @f(%a: {types[0]}, %b: {types[1]}, %c: {types[2]}) -> ({types[2]})"
    assert faults(body, rest) == ""

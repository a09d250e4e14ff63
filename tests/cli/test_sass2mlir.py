import re

import cubins
import pytest
from commands import run
from lifted import SCALE, assembled
from sass_witnesses import bitsandbytes, compiled, triton_compiled


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kernels = {"scale": assembled(SCALE), "stop": assembled("EXIT")}
    (tmp_path / "app.cubin").write_bytes(cubins.cubin(kernels))
    return tmp_path


def test_harvested_files_lift_and_lower_to_each_other(app):
    assert run("sass2mlir harvest app.cubin -o out/ -q") == (0, b"", "")
    code, mlir = app / "out/scale.code", app / "out/scale.mlir"
    mlir.write_bytes(b"\xef\xbb\xbf" + mlir.read_bytes().replace(b"\n", b"\r\n"))
    assert run("sass2mlir lower out/scale.mlir").data == code.read_bytes() == assembled(SCALE)
    assert 'sym_name = "scale", arch = "sm_90"' in run("sass2mlir lift out/scale.code").out
    assert run("treadle disasm out/scale.code").out in run("treadle disasm app.cubin").out
    assert "EXIT" in run("treadle disasm out/scale.code --arch sm_90 --control").out


def test_several_kernels_go_beside_the_input_or_into_one_module(app):
    assert run("sass2mlir lift app.cubin").out == ""
    assert run("sass2mlir lift app.cubin -o all.mlir").status == 0
    assert {path.stem for path in app.glob("*.mlir")} == {"scale", "stop", "all"}
    assert run("sass2mlir lower all.mlir --fn 'st*'").data == assembled("EXIT")


def test_audits_print_a_line_and_fail_on_a_stale_raw(app):
    line = "roundtrip: sm_90 scale: 21/21 instructions byte-identical (0 mismatches)\n"
    assert run("sass2mlir roundtrip app.cubin --fn scale").out == line
    assert run("sass2mlir crosscheck app.cubin -q") == (0, b"", "")
    text = run("sass2mlir lift app.cubin --fn scale").out
    (app / "k.mlir").write_text(text.replace('0x40000000"', '0x1"'))
    outcome = run("sass2mlir crosscheck k.mlir -q")
    assert outcome.status == 1 and "mismatch at 0x0050" in outcome.out
    assert "0x0050: MOV R5, 0x1 " in run("sass2mlir lower k.mlir -o k.code").err


@pytest.mark.parametrize("command", ["cfg", "cfg --dot", "defuse", "liveness", "uniform"])
def test_an_analysis_says_the_same_of_a_cubin_and_of_its_mlir(app, command):
    run("sass2mlir lift app.cubin -o all.mlir")
    outcome = run(f"sass2mlir {command} app.cubin")
    assert "bb3" in outcome.out and outcome == run(f"sass2mlir {command} all.mlir")


def test_an_analysis_writes_a_file_for_each_function_into_a_folder(app):
    assert run("sass2mlir cfg app.cubin --dot -o graphs/").status == 0
    assert run("sass2mlir uniform app.cubin --fn stop -o graphs").status == 0
    assert {p.name for p in app.glob("graphs/*")} == {"scale.dot", "stop.dot", "stop.uniform.txt"}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lift app.cubin --arch sm_80", "only for sm_90"),
        ("cfg app.cubin --fn nothing", "matches 'nothing'"),
        ("lift one.code", "needs --arch"),
        ("lift odd.code --arch sm_90", "17 bytes"),
        ("lift one.code --arch sm_50", "sm_50"),
        ("lower app.cubin", "takes MLIR"),
        ("lift absent", "cannot read"),
    ],
)
def test_wrong_input_gets_one_line(app, command, message):
    (app / "odd.code").write_bytes(bytes(17))
    (app / "one.code").write_bytes(bytes(16))
    outcome = run(f"sass2mlir {command}")
    assert outcome.status == 1 and message in outcome.err and outcome.err.count("\n") == 1


def assert_round_trips(arguments):
    for audit in "roundtrip", "crosscheck":
        outcome = run(f"sass2mlir {audit} {arguments}")
        assert outcome.status == 0 and re.search(r" (\d+)/\1 instructions", outcome.out), (
            outcome.err
        )


@pytest.mark.conformance
def test_compiled_kernels_round_trip():
    for chip in "sm_80", "sm_90", "sm_120":
        assert_round_trips(compiled("control", chip))
    for chip in "sm_90a", "sm_100a":
        assert_round_trips(triton_compiled("tma_matmul", chip))
    assert_round_trips(f"{bitsandbytes()} --fn '*kfunc*' --fn '*kdequant_mm*'")


@pytest.mark.conformance
@pytest.mark.whole_library
def test_all_of_bitsandbytes_round_trips():
    assert_round_trips(bitsandbytes())

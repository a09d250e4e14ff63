"""`treadle inspect` and `treadle disasm` on NVIDIA's files."""

from pathlib import Path

import pytest
from commands import run, spawn
from cubins import NOP, Function, cubin, entry, fatbin, host

ADD = Function(NOP * 4, 128, subroutines={"helper": 0x20}, relocations=((0x10, 0x38, "table", 8),))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chips = ("sm_70", "sm_80", "sm_90a")
    entries = [entry(cubin({"add": ADD, "mul": NOP}, chip), chip, "zstd") for chip in chips]
    Path("lib.so").write_bytes(host([fatbin(entries)]))
    Path("k.cubin").write_bytes(cubin({"add": ADD}, "sm_80"))
    Path("cut.cubin").write_bytes(Path("k.cubin").read_bytes()[:500])
    Path("plain.so").write_bytes(host([], ".data"))


def test_disasm_prints_a_line_for_each_instruction():
    lines = [" ".join(line.split()) for line in run("treadle disasm k.cubin").out.splitlines()]
    assert [line.replace(" ;", ";") for line in lines] == [
        *(".target sm_80", "", ".text.add:", "/*0000*/ NOP;", "/*0010*/ NOP; // 32@lo(table+0x8)"),
        *("helper:", "/*0020*/ NOP;", "/*0030*/ NOP;"),
    ]
    assert len(run("treadle disasm k.cubin --control").out) > len(run("treadle disasm k.cubin").out)


def test_disasm_selects_and_says_what_it_skips():
    whole = run("treadle disasm lib.so")
    assert whole.out.count(".text.") == 4 and "sm_70" in whole.err
    assert spawn("treadle disasm lib.so --arch sm_90a --fn 'm*' -o out.txt") == (0, b"", "")
    assert Path("out.txt").read_text().split()[:3] == [".target", "sm_90a", ".text.mul:"]


def test_inspect():
    assert "16 of 64 warps per SM, limited by registers" in run("treadle inspect k.cubin").out
    assert run("treadle inspect lib.so").out.count("  mul\n") == 3
    report = run("treadle inspect lib.so --arch=sm_90a --kernel=ad --json").json
    [[kernel]] = [code["kernels"] for code in report["code_objects"]]
    assert report["chips"] == ["sm_70", "sm_80", "sm_90a"]
    assert (kernel["registers"], kernel["parameters"][1]) == (128, {"offset": 0x218, "size": 8})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("k.cubin --arch sm_90", "no code for sm_90, only for sm_80"),
        ("lib.so --arch sm_70", "sm_70"),
        ("k.cubin --fn add --fn 'x*'", "no kernel matches 'x*'"),
        ("cut.cubin", "truncated or damaged"),
        ("plain.so", "no AMD or NVIDIA GPU code"),
    ],
)
def test_an_error_is_one_line_and_writes_no_file(flags, message):
    status, _, err = run(f"treadle disasm {flags} -o out.txt")
    assert status == 1 and message in err and err.count("\n") == 1
    assert not Path("out.txt").exists()

"""`treadle asm`, `disasm`, `inspect` and `run`."""

import re
from pathlib import Path

import numpy as np
import pytest
from amd_bundles import bundle, compressed, library
from amd_texts import AXPY, built, edited
from commands import run, spawn

from treadle.amdgpu.objects import CodeObject

RUN = "treadle run --device=amdgpu:emulator axpy.s axpy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("axpy.s").write_text(AXPY)
    np.save("x.npy", np.arange(300, dtype="f4"))
    np.save("y.npy", np.ones(300, "f4"))


def test_asm_takes_clangs_flags_and_disasm_undoes_it():
    flags = "-x assembler -target amdgcn-amd-amdhsa -mcpu=gfx1201"
    assert run(f"treadle asm {flags} axpy.s -o thing.hsaco") == (0, b"", "")
    assert run("treadle disasm thing.hsaco -o again.s") == (0, b"", "")
    assert run("treadle asm again.s").status == 0
    assert Path("again.hsaco").read_bytes() == Path("thing.hsaco").read_bytes() == built(AXPY).data


def test_asm_in_a_pipe_with_the_chip_from_a_flag():
    done = spawn("treadle asm --target=amdgpu:gfx1200 -", edited(".amdgcn_target", ";"))
    assert CodeObject(done.data).chip.name == "gfx1200"


def test_a_failed_assembly_leaves_the_old_output():
    Path("axpy.hsaco").write_text("old")
    Path("axpy.s").write_text(edited("v_fmac_f32_e32", "v_fmac_f23"))
    status, _, err = run("treadle asm axpy.s")
    assert (status, Path("axpy.hsaco").read_text()) == (1, "old")
    assert re.match(r"axpy.s:30:2: error: .*v_fmac_f32", err)


def test_filled_source_fields_disassemble_to_text_that_can_be_edited():
    words = ".long 0xd5030003, 0x02020501\nv_sub_f32_e64 v3, v1, v2\n.long 0xd5810003, 0x02010101"
    Path("axpy.s").write_text(source := edited("v_fmac_f32_e32 v3, s2, v2", words))
    text = run("treadle disasm axpy.s").out
    assert ".long" not in text and built(text).data == built(source).data
    changed = built(edited("v_add_f32_e64 v3, v1, v2", "v_mul_f32_e64 v3, v1, v2", text))
    assert changed.data == built(edited("0xd503", "0xd508", source)).data


def test_an_f64_literal_that_loses_bits_is_pointed_out():
    lines = "v_mul_f64 v[2:3], 0.1, v[2:3]\nv_mul_f64 v[2:3], 2.5, v[2:3]"
    Path("axpy.s").write_text(edited("v_fmac_f32_e32 v3, s2, v2", lines))
    status, _, err = run("treadle asm axpy.s")
    assert status == 0 and re.fullmatch(r"axpy.s:30:2: warning: .*0.1 becomes 0.0999999.*\n", err)


def test_inspect():
    out = run("treadle inspect axpy.s").out
    for words in ("Code:", "Descriptor:", "Arguments:", "4 VGPRs", "16 of 16 waves", "in s[0:1]"):
        assert words in out
    [kernel] = run("treadle inspect axpy.s --json --shared=65536").json["code_objects"][0][
        "kernels"
    ]
    assert (kernel["code"]["instructions"], kernel["code"]["sgprs_used"]) == (21, 8)
    assert kernel["descriptor"]["fields"]["kernarg_size"] == 28
    assert [(a["name"], a["offset"]) for a in kernel["arguments"]][2:] == [("y", 16), ("n", 24)]
    assert (kernel["occupancy"]["waves_per_simd"], kernel["occupancy"]["limited_by"]) == (4, "lds")


def test_choosing_within_a_library():
    first, second = built(AXPY).data, built(AXPY.replace("axpy", "other")).data
    bundles = compressed(bundle(gfx1030=b"?", gfx1201=first)), bundle(gfx1201=second)
    Path("lib.so").write_bytes(library(*bundles))
    assert run("treadle inspect lib.so --json").json["chips"] == ["gfx1030", "gfx1201"]
    assert run("treadle disasm lib.so").out.count(".amdhsa_kernel ") == 2
    for choice in ("--kernel=oth", "--index=1 --target=gfx1201"):
        assert built(run(f"treadle disasm lib.so {choice}").out).data == second
    assert "pick it with --kernel" in run("treadle disasm lib.so -o k.s").err
    assert "only for gfx1030, gfx1201" in run("treadle inspect lib.so --target=gfx1100").err
    assert run("treadle run lib.so other --device=amdgpu:emulator 1 null null 0").status == 0


def test_run():
    done = run(f"{RUN} --grid 2 --block 256 -1e1 in:x.npy inout:y.npy 300")
    assert done == (0, b"", "note: running on the gfx1201 emulator, not on a GPU\n")
    assert (np.load("y.npy") == 1 - 10 * np.arange(300)).all()
    assert run(f"{RUN} f32:2 in:x.npy out:a:b.npy:f32:2x4 0x7").status == 0
    assert np.load("a:b.npy").tolist() == [[0, 2, 4, 6], [8, 10, 12, 0]]


def test_run_takes_booleans():
    assert run(f"{RUN} 2 in:x.npy inout:y.npy false").status == 0
    assert run(f"{RUN} 2 in:y.npy inout:y.npy true").status == 0
    assert np.load("y.npy")[:2].tolist() == [3, 1]


def test_run_finds_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert run(f"{RUN} 2 in:~/x.npy out:~/z.npy:f32:3 3").status == 0
    assert np.load("z.npy").tolist() == [0, 2, 4]


def test_a_fault_names_the_line_and_saves_nothing():
    status, _, err = run(f"{RUN} --grid 2 2 in:x.npy inout:y.npy 301")
    assert status == 1 and "axpy.s:27:2: error" in err and "lane 12" in err
    assert (np.load("y.npy") == 1).all()


def test_trace():
    out = run(f"{RUN} --grid 2 --trace=1,1 --lane 3 2 in:x.npy inout:y.npy 300").out
    assert "v_fmac_f32" in out and "583" in out and "585" not in out
    assert "s_endpgm" in run(f"{RUN} --trace 2 in:x.npy inout:y.npy 300").out


@pytest.mark.parametrize("padded", [True, False])
def test_a_kernel_with_no_end_is_told_so(padded):
    text = edited("s_endpgm", "s_nop 0")
    Path("axpy.s").write_text(text if padded else re.sub(r".*0xbf9f0000.*", "", text))
    status, _, err = run(f"{RUN} 2 in:x.npy inout:y.npy 30")
    assert status == 1 and "axpy.s:33:2: error" in err and "end it with `s_endpgm`" in err


def test_a_kernel_that_never_ends_is_stopped():
    Path("axpy.s").write_text(edited("s_endpgm", "s_branch .Ldone"))
    status, _, err = run(f"{RUN} --max-steps 1000 2 in:x.npy inout:y.npy 30")
    assert status == 1 and "axpy.s:33:2: error" in err


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("treadle asm axpy.s -o axpy.s", 2, "is an input"),
        ("treadle asm axpy.s -mcpu=gfx1100", 1, "being assembled for gfx1100"),
        ("treadle asm axpy.s -mcpu=gfx803", 1, "'gfx803' is not supported"),
        ("treadle asm axpy.s -target x86_64-linux-gnu", 1, "must be amdgcn-amd-amdhsa"),
        ("treadle inspect x.npy", 1, "not a code object"),
        ("treadle disasm missing.hsaco", 1, "cannot read the file"),
        ("treadle inspect axpy.s --kernel=axpi", 1, "did you mean 'axpy'"),
        (f"{RUN} 2 in:x.npy", 1, "takes 4 arguments"),
        (f"{RUN} 2 x.npy inout:y.npy 3", 2, "in:A.npy"),
        (f"{RUN} 2 in:axpy.s inout:y.npy 3", 1, "not a whole .npy file"),
        (f"{RUN} 2 in:x.npy out:x.npy:f32:3 3", 2, "is an input"),
        (f"{RUN} 2 in:x.npy out:c.npy:float:3 3", 2, "the types are"),
        (f"{RUN} 2 in:x.npy out:no/c.npy:f32:3 3", 1, "folder does not exist"),
        (f"{RUN} 2 in:x.npy in:y.npy 3", 1, "read-only"),
        (f"{RUN} 2 in:x.npy inout:y.npy u8:300", 2, "in range"),
        (f"{RUN} --trace=1,0 2 in:x.npy inout:y.npy 3", 1, "no workgroup 1 to trace"),
        (f"{RUN} --device=amdgpu:hardware --trace 2 null null 0", 2, "need --device"),
    ],
)
def test_refusals(command, status, words):
    done = run(command)
    assert done.status == status and words in done.err

import ctypes
import json
from pathlib import Path

import numpy as np
import pytest
from commands import SCALE, run

from treadle.amdgpu.objects import CodeObject
from treadle.codegen.jit import Library

SECOND = SCALE.partition("check.case")[0].replace('export("scale_f32") @scale', "@second")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scale.loom").write_text(f"{SCALE}\n{SECOND}")


@pytest.mark.parametrize("name", ["scale_f32", "second"])
def test_the_object_has_entries_that_c_can_call(name):
    assert run("treadle compile scale.loom") == (0, b"", "")
    library = Library(Path("scale.o").read_bytes(), [f"{name}_plan", f"{name}_run"])
    word, pointer = ctypes.c_int64, ctypes.c_void_p
    types = pointer, word, word, ctypes.c_double, pointer, word
    plan = ctypes.CFUNCTYPE(word, *types)(library[f"{name}_plan"])
    work = ctypes.CFUNCTYPE(None, *types, word, word)(library[f"{name}_run"])
    status, data = np.zeros(8, np.int64), np.ones(1001, np.float32)
    arguments = status.ctypes.data, 1000, 1000, 0.5, data.ctypes.data
    middle = plan(*arguments, data.nbytes) // 2
    work(*arguments, data.nbytes, -5, middle)
    work(*arguments, data.nbytes, middle, 2**62)
    assert (status[0], data.tolist()) == (0, [2.5] * 1000 + [1])
    work(*arguments, 16, 0, 2**62)
    assert status[0] > 0
    assert data[4:].tolist() == [2.5] * 996 + [1]


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--stage=loom", "kernel.def"),
        ("--stage=wave", "wave.store"),
        ("--stage=llvm", "@scale_f32_run("),
        ("--backend=llvmir-text", "@scale_f32_run("),
        ("--stage=asm --target=cpu:x86-64-v3", "%ymm"),
        ("--stage=asm --target=cpu:aarch64", ".4s"),
        ("--stage=wave --target=amdgpu:gfx1201", "gpu.intrinsic"),
        ("--stage=llvm --target=amdgpu:gfx1201", "amdgpu_kernel void @scale_f32("),
        ("--stage=asm --target=amdgpu:gfx1201", "global_store_b32"),
    ],
)
def test_each_stage_is_text_without_checks_or_other_kernels(flags, text):
    outcome = run(f"loom-compile scale.loom --root=@scale {flags}")
    assert text in outcome.out
    assert "check." not in outcome.out
    assert "second" not in outcome.out


def test_a_manifest_and_a_report_describe_the_object():
    flags = "--artifact-manifest=details --compile-report=summary --compile-report-output=report"
    assert run(f"loom-compile scale.loom --output=k.o --target=cpu:x86-64-v2 {flags}").status == 0
    first, _ = json.loads(Path("k.o.manifest.json").read_text())["functions"]
    assert (first["name"], first["target"]) == ("scale_f32", "cpu:x86-64-v2")
    assert first["workgroup_size"] == [64, 1, 1]
    assert [each["written"] for each in first["parameters"]] == [False, False, False, True]
    assert json.loads(Path("report").read_text())["artifact_size"] == Path("k.o").stat().st_size


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target=cuda:sm_70", "unknown target 'cuda:sm_70'"),
        ("--backend=vm", "vm is not supported yet"),
        ("--target=amdgpu:gfx803", "the chip 'gfx803' is not supported"),
        ("--target=cpu:z80", "unknown target 'cpu:z80'"),
        ("--root=@absent", "@absent"),
        ("--root=tails", "not a kernel.def"),
        ("--dump-ir-after=all", "--dump-ir-after=all is not supported"),
    ],
)
def test_a_refusal_is_named_and_keeps_the_old_output(flags, message):
    Path("k.o").write_text("old")
    outcome = run(f"loom-compile scale.loom -o k.o {flags}")
    assert (outcome.status, Path("k.o").read_text()) == (1, "old")
    assert message in outcome.err


@pytest.mark.parametrize(
    ("command", "chip"),
    [
        ("treadle compile scale.loom --target=amdgpu:gfx1201", "gfx1201"),
        ("loom-compile scale.loom --format=amdgpu-hsaco --target=amdgpu:gfx942 -o scale.hsaco", "gfx942"),
        ("loom-compile scale.loom --backend=amdgpu-hal --target=gfx11-generic -o scale.hsaco", "gfx11-generic"),
    ],
)  # fmt: skip
def test_an_amd_target_gives_a_code_object_with_its_manifest_and_report(command, chip):
    flags = "--artifact-manifest=summary --compile-report=details --compile-report-output=report"
    assert run(f"{command} {flags}") == (0, b"", "")
    code_object = CodeObject(Path("scale.hsaco").read_bytes())
    assert (code_object.chip.name, list(code_object.kernels)) == (chip, ["scale_f32", "second"])
    first, _ = json.loads(Path("scale.hsaco.manifest.json").read_text())["functions"]
    assert (first["target"], first["workgroup_size"]) == (f"amdgpu:{chip}", [64, 1, 1])
    assert [(x["offset"], x["written"]) for x in first["parameters"]] == [(0, 0), (8, 0), (16, 1)]
    entry, _ = json.loads(Path("report").read_text())["entries"]
    assert entry["vgpr_count"] == code_object.kernels["scale_f32"].metadata[".vgpr_count"]


def test_a_backend_must_suit_the_target():
    for flags in "--backend=amdgpu-hal", "--format=cpu-elf --target=gfx1201":
        outcome = run(f"loom-compile scale.loom -o k.o {flags}")
        assert (outcome.status, "needs a --target such as" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("name", "data", "found"),
    [("k.hsaco", b"\x7fELF\xff", "machine code"), ("k.s", b"s_endpgm", "assembly")],
)
def test_another_kind_of_file_is_named(name, data, found):
    Path(name).write_bytes(data)
    outcome = run(f"treadle compile {name}")
    assert outcome.status == 1 and f"wanted Loom text or bytecode, found {found}" in outcome.err

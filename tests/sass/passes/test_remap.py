from pathlib import Path

import pytest
from commands import run
from cubins import entry, fatbin
from sass_passes import cubin_of, lines_of

from treadle.sass.containers import Cubin, open_code
from treadle.sass.isa import Control, words

SHIFT = "sass2mlir remap k.mlir -o new.mlir --const-bank-shift"
OVERLAY = "sass2mlir remap k.mlir --overlay target -o out"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lift(text, chip="sm_90", **facts):
    Path("k.cubin").write_bytes(cubin_of({"k": f"{text}; EXIT"}, chip, **facts))
    assert run("sass2mlir lift k.cubin -o k.mlir").status == 0


def overlay(chip="sm_90", flags="--slot slot", **facts):
    Path("target").write_bytes(cubin_of({"slot": "NOP; EXIT", "other": "EXIT"}, chip, **facts))
    return run(f"{OVERLAY} {flags}")


@pytest.mark.parametrize(
    ("chip", "shift", "old", "new"),
    [
        ("sm_80", "0x160:0x40", "IMAD R0, R0, c[0x0][0x160], R2", "IMAD R0, R0, c[0x0][0x1a0], R2"),
        ("sm_80", "0x160:8", "FADD R0, R0, -|c[0x0][0x164]|", "FADD R0, R0, -|c[0x0][0x16c]|"),
        ("sm_80", "0x168:-8", "DADD R2, R2, c[0x0][0x168]", "DADD R2, R2, c[0x0][0x160]"),
        (
            "sm_80",
            "0x160:8",
            "TLD.SCR.LZ RZ, R0, R7, 0x0, 0x5a, 1D, 0x1",
            "TLD.SCR.LZ RZ, R0, R7, 0x0, 0x5c, 1D, 0x1",
        ),
        ("sm_90", "0x210:0x40", "LDC R0, c[0x0][R2+0x210]", "LDC R0, c[0x0][R2+0x250]"),
        ("sm_90", "0x210:0x40", "ULDC.64 UR4, c[0x0][0x218]", "ULDC.64 UR4, c[0x0][0x258]"),
        ("sm_90", "0x210:0x40", "ULDC.64 UR4, c[0x0][0x208]", "ULDC.64 UR4, c[0x0][0x208]"),
        ("sm_90", "0x210:0x40", "LDC R0, c[0x3][0x210]", "LDC R0, c[0x3][0x210]"),
        ("sm_120", "0x380:0x10", "LDCU.128 UR4, c[0x0][0x380]", "LDCU.128 UR4, c[0x0][0x390]"),
    ],
)
def test_shifts(chip, shift, old, new):
    lift(old, chip)
    assert run(f"{SHIFT} {shift}").status == 0
    Path("new.mlir").replace("k.mlir")
    Path("target").write_bytes(cubin_of({"k": f"{old}; EXIT"}, chip, parameters=(8,) * 16))
    assert run(OVERLAY).status == 0
    assert lines_of(Path("out").read_bytes())[0] == new


@pytest.mark.parametrize(
    ("chip", "shift", "text", "message"),
    [
        ("sm_90", "0x210:0x10000", "LDC R0, c[0x0][0x210]", "cannot hold the offset 0x10210"),
        ("sm_90", "0x210:0x8000", "LDC R0, c[0x0][0x210]", "cannot hold the offset 0x8210"),
        ("sm_90", "0x210:-0x400", "LDC R0, c[0x0][0x210]", "cannot hold the offset -0x1f0"),
        ("sm_90", "0x210:4", "LDC.64 R2, c[0x0][0x210]", "a multiple of 8"),
        ("sm_80", "0x160:4", "IMAD.WIDE R2, R0, R0, c[0x0][0x160]", "a multiple of 8"),
        ("sm_90", "0x214:8", "LDC.64 R2, c[0x0][0x210]", "reads both sides of 0x214"),
        ("sm_90", "0x218:8", "LDC R0, c[0x0][R2+0x210]", "has an index"),
        ("sm_90", "0x210:8", "ULDC.64 UR4, c[0x0][0x198]", "takes the address of the parameters"),
        ("sm_90", "0x210:8", ".inst 0xfff", "no known instruction"),
        ("sm_90", "0x210", "NOP", "wanted two numbers"),
    ],
)
def test_refused_shifts(chip, shift, text, message):
    lift(text, chip)
    done = run(f"{SHIFT} {shift}")
    assert done.status and message in done.err and not Path("new.mlir").exists()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_shift_repairs_only_what_was_edited(is_edited):
    lift("[B------:R-:W-:-:S01] LDC R4, c[0x0][0x210]; NOP; STS [R4], R4")
    lines = Path("k.mlir").read_text().splitlines(True)
    Path("k.mlir").write_text("".join(x for x in lines if not (is_edited and "sass.NOP" in x)))
    assert run(f"{SHIFT} 0x210:8").status == 0
    *_, store, _ = map(Control.of, words(run("sass2mlir lower new.mlir").data))
    assert bool(store.wait) == is_edited


def test_an_overlay_is_repaired():
    lift("[B------:R-:W-:-:S01] LDC R40, c[0x0][0x21c]; STS [R40], R40")
    assert overlay(flags="--slot 'sl*'").status == 0
    cubin = Cubin(Path("out").read_bytes())
    load, store, _ = map(Control.of, words(cubin.kernel("slot").code))
    assert store.wait == 1 << load.write_barrier
    assert cubin.kernel("slot").registers == 43
    assert cubin.kernel("slot").offset_lists == {"EXIT_INSTR_OFFSETS": (0x20,)}
    assert lines_of(cubin.data, "other") == ["EXIT"]


@pytest.mark.parametrize(
    ("text", "facts", "message"),
    [
        ("NOP", {"chip": "sm_80"}, "its code is for sm_90, and the module is for sm_80"),
        ("NOP", {"chip": "sm_90a"}, "its code is for sm_90, and the module is for sm_90a"),
        ("LDC R0, c[0x0][0x220]", {}, "reads outside the slot's parameters, 0x210 to 0x220"),
        ("LDC.64 R2, c[0x0][0x21c]", {}, "reads outside the slot's parameters"),
        ("LDC R0, c[0x0][R2+0x210]", {"parameters": (8, 8, 8)}, "may read outside"),
        ("LDC R0, c[0x4][0x8]", {}, "bank 4 holds other data"),
        ("NOP", {"shared": 2048}, "needs 2048 bytes of shared memory, and the slot has 0"),
        ("NOP", {"frame": 16}, "needs 16 bytes of stack"),
        ("IADD3 R1, R1, -0x20, RZ", {}, "needs 32 bytes of stack"),
        ("BAR.SYNC.DEFER_BLOCKING 0x1", {}, "needs 2 barriers, and the slot has 0"),
        ("UCGABAR_ARV", {}, "uses UCGABAR_ARV"),
        ("MOV R0, 0x0", {"relocations": ((0, 0x38, "table", 0),)}, "relocation for table"),
    ],
)
def test_refused_overlays(text, facts, message):
    lift(text, **facts)
    done = overlay()
    assert done.status == 1 and message in done.err and not Path("out").exists()


def test_a_slot_must_be_one_kernel():
    lift("NOP")
    assert "did you mean 'slot'?" in overlay(flags="--slot slots").err
    assert "matches 2 kernels" in overlay(flags="--slot '*'").err
    assert "is an input" in overlay(flags="--slot slot -o target").err


def test_an_overlay_into_a_fatbin():
    lift("MOV R0, 0x7")
    Path("target").write_bytes(
        fatbin(entry(cubin_of({"k": "EXIT"}, chip), chip) for chip in ("sm_80", "sm_90"))
    )
    assert run(OVERLAY).status == 0
    file = open_code("out")
    found = [lines_of(file.cubin(module).data) for module in file.modules]
    assert found == [["EXIT"], ["MOV R0, 0x7", "EXIT"]]

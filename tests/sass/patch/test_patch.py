import random
from struct import pack

import cubins
import pytest
from cubins import NOP, Function, Part, cubin, entry, fatbin, host, ptx, sized, with_nops

from treadle import Error
from treadle.sass.containers import CodeFile, Cubin
from treadle.sass.patch import Refused, Rewrite, loaded_on, patch_cubin, replace_cubins

EXIT, BRX, CALL, POINTER_CALL, MOV = (
    pack("<QQ", op, 0) for op in (0x794D, 0x7949, 0x7943, 0x7344, 0x7802)
)
CODE = MOV * 2 + CALL + MOV + BRX + MOV * 3 + EXIT + MOV * 7
RICH = Function(
    CODE,
    exits=(0x80,),
    shared=64,
    subroutines={"helper": 0xC0},
    branches={0x40: (0x50, 0x70)},
    relocations=((0x10, 0x38, "rich", 0x30), (0x20, 0x3A, "other", 0)),
    attributes=sized(0x29, 0x05000004, 0xFFFFFFFF)
    + sized(0x28, 0x50, 0x60)
    + sized(0x39, 0x70, 3, 8, 0x050100),
)


def build(kernel=RICH, chip="sm_90", abi=8, extra=()):
    return Cubin(cubin({"before": MOV * 8, "rich": kernel, "after": EXIT * 8}, chip, abi, extra))


def patched(old, **fields):
    return Cubin(patch_cubin(old, {"rich": Rewrite(**fields)})).kernel("rich")


def test_an_unchanged_kernel_gives_the_same_bytes():
    old = build(extra=[Part(".nv.capmerc.text.rich", 0x70000016, b"second")])
    moves = {at: at for at in range(0, 256, 16)}
    assert patch_cubin(old, {"rich": Rewrite(CODE, 32, moves)}) == old.data


def test_an_edit_in_place_changes_only_its_bytes():
    old, code = build(), NOP + CODE[16:]
    assert patch_cubin(old, {"rich": Rewrite(code)}) == old.data.replace(CODE, code)


@pytest.mark.parametrize(("chip", "abi"), [("sm_75", 7), ("sm_86", 8), ("sm_120", 8)])
def test_everything_follows_code_that_grows_and_shrinks_back(chip, abi):
    old = build(chip=chip, abi=abi)
    grow = with_nops(old.kernel("rich"))
    new = patched(old, **grow)
    assert new.offset_lists == {
        "EXIT_INSTR_OFFSETS": (0x100,),
        "COOP_GROUP_INSTR_OFFSETS": (0xD0, 0xE0),
        "MBARRIER_INSTR_OFFSETS": (0xF0,),
    }
    assert (
        [table.targets for table in new.jump_tables] == [new.branch_targets[0xC0]] == [(0xD0, 0xF0)]
    )
    assert new.subroutines == [("helper", 0x140, 0x40)]
    assert new.cubin.symbols[new.symbol].size == 0x180
    assert [(r.offset, r.addend) for r in new.relocations] == [(0x90, 0xB0), (0xA0, 0)]
    assert [kernel.code for kernel in new.cubin.kernels] == [MOV * 8, grow["code"], EXIT * 8]
    assert new.cubin.elf.segments[0].file_size == old.elf.segments[0].file_size + 0x80
    back = {after: before for before, after in grow["moves"].items()}
    assert patch_cubin(new.cubin, {"rich": Rewrite(CODE, moves=back)}) == old.data


def test_a_removed_instruction_leaves_the_lists_and_passes_on_its_label():
    moves = {at: at - 16 * (at > 0x50) for at in range(0, 256, 16) if at != 0x50}
    new = patched(build(), code=CODE[:0x50] + CODE[0x60:], moves=moves)
    assert new.code == CODE[:0x50] + CODE[0x60:] + NOP
    assert new.offset_lists["COOP_GROUP_INSTR_OFFSETS"] == (0x50,)
    assert [each.words for each in new.attributes if each.code == 0x29] == [(0xFFFFFFFF,)]
    assert new.branch_targets == {0x40: (0x50, 0x60)}


def test_code_put_at_a_label_is_reached_and_a_return_address_stays_with_its_call():
    old = build()
    new = patched(old, **with_nops(old.kernel("rich"), 0x70), labels={0x70: 0x70})
    assert new.branch_targets == {0x40: (0x50, 0x70)}
    assert patched(old, **with_nops(old.kernel("rich"), 0x30)).relocations[0].addend == 0x30


def test_an_overlay_keeps_nothing_that_named_the_old_code():
    new = patched(build(), code=MOV + EXIT + EXIT, moves={})
    assert new.offset_lists == {"EXIT_INSTR_OFFSETS": (0x10, 0x20)}
    assert (new.branch_targets, new.relocations) == ({}, [])


def test_registers_that_attributes_name_are_renamed():
    renames = {(0x50, "R", 4): 9, (0x70, "R", 3): 1, (0x70, "UR", 5): 6}
    words = {
        a.code: a.words for a in patched(build(), code=NOP + CODE[16:], renames=renames).attributes
    }
    assert (words[0x29], words[0x39]) == ((0x05000009, 0xFFFFFFFF), (0x70, 1, 8, 0x060100))


@pytest.mark.parametrize("chip", ["sm_80", "sm_90"])
def test_the_register_count(chip):
    new = patched(build(Function(MOV * 8), chip), code=MOV * 8, registers=20)
    assert [kernel.registers for kernel in new.cubin.kernels] == [32, 20, 32]
    assert new.section.info >> 24 == (20 if chip == "sm_80" else 0)


def test_a_count_that_covers_callees_does_not_shrink():
    assert patched(build(), code=CODE, registers=20).registers == 32


def test_a_changed_cubin_loses_its_second_copy():
    second = [
        Part(".nv.merc.symtab", 0x70000085, bytes(48)),
        Part(".nv.capmerc.text.rich", 0x70000016, b"second"),
    ]
    new = patched(build(chip="sm_100", extra=second), code=NOP + CODE[16:]).cubin
    assert not [section for section in new.elf.sections if "merc" in section.name]
    assert b"second" not in new.data


@pytest.mark.parametrize(
    ("kernel", "fields", "reason"),
    [
        (RICH, {"code": CODE[:-1]}, "not whole instructions"),
        (RICH, {"code": CODE + NOP, "moves": None}, "no map of what moved"),
        (RICH, {"moves": {0x10: 0x1000}}, "which is no instruction"),
        (RICH, {"registers": 256}, "1 to 255 registers"),
        (RICH, {"code": BRX + CODE[16:], "moves": None}, "new indirect branch at 0x0"),
        (RICH._replace(branches=None), {}, "targets of the indirect branch at 0x40 are not listed"),
        (
            RICH._replace(branches=None, attributes=sized(0x34, 0x40, 0, 1, 0x50)),
            {},
            "cannot be found",
        ),
        (RICH._replace(attributes=sized(0x7F, 0x40)), {}, "attribute 0x7f may name code"),
        (RICH._replace(code=CODE[:-16] + POINTER_CALL), {}, "function pointers"),
        (
            RICH._replace(attributes=sized(5, 1024, 1, 1)),
            {"registers": 65},
            "1024 threads cannot have 65",
        ),
        (RICH._replace(attributes=b"\1\x54\0\0"), {"registers": 40}, "setmaxnreg"),
        (RICH._replace(is_entry=False), {"registers": 40}, "device function"),
    ],
    ids=range(12),
)
def test_refusals(kernel, fields, reason):
    old = build(kernel)
    with pytest.raises(Refused, match=f"cannot patch rich: .*{reason}"):
        patched(old, **with_nops(old.kernel("rich")) | fields)


def test_patching_a_damaged_cubin_is_a_one_line_error():
    generator, data, patches = random.Random(2), build().data, 0
    for _ in range(1500):
        try:
            old = Cubin(cubins.mutated(data, generator))
            patches += bool(patch_cubin(old, {"rich": Rewrite(**with_nops(old.kernel("rich")))}))
        except Error as error:
            assert "\n" not in str(error)
    assert 100 < patches < 1400


def family(packing, *chips):
    return fatbin(
        [
            *(entry(build(chip=c).data, c, packing) for c in chips),
            ptx("sm_80", " " * 200),
            ptx("sm_120"),
        ]
    )


@pytest.mark.parametrize("packing", [None, "lz4", "zstd"])
@pytest.mark.parametrize("in_host", [False, True])
def test_replacing_a_cubin_in_a_fatbin(packing, in_host):
    data = family(packing, "sm_75", "sm_80", "sm_86", "sm_90")
    data = host([data, family(packing, "sm_89")]) if in_host else data
    file = CodeFile(data, "f")
    before = [file.cubin(module).data for module in file.modules]
    assert replace_cubins(file, {1: before[1]}) == (data, [])
    old = Cubin(before[1])
    new = patch_cubin(old, {"rich": Rewrite(**with_nops(old.kernel("rich")))})
    replaced = replace_cubins(file, {1: new})
    after = CodeFile(replaced.data, "f")
    assert [after.cubin(module).data for module in after.modules] == [before[0], new, *before[2:]]
    assert [module.chip for module in replaced.rivals] == ["sm_86"]
    assert after.ptx_chips == ["sm_120", *["sm_80"] * in_host]
    assert len(replaced.data) == len(data) or not in_host


def test_a_replacement_must_fit_and_be_for_the_same_chip():
    file = CodeFile(host([family("zstd", "sm_80")]), "f")
    with pytest.raises(Refused, match="the new one is for sm_90"):
        replace_cubins(file, {0: build().data})
    with pytest.raises(Refused, match="the file has room for"):
        replace_cubins(file, {0: cubin({"k": random.Random(0).randbytes(4096)}, "sm_80")})


@pytest.mark.parametrize(
    ("gpu", "chip"),
    [
        ("sm_75", None),
        ("sm_80", "sm_80"),
        ("sm_89", "sm_86"),
        ("sm_90", "sm_90a"),
        ("sm_103", "sm_100f"),
        ("sm_120", None),
    ],
)
def test_which_cubin_a_gpu_loads(gpu, chip):
    file = CodeFile(family(None, "sm_80", "sm_86", "sm_90a", "sm_90", "sm_100a", "sm_100f"), "f")
    assert getattr(loaded_on(gpu, file.modules), "chip", None) == chip

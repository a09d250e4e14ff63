import os
import random
from struct import pack, pack_into

import cubins
import pytest
from cubins import Function, archive, cubin, entry, fatbin, host, ptx, sized

from treadle import Error
from treadle.sass.containers import (
    CodeFile,
    Cubin,
    FileNames,
    chip_named,
    map_kernels,
    open_code,
    parallel,
)
from treadle.sass.containers.inspection import describe

CODE = bytes(range(256)) * 2
RICH = Function(
    CODE,
    registers=40,
    parameters=(4, 8, 2),
    exits=(0x30, 0x100),
    shared=2048,
    frame=16,
    subroutines={"helper": 0x180},
    branches={0x40: (0x50, 0x90, 0x70)},
    relocations=((0x20, 0x38, "table", 8),),
    attributes=sized(0x05, 64, 2, 1) + sized(0x44, 0x60, 0xFF, 0x80, 0xF) + sized(0x55, 1, 0xA0),
)


def names(data, arch=None, globs=()):
    return [(k.name, k.chip) for k in CodeFile(data, "f").select(arch, globs).kernels()]


def several(*chips, packing=None):
    return fatbin(entry(cubin({"add": CODE, "mul": CODE}, c), c, packing) for c in chips)


@pytest.mark.parametrize(
    ("chip", "abi"),
    [("sm_75", 7), ("sm_90a", 7), ("sm_86", 8), ("sm_90", 8), ("sm_90a", 8), ("sm_120a", 8)],
)
def test_the_facts_of_a_kernel(chip, abi):
    plain, rich = Cubin(cubin({"plain": CODE[:128], "rich": RICH}, chip, abi)).kernels
    base = cubins.parameter_base(chip)
    assert (rich.chip, rich.code, rich.registers, rich.is_entry) == (chip, CODE, 40, True)
    assert (rich.shared_size, rich.frame_size, rich.stack_size) == (2048, 16, 16)
    assert rich.parameters == [(base, 4), (base + 8, 8), (base + 16, 2)]
    assert rich.parameter_range == range(base, base + 18)
    assert rich.constant_sizes == {0: base + 18, 2: 12}
    assert rich.max_threads == 128
    assert rich.subroutines == [("helper", 0x180, 0x80)]
    assert rich.branch_targets == {0x40: (0x50, 0x90, 0x70)}
    assert [(table.branch, table.offset) for table in rich.jump_tables] == [(0x40, 0)]
    assert [(r.offset, r.symbol.name, r.addend) for r in rich.relocations] == [(0x20, "table", 8)]
    assert rich.offset_lists == {
        "EXIT_INSTR_OFFSETS": (0x30, 0x100),
        "UNUSED_LOAD_BYTE_OFFSET": (0x60, 0x80),
        "ANNOTATIONS": (0xA0,),
    }
    assert (plain.code, plain.shared_size, plain.subroutines) == (CODE[:128], 0, [])


@pytest.mark.parametrize("packing", [None, "lz4", "zstd"])
def test_every_kind_of_file_gives_the_same_kernels(packing):
    one, two = several("sm_80", packing=packing), several("sm_100f", packing=packing)
    wanted = [(name, chip) for chip in ("sm_80", "sm_100f") for name in ("add", "mul")]
    objects = {"a.o": host([one], type=1), "note": b"odd", "b.o": host([two], "__nv_relfatbin", 1)}
    assert names(one + two) == wanted
    assert names(host([one, bytes(24), two])) == wanted
    assert names(host([b"data", one, b"more", two], ".rodata")) == wanted
    assert names(archive(objects)) == wanted


def test_linked_code_comes_before_the_relocatable_code_that_it_was_made_of():
    parts = [
        cubins.Part("__nv_relfatbin", 1, several("sm_75")),
        cubins.Part(".nv_fatbin", 1, several("sm_80")),
    ]
    assert [m.chip for m in CodeFile(cubins.elf(parts, 62, 3), "f").modules] == ["sm_80", "sm_75"]


def test_opening_unpacks_nothing():
    broken = bytearray(several("sm_80", "sm_90", packing="zstd"))
    broken[80:84] = b"junk"
    assert names(bytes(broken), "sm_90") == [("add", "sm_90"), ("mul", "sm_90")]
    with pytest.raises(Error, match="damaged: the fatbin entry at byte 16 does not unpack"):
        names(bytes(broken), "sm_80")


@pytest.mark.parametrize("text", ["sm_90a", "SM_90A", "sm90a", "90a", "9.0a"])
def test_spellings_of_a_chip(text):
    assert chip_named(text) == "sm_90a"


@pytest.mark.parametrize(
    ("present", "arch", "chosen"),
    [
        (("sm_90", "sm_90a"), "sm_90", "sm_90"),
        (("sm_90", "sm_90a"), "sm_90a", "sm_90a"),
        (("sm_80", "sm_90a"), "sm_90", "sm_90a"),
        (("sm_100",), "sm_100f", "sm_100"),
    ],
)
def test_arch_selects(present, arch, chosen):
    assert {chip for _, chip in names(several(*present), arch)} == {chosen}


@pytest.mark.parametrize(
    ("data", "arch", "globs", "message"),
    [
        (cubin({"add": CODE}, "sm_80"), "sm_86", [], "no code for sm_86, only for sm_80"),
        (cubin({"add": CODE}, "sm_90"), "sm_90a", [], "no code for sm_90a, only for sm_90"),
        (several("sm_80"), "hopper", [], "not the name of an NVIDIA chip"),
        (several("sm_80"), None, ["add", "div*"], r"no kernel matches 'div\*'"),
        (several("sm_80"), None, ["ad"], r"write '\*ad\*'"),
        (cubin({}), None, [], "holds no kernel"),
        (fatbin([ptx("sm_80")]), None, [], "only PTX for sm_80"),
        (host([]), None, [], "holds no NVIDIA machine code"),
        (b"", None, [], "not a cubin"),
        (b"!<thin>\n", None, [], "thin archive"),
    ],
    ids=range(10),
)
def test_refusals(data, arch, globs, message):
    with pytest.raises(Error, match=message):
        names(data, arch, globs)


def test_the_limit_on_unpacked_size():
    data = bytearray(several("sm_80", packing="zstd"))
    pack_into("<Q", data, 16 + 56, 1 << 40)
    with pytest.raises(Error, match="the limit is 1 GiB"):
        list(map_kernels(id, CodeFile(bytes(data), "f").select()))


def test_damage_is_a_one_line_error():
    plain = cubin({"rich": RICH, "plain": CODE[:32]}, "sm_90a")
    packed = [fatbin([entry(plain, "sm_90a", packing)]) for packing in ("lz4", "zstd")]
    generator, errors = random.Random(1), 0
    for original in (plain, plain, *packed, archive({"a.o": host(packed)})):
        for _ in range(500):
            try:
                for kernel in CodeFile(cubins.mutated(original, generator), "f").select().kernels():
                    describe(kernel)
                    repr((kernel.jump_tables, kernel.relocations, kernel.offset_lists))
            except Error as error:
                errors += 1
                assert str(error).startswith("f: error: ") and "\n" not in str(error)
    assert errors > 500


def test_file_names_are_safe_and_apart():
    long = "_Z" + "x" * 400
    given = [
        "add",
        "add",
        "Add",
        "add.2",
        "../up",
        "..",
        "",
        "-rf",
        long + "a",
        long + "b",
        "é" * 300,
    ]
    namer = FileNames()
    stems = [namer.stem(name) for name in given]
    assert stems[:3] == ["add", "add.2", "Add.3"]
    assert len({stem.lower() for stem in stems}) == len(given)
    assert all(len(s.encode()) < 220 and "/" not in s and s[0] not in ".-" for s in stems)
    assert FileNames(with_chips=True).stem("add", "sm_90a") == "add.sm_90a"


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Sixty kernels in three cubins, which two workers share."""
    monkeypatch.setenv("TREADLE_NUM_THREADS", "2")
    monkeypatch.setattr(parallel, "SMALL_INPUT", 0)
    modules = [{f"k{m}_{k}": pack("<QQ", m, k) * 64 * k for k in range(20)} for m in range(3)]
    path = tmp_path / "lib.so"
    path.write_bytes(host(fatbin([entry(cubin(each), "sm_90", "zstd")]) for each in modules))
    return open_code(path)


def test_workers_give_results_in_order_and_count_them(library):
    class Bar:
        total, done, title = 0, 0, ""

    bar, selection = Bar(), library.select()
    results = list(map_kernels(lambda kernel: (kernel.code, os.getpid()), selection, bar))
    wanted = [(kernel.name, kernel.code) for kernel in selection.kernels()]
    assert [(label.name, code) for label, (code, _) in results] == wanted
    assert os.getpid() not in {pid for _, (_, pid) in results}
    assert bar.done == bar.total > 3


def test_results_that_overflow_a_tray_still_arrive(library, monkeypatch):
    monkeypatch.setattr(parallel, "_TRAY_SIZE", 4096)
    codes = [code for _, code in map_kernels(lambda kernel: kernel.code, library.select())]
    assert codes == [kernel.code for kernel in library.select().kernels()]


def test_a_small_file_stays_in_this_process():
    selection = CodeFile(several("sm_80"), "f").select(globs=["m*"])
    assert list(map_kernels(lambda _: os.getpid(), selection)) == [
        (("mul", "sm_80", 0), os.getpid())
    ]


def test_what_goes_wrong_in_a_worker_is_an_error_here(library):
    with pytest.raises(Error, match="no kernel is named 'other'"):
        list(map_kernels(lambda kernel: kernel.cubin.kernel("other"), library.select()))
    with pytest.raises(Error, match="a worker process was killed"):
        list(map_kernels(lambda _: os._exit(1), library.select()))
    with pytest.raises(Error, match="no kernel matches 'k9"):
        list(map_kernels(lambda _: 0, library.select(globs=["k1*", "k9*"])))

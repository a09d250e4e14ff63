import subprocess
import tracemalloc

import pytest
from amd_builds import compiled
from amd_texts import built, edited, essence, sections
from amd_witnesses import tool

from treadle.amdgpu.chips import CHIPS
from treadle.amdgpu.disassembly import disassemble
from treadle.amdgpu.objects import CodeObject, link
from treadle.support import elf
from treadle.support.errors import Error

TABLE = (
    "s_getpc_b64 s[0:1]\ns_add_u32 s0, s0, t@rel32@lo+4\ns_addc_u32 s1, s1, t@rel32@hi+12\ns_endpgm"
)
WITH_DATA = edited(
    "\t.rodata", ".data\np: .quad t+2\n.rodata\nt: .long 5", edited("s_endpgm", TABLE)
)


def test_the_file_is_what_rocms_loader_needs():
    code = built(WITH_DATA)
    starts = [segment.address for segment in code.segments]
    assert starts[0] == 0 and starts == sorted(starts)
    assert all((s.address - s.offset) % 4096 == 0 for s in code.segments)
    tables = [s for s in code.elf.sections if s.type in (elf.SHT_SYMTAB, elf.SHT_DYNSYM)]
    assert [sum(s.name == "axpy.kd" for s in code.elf.symbols(t)) for t in tables] == [1, 1]
    assert int.from_bytes(code.data[40:48], "little") + 64 * len(code.elf.sections) == len(
        code.data
    )


def test_a_disassembly_can_be_edited():
    """After code is put in, the branch, the table's address and the pointer still hit their marks."""
    text = disassemble(built(WITH_DATA))
    longer = "s_nop 0\n" * 2000 + "\tglobal_store_b32"
    assert essence(built(text)) == essence(built(WITH_DATA))
    ours, wanted = (built(edited("\tglobal_store_b32", longer, each)) for each in (text, WITH_DATA))
    assert ours.kernels["axpy"].code == wanted.kernels["axpy"].code
    assert sections(ours)[".data"][1] == (ours.symbols["t"].value + 2).to_bytes(8, "little")


def test_long_padding_takes_little_memory_to_disassemble():
    code = built(edited("\t.rodata", ".fill 500000, 4, 0xbf9f0000\n.rodata"))
    disassemble(built(WITH_DATA))  # Loads the tables.
    tracemalloc.start()
    text = disassemble(code)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(code.data)
    assert built(text).data == code.data


@pytest.mark.parametrize("before", ["", "s_code_end\n"])
def test_a_branch_into_padding_keeps_its_label(before):
    padding = f"v_nop\nnamed:\n{before}.Lpad: s_nop 0\ns_code_end\n.rodata"
    code = built(edited("\t.rodata", padding, edited("s_endpgm", "s_branch .Lpad")))
    text = disassemble(code)
    assert "s_branch .L_" in text
    assert built(text).data == code.data


def test_descriptor_bits_without_a_directive_survive():
    code = built(edited("\t.rodata", ".set .Lspare48.axpy, 0x80\n.rodata"))
    assert code.kernels["axpy"].descriptor.rsrc1 & 0x3C0 == 0x80
    assert built(disassemble(code)).data == code.data


def relocatable(source, chip, folder):
    command = [tool("llvm-mc"), "-triple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-filetype=obj"]
    subprocess.run([*command, source, "-o", folder / "k.o"], check=True)
    return (folder / "k.o").read_bytes()


@pytest.mark.conformance
def test_linking_llvms_object_equals_assembling(tmp_path):
    source = compiled("kernels.hip", "gfx1201") / "kernels.s"
    linked = CodeObject(link(relocatable(source, "gfx1201", tmp_path)))
    assert sections(linked) == sections(built(source.read_text()))


@pytest.mark.conformance
def test_an_undefined_symbol_is_named(tmp_path):
    (tmp_path / "k.s").write_text("s_add_u32 s0, s0, sinf@rel32@lo+4\n")
    with pytest.raises(Error, match="'sinf' is not defined"):
        link(relocatable(tmp_path / "k.s", "gfx1201", tmp_path))


@pytest.mark.conformance
@pytest.mark.parametrize("chip", CHIPS)
def test_llvm_has_the_same_elf_flags(chip, tmp_path):
    (tmp_path / "k.s").write_text("")
    assert (
        elf.Elf(relocatable(tmp_path / "k.s", chip, tmp_path), "k").flags == CHIPS[chip].elf_flags
    )

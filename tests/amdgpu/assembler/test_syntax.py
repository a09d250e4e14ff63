"""Directives, expressions and macros. Every expected value is also checked against clang."""

import pytest
from amd_builds import clang_assemble
from amd_texts import NO_KERNELS, built, essence, origins, sections

from treadle.amdgpu.objects import CodeObject

# Each text, in .rodata, and its bytes.
DATA = {
    ".byte 1+2*3, 1+2&2, 1<<2+1, 7-2-1, -7/2, -7%4, ~0, !5, 6!-2": "07 03 05 04 fd fd ff 00 07",
    ".byte 1<2, 2<=1, 1==1 && 2<>3, 0||0, -1>>60, 0b11, 017, 'a', '\\n', 5ULL": "ff 00 01 00 0f 03 0f 61 0a 05",
    ".byte max(1, 9, 3), or(1, 4), alignto(9, 8), totalnumvgprs(0, 7), extrasgprs(1, 0, 0)": "09 05 10 07 02",
    ".short -2, 0x1234\n.long 0xfffffffe\n.quad 1<<63": "feff 3412 feffffff 0000000000000080",
    ".float 1.5, -inf\n.double 0x1p-1": "0000c03f 000080ff 000000000000e03f",
    '.ascii "a;b", "\\101\\x42\\t"\n.asciz "//é"': "613b62 414209 2f2fc3a900",
    ".uleb128 0, 300\n.sleb128 -1, 63, 64, -65": "00 ac02 7f 3f c000 bf7f",
    ".fill 2, 2, 0x102\n.zero 1\n.space 2, 7\n.fill 1, 8, -1": "02010201 00 0707 ffffffff00000000",
    ".byte 1\n.p2align 2, 9\n.byte 2\n.balign 8,, 1\n.align 2\n.p2alignw 3, 0x403\n.org 10, 5": "01090909 02 00 0304 0505",
    "a = 1\n.byte a\n.set a, a+1\n.byte a\n.equ b, a*a\na = 0\n.byte b": "01 02 04",
    ".byte late, size\nstart: .byte 0, 0\nsize = end - start\nend: .set late, 9": "09 02 0000",
    "1: .byte 1f-1b\n1: .byte .-1b, 1f-.\n1:": "01 00 01",
    "/* two\nlines */ .byte 1 /* in */, 2 // c\n# c\n.BYTE 3 ; c": "01 02 03",
    ".macro m a, b=5\n.byte \\a, \\b\n.endm\nm 1\nm 1 2\nm b=3, a=4\nm 1 + 1, (2 + 1)": "0105 0102 0403 0203",
    ".macro m a:req, rest:vararg\n.byte \\a\n.ifnb \\rest\nm \\rest\n.endif\n.endm\nm 1, 2, 3": "01 02 03",
    ".macro m n\nx\\@: .byte \\n\\()0, \\@\n.exitm\n.byte 0\n.endm\nm 1\nm 2\n.purgem m": "0a00 1401",
    ".macro outer name\n.macro \\name\n.byte 7\n.endm\n.endm\nouter inner\ninner": "07",
    '.macro m text\n.byte \\text\n.endm\nm "1, 2"': "01 02",
    "i = 0\n.rept 2\n.rept 2\n.byte i\ni = i+1\n.endr\n.endr\n.rept 0\nnonsense\n.endr": "00 01 02 03",
    ".irp a, 1, 2\n.irpc b, 34\n.byte \\a\\b\n.endr\n.endr": "0d 0e 17 18",
    ".if 0\n.if 1\n.byte 1\n.else\n.byte 2\n.endif\n.elseif 1\n.byte 3\n.elseif 1\n.byte 4\n.else\n.byte 5\n.endif": "03",
    "x:\n.ifdef x\n.byte 1\n.endif\n.ifndef y\n.byte 2\n.endif\n.ifc a, b\n.else\n.byte 3\n.endif\n.iflt -1\n.byte 4\n.endif": "01 02 03 04",
    ".byte 1\n.pushsection .data\n.byte 9\n.popsection\n.byte 2\n.text\n.previous\n.byte 3": "01 02 03",
    ".byte .amdgcn.gfx_generation_number, .amdgcn.gfx_generation_stepping": "0c 01",
    ".text\nv_mov_b32 v9, s3\n.rodata\n.byte .amdgcn.next_free_vgpr, .amdgcn.next_free_sgpr": "0a 04",
    '.section .debug_x,"",@progbits\n.long 1\n.rodata\n.ident "x"\n.byte 1': "01",
}
CODE = {
    "top: s_nop 1\ns_branch top\ns_cbranch_scc1 1f\n.p2align 4\n1: s_endpgm": "010080bf feffa0bf 0100a2bf 000080bf 0000b0bf",
    "s_mov_b32 s0, 1f - 2f\n2: s_nop 1\n1:": "ff0080be 04000000 010080bf",
    "r = 3\nv_mov_b32 v[r + 1], r * 2": "8602087e",
    ".macro m r, x\nv_mov_b32 \\r, \\x\n.endm\nm v[1:1], -1": "c102027e",
    "s_nop 1\n.long 1\n.p2align 4, 0": "010080bf 01000000 0000000000000000",
}
LINKED = [
    ".text\ns_add_u32 s0, s0, t@rel32@lo+4\ns_addc_u32 s1, s1, t@rel32@hi+12\n.rodata\n.long 0\nt: .long 1",
    ".data\np: .quad q+4, p\n.globl r\n.hidden r\nr: .long q-.\n.rodata\nq: .long 1\n.size q, 4",
    ".comm big, 64, 16\n.weak w\n.type w,@object\n.data\nw: .byte 1",
    ".local mine\n.comm mine, 4, 4\n.section .table,#alloc, #write\n.byte 1",
]


@pytest.mark.parametrize(("text", "wanted"), DATA.items())
def test_data(text, wanted):
    assert sections(built(f".rodata\n{text}{NO_KERNELS}"))[".rodata"][1] == bytes.fromhex(wanted)


@pytest.mark.parametrize(("text", "wanted"), CODE.items())
def test_code(text, wanted):
    assert sections(built(text + NO_KERNELS))[".text"][1] == bytes.fromhex(wanted)


def test_a_global_is_reached_through_the_got():
    code = built(f"s_add_u32 s0, s0, t@gotpcrel32@lo+4\n.data\n.long 0\nt: .long 1{NO_KERNELS}")
    start, text = sections(code)[".text"]
    slot = start + int.from_bytes(text[4:], "little")
    pointer = int.from_bytes(code.loaded_at(1 << 40)[slot : slot + 8], "little")
    assert pointer == (1 << 40) + code.symbols["t"].value


def test_a_long_chain_of_forward_references_needs_no_recursion():
    text = (
        f".rodata\nx = last\n.rept 5000\nx = x + x - x + 1\n.endr\n.short x\nlast = 1{NO_KERNELS}"
    )
    assert sections(built(text))[".rodata"][1] == (5001).to_bytes(2, "little")


def test_files_are_included(tmp_path):
    (tmp_path / "m.inc").write_text(".macro m\n.byte N\n.endm\n")
    (tmp_path / "blob").write_bytes(b"abcd")
    text = f'.rodata\n.include "m.inc"\nm\n.incbin "blob", 1, 2{NO_KERNELS}'
    code = built(text, include_folders=[str(tmp_path)], symbols={"N": 65})
    assert sections(code)[".rodata"][1] == b"Abc"


@pytest.mark.conformance
@pytest.mark.parametrize("text", [*(f".rodata\n{text}" for text in DATA), *CODE, *LINKED])
def test_clang_agrees(text, tmp_path):
    (source := tmp_path / "k.s").write_text(text + NO_KERNELS)
    theirs = CodeObject(clang_assemble(source, tmp_path / "k.hsaco", "gfx1201").read_bytes())
    assert essence(built(origins(theirs) + text + NO_KERNELS)) == essence(theirs)

"""Each fault is reported at its place, which «guillemets» mark, and with what to do about it."""

import random
import re

import pytest
from amd_texts import AXPY, EXAMPLES, NO_KERNELS, built, edited

from treadle.amdgpu.chips import CHIPS
from treadle.support.errors import Error, SourceError

FAULTS = {
    "«.p2algn» 8": "did you mean .p2align?",
    "done:\ns_branch «dome»": "did you mean done?",
    "x:\n«x»:": "already a label",
    "a = «b»\nb = a\n.long a": "in terms of itself",
    ".rept «n»\n.endr\nn = 1": "must be set before this line",
    ".byte «256»": "wanted -128 to 255",
    ".byte 1 «/» 0": "division by zero",
    ".byte (1 + 2«»": "wanted ')'",
    "v_mov_b32 v0, «1.5f»": "with no suffix",
    "v_mov_b32 «V0», 0": "lower case",
    ".set sum, v2\nv_mov_b32 «sum», 0": "v[NAME]",
    ".byte «09»": "wanted a whole number",
    "x: .byte x «*» 2": "a label can only",
    "x: .long «x»": "needs a .quad",
    "x: s_mov_b32 s0, x«@rel32@low»": "did you mean @rel32@lo?",
    "s_branch «x»\n.fill 40000, 4, 0\nx:": "reaches 128 KiB",
    "s_branch «x»\n.data\nx:": "an instruction in .text",
    ".rodata\n«s_endpgm»": "put .text before",
    ".byte 1\n«s_endpgm»": ".p2align 2",
    ".bss\n.byte «1»": "only zeros",
    ".balign «3»": "power of two",
    "«.if» 1": "no .endif",
    "«.else»": "no .if",
    "«.endm»": "no .macro",
    "«.macro» m": "no .endm",
    ".macro m a\n.endm\nm 1, «2»": "it is m a",
    ".macro m a:req\n.endm\nm«»": "a needs a value",
    "«#if» 0\n#endif": "C preprocessor",
    "«/*» open": "never ends",
    '.error «"too wide"»': "too wide",
    '.include «"nowhere.s"»': "with -I",
    "«.amdgpu_lds» x, 4": "not supported",
    '.amdgcn_target «"amdgcn-amd-amdhsa--gfx942"»': "'gfx942' is not supported",
    ".amdhsa_code_object_version «3»": "wanted 4, 5 or 6",
    ".macro m\n«m»\n.endm\nm": "limit of 100",
    "«.rept» 1 << 40\n.endr": "limit of 500,000 lines",
    ".macro m a\n«m \\a\\a\\a\\a»\n.endm\nm x": "limit of 65,536 characters",
    ".zero «1 << 40»": "limit of 256 MiB",
    f".byte {'(' * 101}«(»1": "limit of 100",
}
CONTRADICTIONS = [
    ("next_free_vgpr 4", "next_free_vgpr «3»", "the code uses v3; write 4 here"),
    ("next_free_sgpr 8", "next_free_sgpr «7»", "the code uses s7; write 8 here"),
    ("next_free_vgpr 4", "next_free_vgpr «257»", "wanted 0 to 256"),
    ("kernarg_size 28", "kernarg_size «24»", ".kernarg_segment_size is 28"),
    ("float_denorm_mode_32 3", "group_segment_fixed_size «64»", "make them agree"),
    ("float_denorm_mode_32 3", "user_sgpr_count «1»", "write 2 here"),
    ("float_denorm_mode_32 3", "private_segment_fixed_size «8»", "enable_private_segment 1"),
    ("segment_ptr 1", "segment_ptr «0»", "no pointer to them"),
    (".amdhsa_kernarg_size", "«.amdhsa_kernel_size»", "did you mean .amdhsa_kernarg_size?"),
    (".amdhsa_kernarg_size 28", "«.amdhsa_ieee_mode» 1", "gfx1201 has no"),
    (".amdhsa_next_free_sgpr", "«.amdhsa_next_free_vgpr»", "given twice"),
    (".p2align 8\n\t.type axpy,@function\naxpy:", "s_nop 0\n«axpy»:", ".p2align 8"),
    (".amdhsa_kernel axpy", ".amdhsa_kernel «axpi»", "did you mean axpy?"),
    (".symbol: axpy.kd", "«.symbol: axpy»", "did you mean axpy.kd?"),
    (".offset: 24", "«.offset: 26»", "ends at byte 30"),
    (".offset: 16", "«.offset: 12»", "move it to 16"),
    (".offset: 16", "«.offset: sixteen»", "must be a whole number"),
    (".value_kind: by_value", "«.value_kind: by_val»", "did you mean by_value?"),
    (".vgpr_count: 4", "«.sgpr_count: 4»", "given twice"),
    (".vgpr_count: 4", "  «.vgpr_count: 4»", "check this line's indentation"),
    ("amdhsa.kernels:", "«amdhsa.target: amdgcn-amd-amdhsa--gfx1100»\namdhsa.kernels:", "same"),
]


def fault_in(marked, **options):
    with pytest.raises(SourceError) as caught:
        built(re.sub("[«»]", "", marked), **options)
    if "«" in marked:
        assert caught.value.span.start == marked.index("«"), str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(("text", "words"), FAULTS.items())
def test_faults(text, words):
    assert words in fault_in(text + NO_KERNELS)


@pytest.mark.parametrize(("old", "new", "words"), CONTRADICTIONS)
def test_contradictions(old, new, words):
    assert words in fault_in(edited(old, new))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (AXPY.partition("; The metadata")[0], "add an .amdgpu_metadata block"),
        (AXPY.partition("; The metadata")[0] + NO_KERNELS, "no kernel with .symbol: axpy.kd"),
        ("", "there is no metadata"),
        (edited(".globl axpy", ""), "add .globl axpy"),
        (edited(".end_amdhsa_kernel", ""), "no .end_amdhsa_kernel"),
        (edited("    .vgpr_count: 4\n", ""), "add .vgpr_count: 4"),
        (edited(".amdhsa_next_free_vgpr 4", ""), "needs .amdhsa_next_free_vgpr"),
        (edited("float_denorm_mode_32 3", "wavefront_size32 0"), "this makes it wave64"),
    ],
    ids=lambda value: value[:30],
)
def test_omissions(text, words):
    assert words in fault_in(text)


def test_the_file_and_the_flag_must_name_one_chip():
    assert "assembled for gfx1100" in fault_in(AXPY, chip=CHIPS["gfx1100"])


def test_a_kernel_needs_the_registers_of_what_it_calls():
    helper = ".text\n.type f,@function\nf: v_mov_b32 v20, 0\n.rodata"
    text = edited("\t.rodata", helper)
    assert built(text).kernels["axpy"].descriptor["next_free_vgpr"] == 8
    assert "uses v20" in fault_in(edited("s_endpgm", "s_add_u32 s0, s0, f@rel32@lo+4", text))


def test_a_fault_in_a_macro_shows_the_body_the_expansion_and_the_call():
    lines = fault_in(f".macro m r\n  .byte 1, \\r ; why\n.endm\nm 999{NO_KERNELS}").splitlines()
    assert lines[0].startswith("k.s:2:3: error: found 999")
    assert lines[1] == "  .byte 1, \\r ; why"
    assert lines[4:7] == [".byte 1, 999", "         ^~~", "k.s:4:1: note: expanded from here"]


@pytest.mark.parametrize("name", ["axpy.s", "row_sums.s"])
def test_mutated_text_never_crashes(name):
    words = re.findall(r"\s+|\w+|.", (EXAMPLES / name).read_text())
    chance, refused = random.Random(4), 0
    for _ in range(300):
        mutant = words.copy()
        mutant[chance.randrange(len(words))] = chance.choice([*words, *"\"'\\:[{&*!\0\n-", "", "é"])
        try:
            built("".join(mutant))
        except Error:
            refused += 1
    assert 50 < refused < 300

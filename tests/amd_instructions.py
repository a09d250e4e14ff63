"""Seeded AMD instructions, as words and as text, and what llvm-mc makes of them."""

import re
import subprocess

from amd_witnesses import tool

from treadle.amdgpu.isa import Instruction
from treadle.amdgpu.isa.layouts import join_pair
from treadle.support.source import Source, Span

_MARK = "s_setprio 0x7abc"
_MARK_CODE = bytes.fromhex("bc7ab5bf")
_LITERALS = [0x12345678, 0xFE0B, 0xFFFFFF9C, 0x3C00, 0x3F800000, 0x3C003C00, 1, 0xFFFF, 0xFFFFFFFF]
_SCALARS = [0, 4, 5, 96, 104, 105, 106, 107, 108, 122, 124, 125, 126, 127]
_SOURCES = [*_SCALARS, 128, 192, 193, 208, 235, 238, 240, 242, 247, 248, 253, 255, 255]
_SPELLINGS = """
v1 v200 v[2:3] v[255:256] v1.l v200.h -v1 |v1| -|v1| neg(abs(v[2:3])) sext(v1) [v4,v5] v[7] s1 s4 s[2:3]
s[1:2] s[4:7] -s2 |s[2:3]| ttmp3 ttmp[4:5] vcc vcc_lo vcc_hi exec exec_lo m0 null scc shared_base off
0 1 64 65 -16 -17 -100 0x3800 0x3c00 0x3f80 0x7fff 0x8000 0xffff 0xfff0 0x10000 -32768 -32769 0x3c003c00
0x3f800000 0xffffffff 0xfffffff0 0x100000000 0x3ff00000 0x3ff0000000000000 0xffffffffffffffff
0.0 -0.0 0.5 -4.0 0.1 1.5 0.15915494 0.15915494309189532 65504.0 65520.0 1e-7 1e-40 1e39
neg(1) neg(1.0) -|0.5| |-1.5| abs(-100) neg(0x1234) lit(1) lit(1.0) lit(-1) neg(lit(2.0)) 2+3 ~0
"""
_MODIFIERS = """
clamp mul:2 div:2 op_sel:[1,0] op_sel:[0,1,0] op_sel:[0,0,1] op_sel:[0,0,0,1] op_sel_hi:[0,1] op_sel_hi:[0,0,0]
neg_lo:[1,0] neg_hi:[0,0,1] row_shl:1 dpp8:[0,1,2,3,7,6,5,4] offset:-1 offset:2048 offset:4096 offset:65535
offset:0x100000 offset:0x800000 offset0:255 glc slc dlc gds offen tfe scope:SCOPE_SYS th:TH_LOAD_LU
th:TH_STORE_BYPASS th:TH_ATOMIC_NT_RETURN th:TH_ATOMIC_CASCADE_RT byte_sel:1 index_key:1 format:22
"""


def span(text):
    return Span(Source("k.s", text), 0, len(text))


def evaluate(where):
    """Plain arithmetic; `N` is 4, and any other name has no value yet."""
    text = where.source.text[where.start : where.end].replace("N", "4")
    return eval(text) if re.fullmatch(r"[-~]?\(?[1-9]?\d( ?[-+*] ?[1-9]?\d)*\)?", text) else None


def assemble(isa, text):
    return isa.assemble(span(text), evaluate).code


def reassemble(isa, listing):
    def line(text):
        if not text.startswith("."):
            return assemble(isa, text)
        size = 4 if text.startswith(".long") else 1
        numbers = text[6:].partition(";")[0].split(",")
        return b"".join(int(number, 16).to_bytes(size, "little") for number in numbers)

    return b"".join(line(text) for _, text, _ in listing)


def _word(row, random):
    """A word of the row, usually a valid one."""
    word = row.bits ^ (random.getrandbits(96) & random.getrandbits(96) & ~row.fixed)
    word &= (1 << 8 * row.size) - 1
    if row.dpp == "8":
        word = word & ~row.modifiers["fi"].mask | random.choice((1, 2)) << row.modifiers["fi"].shift
    for slot in row.slots:
        if slot.style != "register":
            continue
        if slot.vector and (slot.width < 9 or slot.accepts in "vh" or random.random() < 0.6):
            number = 256 + random.randrange(257 - slot.count)
        else:
            number = random.choice(_SOURCES if "c" in slot.accepts else [*_SCALARS, *[8] * 20])
        word = word & ~slot.field | number >> slot.scale << slot.shift & slot.field
    return word


def seeded_code(isa, random, each):
    """Instructions of every row of the table, and of VOPD pairs."""
    rows = list({row: 0 for name in isa.table.mnemonics for row in isa.table.named(name)})
    xs, ys = ([row for row in rows if row.encoding == side] for side in ("VOPDX", "VOPDY"))
    words = [(_word(r, random), r.size) for r in rows * each if r not in xs + ys]
    words += [(join_pair(_word(x, random), _word(y, random)), 8) for x in xs * each for y in ys]
    for word, size in words:
        code = (word | random.choice(_LITERALS) << 8 * size).to_bytes(size + 4, "little")
        if isinstance(instruction := isa.decode(code), Instruction):  # Others can crash llvm-mc.
            yield instruction.code


def edited(text, random):
    """The instruction with one operand or modifier changed, as a person might."""
    mnemonic, *words = text.split(" ")
    if random.random() < 0.6:
        mnemonic = re.sub("(_e32|_e64)?(_dpp)?$", "", mnemonic)
    commas = [index for index, word in enumerate(words) if word.endswith(",")]
    if random.random() < 0.2 or not commas or "hwreg" in text or "sendmsg" in text:
        return " ".join([mnemonic, *words, random.choice(_MODIFIERS.split())])
    index = random.choice([*commas, commas[-1] + 1])
    words[index] = random.choice(_SPELLINGS.split()) + "," * (index in commas)
    return " ".join([mnemonic, *words])


def _llvm_mc(isa, lines, mark, *options):
    features = f"-mattr=+wavefrontsize{isa.wave_size}"
    command = [tool("llvm-mc"), "-triple=amdgcn", f"-mcpu={isa.chip}", features, *options]
    source = "".join(f"{line}\n{mark}\n" for line in lines)
    answers = subprocess.run(command, input=source, capture_output=True, text=True).stdout
    *answers, _ = re.split(f"\t{_MARK}.*\n", answers)
    assert len(answers) == len(lines)
    return answers


def llvm_code(isa, lines, *, true16=True):
    """The bytes of each line, None where llvm-mc refuses it."""
    feature = f"-mattr={'+' if true16 else '-'}real-true16"
    answers = _llvm_mc(isa, lines, _MARK, "-show-encoding", feature)
    found = [re.search(r"encoding: \[([\da-fx,]*)\]", answer) for answer in answers]
    return [code and bytes.fromhex(re.sub("0x|,", "", code[1])) for code in found]


def llvm_text(isa, codes):
    *lines, mark = [f"[{','.join(map(hex, code))}]" for code in (*codes, _MARK_CODE)]
    answers = _llvm_mc(isa, lines, mark, "-disassemble", "-mattr=+real-true16")
    return [answer.partition(";")[0].strip() for answer in answers]

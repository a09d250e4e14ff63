"""Probe every opcode of each chip, and write its table."""

import argparse
import re
from copy import deepcopy
from pathlib import Path

from amd_isa.fields import forms
from amd_isa.meaning import explain, implicit
from amd_isa.oracle import Oracle, known_names
from amd_isa.probe import Finding, Probe, Slot
from treadle.amdgpu.isa.layouts import DUAL_X, DUAL_Y, LAYOUTS, join_pair

_DATA = Path(__file__).parents[2] / "src/treadle/amdgpu/isa/data"
_CHIPS = {"gfx11": ("gfx1100", 11), "gfx115": ("gfx1150", 11), "gfx12": ("gfx1201", 12)}
_BY_WAVE_SIZE = re.compile("wmma|load_tr")
# Aliases that no chip has as a mnemonic, so that they are not among LLVM's strings.
_MORE_NAMES = """
ds_subrev_rtn_u32 ds_subrev_rtn_u64 ds_subrev_u32 ds_subrev_u64 flat_atomic_csub_u32 s_add_u64
s_sub_u64 v_add3_nc_u32 v_cmp_tru_i32 v_cmp_tru_i64 v_cmp_tru_u32 v_cmp_tru_u64 v_cmpx_tru_i32
v_cmpx_tru_i64 v_cmpx_tru_u32 v_cmpx_tru_u64 v_xor_add_u32
"""


def _probe(oracle: Oracle, other: Oracle, generation: int) -> list[Finding]:
    inquiries = []
    for form in forms(generation):
        layout = form.layout
        if oracle.wave_size == 64 and layout.name not in ("VOP3P", "GLOBAL"):
            continue
        for opcode in range(1 << layout.opcode_width):
            word = layout.bits | opcode << layout.opcode_shift
            if next(x for x in LAYOUTS[generation] if word & x.mask == x.bits) is not layout:
                continue
            probe = Probe(oracle, other, form, opcode)
            start = probe.start()
            if start and (oracle.wave_size == 32 or _BY_WAVE_SIZE.search(start[1])):
                inquiries.append(probe.inquire(*start))
    distinct: dict[tuple[str, int], Finding] = {}
    for found in filter(None, oracle.pursue(inquiries)):
        found.wave_size = oracle.wave_size if _BY_WAVE_SIZE.search(found.name) else 0
        distinct.setdefault((found.name, found.word), found)
    for found in distinct.values():
        explain(found)
    return list(distinct.values())


def _dual_halves(oracle: Oracle, findings: list[Finding]) -> list[Finding]:
    """A VOPD half has the operands of the short instruction of the same name."""
    short = {f.name: f for f in findings if f.form.size == 4}
    move = 8 << 25
    halves = []
    for side, layout in enumerate((DUAL_X, DUAL_Y)):
        for opcode in range(1 << layout.opcode_width):
            pair = (move, opcode << 25) if side else (opcode << 25, move)
            if not (text := oracle.text(join_pair(*pair), 8)):
                continue
            name = text.split(" :: ")[side].split()[0]
            dot = re.search("dot2acc_f32_(.*)", name)
            half = deepcopy(short["v_fmac_f32" if dot else name.replace("dual_", "")])
            half.form = half.form._replace(layout=layout)
            half.name, half.opcode, half.suffix, half.word = name, opcode, "", 0
            half.ignored = 0x1FE00 & ~half.free
            for index, slot in enumerate(half.slots):
                if slot.style == "vcc":
                    half.slots[index] = implicit(name, "vcc", "read")
                elif dot and index:
                    slot.type = f"v2{dot[1]}"
                    slot.constants = slot.constants and slot.type
            halves.append(half)
    return halves


def _aliases(oracle: Oracle, findings: list[Finding]) -> dict[str, str]:
    names = {found.name: found for found in reversed(findings)}
    others = sorted({*known_names(), *_MORE_NAMES.split()} - names.keys())
    others = [n for n in others if n.islower() and not re.search("_(e32|e64|dpp|sdwa)$", n)]
    others = [n for n in others if not n.startswith("v_interp")]
    answers = oracle.assemble(others)
    others = [
        name
        for name, answer in zip(others, answers, strict=True)
        if answer.word is not None or "too few" in answer.text
    ]
    samples: dict[str, set[str]] = {}
    for name, found in names.items():
        samples.setdefault(name.split("_")[0], set()).add(found.sample.partition(" ")[2])
    lines = [f"{n} {rest}" for n in others for rest in sorted(samples[n.split("_")[0]])]
    aliases = {}
    for line, answer in zip(lines, oracle.assemble(lines), strict=True):
        target = re.sub("(_e32|_e64)?(_dpp)?$", "", answer.text.split()[0])
        if answer.word is not None and target in names:
            aliases[line.split()[0]] = target
    return aliases


def _symbols(oracle: Oracle, findings: list[Finding]) -> list[str]:
    """The names of hardware registers, messages and buffer formats; the printed one comes first."""
    by_name = {found.name: found for found in findings}
    lines = []
    typed = by_name["tbuffer_load_format_x"]
    for group, found, shift, width in (
        ("HW_REG", by_name["s_getreg_b32"], 0, 6),
        ("MSG", by_name["s_sendmsg"], 0, 8),
        ("BUF_FMT", typed, typed.form.modifiers[0].shift, 7),
    ):
        names = {"BUF_FMT_8_UNORM": 1} if group == "BUF_FMT" else {}  # The default never prints.
        for value in range(1 << width):
            word = found.word & ~((1 << width) - 1 << shift) | value << shift
            if name := re.search(rf"\b{group}_\w+", oracle.text(word, found.form.size) or ""):
                names[name[0]] = value
        others = [name for name in known_names() if name.startswith(group)]
        answers = oracle.assemble([f"s_getreg_b32 s0, hwreg({name})" for name in others])
        for name, answer in zip(others, answers, strict=True):
            if answer.word is not None:
                names.setdefault(name, answer.word & 63)
        lines.append(f"{group} " + " ".join(f"{name}={value}" for name, value in names.items()))
    return lines


def _slot_line(slot: Slot) -> str:
    place = slot.place[1:] if slot.place else (0, 0, 0)
    words = [
        slot.name,
        slot.style,
        slot.role,
        slot.type,
        slot.accepts or "_",
        slot.constants or "_",
    ]
    marks = [f"{mark}={bit}" for mark, bit in sorted(slot.bits.items())]
    return " ".join(map(str, [*words, slot.count, *place, *marks]))


def _table(chip: str, generation: int) -> str:
    narrow, wide = Oracle(chip, 32), Oracle(chip, 64)
    findings = _probe(narrow, wide, generation)
    names = _symbols(narrow, findings)
    names += [f"{alias} = {name}" for alias, name in sorted(_aliases(narrow, findings).items())]
    findings += _dual_halves(narrow, findings) + _probe(wide, narrow, generation)
    slots: dict[str, int] = {}
    modifiers: dict[str, int] = {}
    shapes: dict[str, int] = {}
    rows: dict[str, list[str]] = {}
    for found in findings:
        layout = found.form.layout
        opcode_mask = (1 << layout.opcode_width) - 1 << layout.opcode_shift
        bits = found.word & ~layout.mask & ~opcode_mask
        for slot in found.slots:
            bits &= ~slot.place.mask if slot.place else -1
        numbers = [slots.setdefault(_slot_line(slot), len(slots)) for slot in found.slots]
        listed = modifiers.setdefault(" ".join(found.modifiers) or "_", len(modifiers))
        shape = f"{found.suffix or '_'} {found.wave_size} {bits:x} {found.free:x} {found.ignored:x}"
        number = shapes.setdefault(" ".join(map(str, [shape, listed, *numbers])), len(shapes))
        dpp = f".{found.form.dpp}" if found.form.dpp else ""
        rows.setdefault(found.name, []).append(f"{layout.name}{dpp}:{found.opcode}:{number}")
    lines = [f"{name} {' '.join(entries)}" for name, entries in sorted(rows.items())]
    header = [f"Generated by tools/amd_isa from what LLVM 22 does for {chip}. Do not edit."]
    sections = (header, slots, modifiers, shapes, lines, names)
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(_CHIPS), help=", ".join(_CHIPS))
    parser.add_argument("--output", type=Path, default=_DATA, help="the folder to write to")
    options = parser.parse_args()
    for table in options.tables:
        (options.output / f"{table}.txt").write_text(_table(*_CHIPS[table]))

"""What probing cannot see: which operands are written, their types, and the unspoken registers."""

import re

from amd_isa.probe import Finding, Slot

_ACCUMULATES = re.compile(
    r"[sv]_(pk_)?fmac|v_dot2acc|v_writelane|v_swap|v_permlanex?16|v_swmmac"
    r"|s_(addk|mulk|cmov|bitset)"
)
_READS_SDST = re.compile(r"s_(cmpk|setreg|waitcnt|atc_probe|prefetch|buffer_prefetch)")
_BITWISE = r"(and|or|xor|nand|nor|xnor|not)"
# Register, role, and the instructions.
_IMPLICIT = [
    ("scc", "both", r"s_(addc|subb|(add|sub)_co_ci)_u32"),
    ("scc", "read", r"s_(cselect|cmov|cbranch_scc)"),
    (
        "scc",
        "write",
        r"s_((add|sub|addk)(_co)?_[iu]32|(min|max)_[iu]32|abs|lsh[lr]|ashr|bfe|bcnt|wqm|quadmask"
        rf"|{_BITWISE}_|cmp|bitcmp|barrier_signal_isfirst|barrier_leave|alloc_vgpr)",
    ),
    ("exec", "both", r"s_\w+_(saveexec|wrexec)|v_cmpx"),
    ("exec", "read", r"s_cbranch_exec"),
    ("vcc", "read", r"s_cbranch_vcc|v_div_fmas"),
    ("m0", "read", r"[sv]_movrel|v_swaprel|s_sendmsg(halt)?$|s_ttracedata$"),
    ("m0", "read", r"ds_(\w+_addtid|gws|append|consume|ordered)"),
]


def explain(found: Finding) -> None:
    """Fill in names, roles and types, and add the implicit operands."""
    name, slots = found.name, found.slots
    for index, slot in enumerate(slots):
        if slot.style == "vcc":
            slot.name = "src2" if index == len(slots) - 1 else "sdst"
        elif slot.type == "mask" and slot.name == "vdst":
            slot.name = "sdst"
        slot.role = _role(found, slot)
        alu = found.form.layout.name[1:3] == "OP" and slot.style in ("register", "literal")
        if alu and slot.type != "mask":
            slot.type = _type(name, slot)
            _find_half(found, slot)
            if slot.constants and "l" not in slot.accepts and slot.type.endswith("f16"):
                slot.constants = slot.type  # Without literals, probing cannot tell.
    taken = set()
    for register, role, pattern in _IMPLICIT:
        if register not in taken and re.match(pattern, name):
            taken.add(register)
            slots.append(implicit(name, register, role))


def implicit(name: str, register: str, role: str) -> Slot:
    if register in ("scc", "m0"):
        return Slot(register, "implicit", type="i32", role=role)
    if width := re.search("exec_b(32|64)", name):
        count = int(width[1]) // 32
        return Slot(register, "implicit", count=count, type=f"i{width[1]}", role=role)
    return Slot(register, "implicit", type="mask", role=role)


def _role(found: Finding, slot: Slot) -> str:
    name = found.name
    if slot.name == "vdata" and "buffer" in name:
        returns = "atomic" in name and found.word & found.form.returning
        return "both" if returns else "write" if "load" in name else "read"
    if (slot.name, name[:6]) in (("src0", "v_swap"), ("addr", "ds_bvh")):
        return "both"
    if slot.name not in ("vdst", "sdst") or _READS_SDST.match(name):
        return "read"
    return "both" if _ACCUMULATES.match(name) else "write"


def _type(name: str, slot: Slot) -> str:
    """Names list the result's type first and the sources' last."""
    if slot.count > 2 or "wmma" in name:
        return "bits"
    words = re.findall(r"(?<=_)(?:bf16|fp8|bf8|[fiub]\d+|iu\d|ubyte\d)(?=_|$)", name) or ["b32"]
    result = slot.name in ("vdst", "sdst") or (
        slot.name == "src2" and re.search("dot|mad|sad", name)
    )
    word = words[0] if result else words[-1]
    floating = re.fullmatch(r"f\d+|bf16", word) is not None
    if slot.name == "src1" and re.search("ldexp|class|trig_preop|cvt_sr|cvt_pk_u8", name):
        floating = False
    if slot.name == "src2" and "cvt_pk_u8" in name:
        floating = False
    half = ("bf16" if word == "bf16" else "f16") if floating else "i16"
    if slot.count == 2:
        return "bits" if "cvt_pk" in name else "f64" if floating else "i64"
    if "fma_mix" in name:
        return "f32"
    if "h" in slot.accepts:
        return half
    if word.endswith("16"):
        packed = re.search("_pk_|dot2|v_pack", name) and not (result and "dot2_" in name)
        if packed and not ("v_pack" in name and not result):
            return f"v2{half}"
        if floating and name.startswith("s_"):
            return "v2f16" if "_hi_" in name else half
        if slot.constants in ("i16", "f16", "bf16") or (floating and "cvt" in name and result):
            return half
        if not slot.constants and not re.search("sad|s_pack|s_sext", name):
            return half
    return "f32" if floating else "i32"


def _find_half(found: Finding, slot: Slot) -> None:
    """An operand that LLVM spells without `.h` still has its bit of `op_sel`."""
    if found.form.layout.name != "VOP3" or slot.type not in ("i16", "f16", "bf16"):
        return
    bit = {"src0": 11, "src1": 12, "src2": 13, "vdst": 14}[slot.name]
    if found.free >> bit & 1:
        slot.bits.setdefault("high", bit)

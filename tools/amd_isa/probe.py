"""Learn one opcode in one form, by changing its bits and its text and seeing what LLVM does."""

import re
from dataclasses import dataclass, field
from itertools import product

from amd_isa.fields import Field, Form
from amd_isa.oracle import LITERAL_WORD, Inquiry, Oracle
from treadle.amdgpu.isa.instruction import EXEC, M0, NULL, SCC, SHARED_BASE, VCC
from treadle.amdgpu.isa.layouts import LITERAL

_TOKEN = re.compile(r"(?:[^\s,(\[]|\([^)]*\)|\[[^\]]*\])+")
_MODIFIER = re.compile(r"\w+:|(clamp|gds|[gsd]lc|offen|idxen|tfe)$")
_REGISTER = re.compile(r"([vs])(?:\d+|\[(\d+):(\d+)\])(\.l)?$|null$|m0$")
_NOTATIONS = {
    "hwreg": "hwreg",
    "sendmsg": "sendmsg",
    "depctr": "depctr",
    "cnt(": "waitcnt",
    "instid": "delay",
}
_INLINE_ONE = 242
# Spellings of 1.0. The first that an operand encodes inline tells how it reads constants.
_ONES = {
    "0x3c003c00": "splat",
    "0x3c00": "f16",
    "0x3f80": "bf16",
    "0x3f800000": "32",
    "0x3ff0000000000000": "i64",
}


@dataclass
class Slot:
    """An operand; `treadle.amdgpu.isa.tables.Slot` explains the attributes."""

    name: str
    style: str
    place: Field | None = None
    count: int = 1
    accepts: str = ""
    constants: str = ""
    type: str = "bits"
    role: str = "read"
    bits: dict[str, int] = field(default_factory=dict)


@dataclass
class Finding:
    form: Form
    opcode: int
    name: str
    suffix: str
    word: int
    sample: str
    slots: list[Slot]
    modifiers: list[str] = field(default_factory=list)
    free: int = 0
    """The bits that operands and modifiers set."""
    ignored: int = 0
    wave_size: int = 0


def _split(text: str) -> tuple[str, list[str], list[str]]:
    mnemonic, _, rest = text.partition(" ")
    if mnemonic in ("s_waitcnt", "s_delay_alu", "s_wait_alu", "s_waitcnt_depctr"):
        return mnemonic, [rest], []
    tokens = _TOKEN.findall(rest)
    modifiers = [token for token in tokens if _MODIFIER.match(token)]
    return mnemonic, [token for token in tokens if token not in modifiers], modifiers


def _changed(before: list[str], after: list[str]) -> list[int]:
    return [i for i, (old, new) in enumerate(zip(before, after, strict=False)) if old != new]


class Probe:
    def __init__(self, oracle: Oracle, other_wave: Oracle, form: Form, opcode: int) -> None:
        self.oracle = oracle
        self.other_wave = other_wave
        self.form = form
        self.opcode = opcode

    def text(self, word: int) -> str | None:
        return self.oracle.text(word, self.form.size)

    def start(self) -> tuple[int, str] | None:
        """A word of this opcode that decodes, with its text."""
        form = self.form
        word = form.layout.bits | self.opcode << form.layout.opcode_shift | form.bits
        for extra in form.needs:
            text = self.text(word | extra)
            if text and ("atomic" in text or not form.bits & form.returning):
                return word | extra, text
        return None

    def inquire(self, word: int, text: str) -> Inquiry:
        """The `Finding` of a word from `start`, or None if no text gives this form."""
        form = self.form
        if "prefetch" in text and form.layout.name == "SMEM" and len(form.operands) < 4:
            return None  # These always spell both offsets.
        used = [f for f in form.operands if self._shows(f, word, text)]
        choices = [self._samples(f, 16 * (index + 1)) for index, f in enumerate(used)]
        candidates = []
        for values in product(*choices):
            for place, value in zip(used, values, strict=True):
                word = place.put(word, value)
            if (sample := self.text(word)) and "/*" not in sample:
                candidates.append((word, re.sub(r" op_sel_hi:\S+", "", sample)))
        if form.layout.name == "VOP3" and not used:
            candidates = [(word, f"{text}_e64")]
        telling = sum(f.mask for f in used) | form.layout.mask | form.pinned
        telling |= form.bits if used else 0
        for batch in (candidates[:1], candidates[1:]):
            answers = yield [sample for _, sample in batch]
            for (word, sample), answer in zip(batch, answers, strict=True):
                if answer.word is not None and not (answer.word ^ word) & telling:
                    word = answer.word & (1 << 8 * form.size) - 1
                    return (yield from self._study(word, sample, used))
        return None

    def _shows(self, place: Field, word: int, text: str) -> bool:
        """Whether the field is an operand. VOP3's `sdst` shares its bits with modifiers."""
        before = _split(text)
        if place.name == "sdst" and self.form.flags:
            return bool(re.search(r"s32\b|s\[32:", self.text(place.put(word, 32)) or ""))
        for value in (32, 4, 129):
            other = _split(self.text(place.put(word, value)) or text)
            if other[1] != before[1] and other[2] == before[2]:
                return True
        return place.name == "sdst" and "null" in before[1]

    def _samples(self, place: Field, number: int) -> list[int]:
        if place.width == 9:
            return [256 + number, number]
        if self.form.layout.name in ("SOP1", "SOPK"):
            return [number, NULL, M0]
        return [number, 4] if self.form.layout.name == "SMEM" else [number]

    def _study(self, word: int, sample: str, used: list[Field]) -> Inquiry:
        mnemonic, tokens, _ = _split(self.text(word) or "")
        name = re.sub(r"(_e32|_e64)?(_dpp)?$", "", mnemonic)
        places = {}
        for place in used:
            for bit in range(place.width):
                other = self.text(word ^ 1 << place.shift + bit)
                if other and len(changed := _changed(tokens, _split(other)[1])) == 1:
                    places[changed[0]] = place
                    break
        off = [
            n for n in self.form.off if n == "saddr" or tokens.count("off") == len(self.form.off)
        ]
        slots = [self._slot(name, t, places.get(i), off) for i, t in enumerate(tokens)]
        found = Finding(self.form, self.opcode, name, mnemonic[len(name) :], word, sample, slots)
        wider = _split(self.other_wave.text(word, self.form.size) or sample)[1]
        for index in _changed(tokens, wider):
            if tokens[index][0] == "s" or slots[index].style == "vcc":
                slots[index].type = "mask"
        for index, slot in enumerate(slots):
            if slot.style == "register":
                yield from self._accepted(found, index)
            elif slot.place:
                yield from self._immediate(found, index)
            found.free |= slot.place.mask if slot.place else 0
        yield from self._flags(found)
        yield from self._modifiers(found)
        self._ignored(found)
        return found

    def _slot(self, name: str, token: str, place: Field | None, off: list[str]) -> Slot:
        if token == "off":
            return Slot(off.pop(0), "off")
        if token in ("vcc_lo", "vcc"):
            return Slot("vcc", "vcc")
        if place is None:
            assert token == hex(LITERAL_WORD), (name, token)
            return Slot("imm", "literal", constants="f16" if name.endswith("f16") else "32")
        if register := _REGISTER.match(token):
            count = int(register[3]) - int(register[2]) + 1 if register[2] else 1
            accepts = "h" if register[4] else "v" if register[1] == "v" else ""
            return Slot(place.name, "register", place, count, accepts)
        return Slot(place.name, "immediate", place)

    def _with(self, found: Finding, index: int, token: str) -> str:
        mnemonic, tokens, modifiers = _split(found.sample)
        tokens[index] = token
        return " ".join([mnemonic, ", ".join(tokens), *modifiers])

    def _accepted(self, found: Finding, index: int) -> Inquiry:
        """Which registers and constants an operand takes."""
        slot = found.slots[index]
        place = slot.place
        assert place
        if slot.accepts == "h" and not self.form.layout.name.startswith("VOP3"):
            slot.bits["high"] = place.shift + 7
        if slot.accepts and place.width < 9:
            return
        low = "_lo" * (slot.count == 1)
        trials = {
            "s": (96, "s96" if slot.count == 1 else f"s[96:{95 + slot.count}]"),
            "w": (VCC, f"vcc{low}"),
            "n": (NULL, "null"),
            "m": (M0, "m0"),
            "e": (EXEC, f"exec{low}"),
            "E": (EXEC + 1, "exec_hi"),
            "a": (SHARED_BASE, "src_shared_base"),
            "x": (SCC, "src_scc"),
            "c": (129, "1"),
            "l": (LITERAL, hex(LITERAL_WORD)),
        }
        if slot.count > 1:
            del trials["E"]
        if slot.count == 16:
            trials["s"] = (64, "s[64:79]")
        trials = {k: v for k, v in trials.items() if v[0] >> place.scale < 1 << place.width}
        answers = yield [self._with(found, index, token) for _, token in trials.values()]

        def gives(word: int | None, code: int) -> bool:
            has_literal = code == LITERAL or any(s.style == "literal" for s in found.slots)
            literal = has_literal * LITERAL_WORD << 8 * self.form.size
            return word == place.put(found.word, code) | literal

        for (letter, (code, _)), answer in zip(trials.items(), answers, strict=True):
            slot.accepts += letter * gives(answer.word, code)
        if "c" not in slot.accepts:
            return
        if shared := [other for other in found.slots if other.style == "literal"]:
            slot.constants = shared[0].constants
            return
        spellings = [*_ONES, "0xffffffff", "0.1", "neg(1.0)"]
        *ones, wide, tenth, folded = yield [self._with(found, index, token) for token in spellings]
        slot.accepts += "f" * gives(folded.word, _INLINE_ONE + 1)
        kinds = [k for k, a in zip(_ONES.values(), ones, strict=True) if gives(a.word, _INLINE_ONE)]
        kind = kinds[0] if kinds else "i16"
        if kind in ("f16", "bf16") and wide.word is not None:
            kind = f"v2{kind}"
        slot.constants = "f64" if kind == "i64" and tenth.word is not None else kind

    def _immediate(self, found: Finding, index: int) -> Inquiry:
        slot = found.slots[index]
        assert slot.place
        while slot.name == "sdst":  # Scalar memory keeps small numbers there.
            top = 1 << slot.place.shift + slot.place.width - 1
            if self.text(found.word ^ top) not in (None, found.sample):
                break
            slot.place = slot.place._replace(width=slot.place.width - 1)
        small, large = (
            _split(self.text(slot.place.put(found.word, value)) or "")[1][index]
            for value in (1, 0x61)
        )
        notations = [style for sign, style in _NOTATIONS.items() if sign in small]
        if notations or found.name in ("s_endpgm", "s_version"):
            slot.style = notations[0] if notations else found.name[2:]
        elif re.search("branch|call|loop", found.name):
            slot.style = "branch"
        else:
            slot.style = "hex" if small == "0x1" else "small" if large == "0x61" else "decimal"
        (negative,) = yield [self._with(found, index, "-1")]
        slot.accepts = "-" * (negative.word is not None)
        if slot.name == "offset":
            slot.style = "offset"
            if not slot.accepts:
                slot.place = slot.place._replace(width=slot.place.width - 1)

    def _survivors(self, word: int, masks: list[int]) -> Inquiry:
        """The texts of those changes to a word that assemble back to it."""
        texts = {mask: text for mask in masks if (text := self.text(word ^ mask))}
        texts = {mask: text for mask, text in texts.items() if "/*" not in text}
        # LLVM refuses its own `op_sel` for the top half of an accumulator.
        answers = yield [re.sub(r"(_fmac.*\.h.*) op_sel:\S+", r"\1", t) for t in texts.values()]
        whole = (1 << 8 * self.form.size) - 1
        return {
            mask: _split(text)
            for (mask, text), answer in zip(texts.items(), answers, strict=True)
            if answer.word is not None and answer.word & whole == word ^ mask
        }

    def _flags(self, found: Finding) -> Inquiry:
        """Bits that mark an operand, or that are elements of a list such as `op_sel:[0,1]`."""
        masks = [1 << bit for bit in self.form.flags if not found.free >> bit & 1]
        tokens = _split(found.sample)[1]
        lists: dict[str, list[str]] = {}
        survivors = yield from self._survivors(found.word, masks)
        for mask, (_, operands, modifiers) in survivors.items():
            bit = mask.bit_length() - 1
            for index in _changed(tokens, operands):
                mark = {"-": "neg", "|": "abs"}.get(operands[index][0], "high")
                found.slots[index].bits["sext" if "sext" in operands[index] else mark] = bit
                found.free |= mask
            for name, values in re.findall(r"((?:op_sel|neg)\w*):\[(.*?)\]", " ".join(modifiers)):
                elements = lists.setdefault(name, ["-"] * len(values.split(",")))
                elements[values.split(",").index("0" if found.word & mask else "1")] = str(bit)
                found.free |= mask
            for value in re.findall("byte_sel:([12])", " ".join(modifiers)):
                lists.setdefault("byte_sel", ["-", "-"])[int(value) - 1] = str(bit)
                found.free |= mask
        for name in ("op_sel", "op_sel_hi", "neg_lo", "neg_hi", "byte_sel"):
            if name in lists:
                style = "scattered" if name == "byte_sel" else "list"
                found.modifiers.append(f"{name},{style},{','.join(lists[name])}")

    def _modifiers(self, found: Finding) -> Inquiry:
        form = self.form
        pinned = form.pinned | (form.returning if "atomic" in found.name else 0)
        present = [token.partition(":")[0] for token in _split(found.sample)[2]]
        for place in form.modifiers:
            low, top = 1 << place.shift, 1 << place.shift + place.width - 1
            masks = [m for m in (low, 2 * low, top) if m & place.mask & ~pinned & ~found.free]
            survivors = yield from self._survivors(found.word, masks)
            wanted = ("mul", "div") if place.name == "omod" else (place.name,)
            tokens = {
                mask: token
                for mask, (_, _, modifiers) in survivors.items()
                for token in modifiers
                if token.partition(":")[0] in wanted
            }
            if not tokens and place.name not in present:
                continue
            style, width = _modifier_style(place, " ".join(tokens.values())), place.width
            if place.name in ("offset", "index_key") and top not in tokens and style != "swizzle":
                width -= 1
            at = 0 if place.name == "index_key" else len(found.modifiers)
            found.modifiers.insert(at, f"{place.name},{style},{place.shift},{width}")
            found.free |= (1 << width) - 1 << place.shift & ~pinned if tokens else 0
        at = 8 * form.layout.size
        if form.dpp == "16":
            found.modifiers += [
                f"dpp_ctrl,dpp,{at + 8},9",
                f"row_mask,mask,{at + 28},4",
                f"bank_mask,mask,{at + 24},4",
                f"bound_ctrl,unsigned,{at + 19},1",
                f"fi,unsigned,{at + 18},1",
            ]
            found.free |= 0xFF0DFF00 << at
        elif form.dpp == "8":
            found.modifiers += [f"dpp8,dpp8,{at + 8},24", f"fi,fi8,{form.layout.dpp_shift},2"]
            found.free |= 0xFFFFFF00 << at | 3 << (form.layout.dpp_shift or 0)

    def _ignored(self, found: Finding) -> None:
        """Unused bits, which other versions of LLVM fill differently. Never a modifier's."""
        form = self.form
        meaningful = found.free | sum(1 << bit for bit in form.flags) | form.layout.mask
        for place in form.modifiers:
            meaningful |= place.mask
        if form.layout.name == "VOP3P" and len(found.slots) == 3:
            meaningful &= ~(1 << 14)  # The op_sel_hi of a third source.
        text = self.text(found.word)
        for bit in range(8 * form.size):
            if not meaningful >> bit & 1 and self.text(found.word ^ 1 << bit) == text:
                found.ignored |= 1 << bit


def _modifier_style(place: Field, shown: str) -> str:
    if place.name == "th":
        kind = re.search("LOAD|STORE", shown)
        return f"th_{kind[0].lower() if kind else 'atomic'}"
    if place.name in ("omod", "scope", "format"):
        return place.name
    if "swizzle" in shown:
        return "swizzle"
    if "0x" in shown:
        return "signed_hex" if "-" in shown else "hex"
    return "flag" if place.width == 1 else "signed" if "-" in shown else "unsigned"

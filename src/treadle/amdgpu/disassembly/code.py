"""The instructions of one function, with the addresses that they refer to picked out."""

from __future__ import annotations

from typing import NamedTuple

from treadle.amdgpu.isa import Instruction, Isa

_ADDS = {"lo": ("s_add_u32", "s_add_co_u32"), "hi": ("s_addc_u32", "s_add_co_ci_u32")}
_REACH = 8  # How many instructions after s_getpc_b64 the two additions are looked for.
_FILLER = 0x80  # The constant 0, which LLVM after 22 puts in unused source fields.


class Line(NamedTuple):
    """If `target` is an address, then `prefix`, its label and `suffix` say the same as `text`.

    `filler` is what `abi.UNUSED_SOURCES` must be here, or None if that makes no difference.
    """

    address: int
    text: str
    target: int | None = None
    prefix: str = ""
    suffix: str = ""
    filler: int | None = None


def lines_of(isa: Isa, code: bytes, start: int) -> list[Line]:
    lines = [
        Line(start + offset, text)
        if target is None
        else Line(start + offset, text, start + target, text[: text.rfind(" ") + 1])
        for offset, text, target in isa.listing(code)
    ]
    for at, line in enumerate(lines):
        if line.text.startswith("s_getpc_b64"):
            _name_address(isa, code, start, lines, at)
        elif line.text.startswith(".long") and "; v_" in line.text:
            own = _code_of(lines, at, code, start)
            plain = isa.with_unused_sources(own, 0)
            if plain != own == isa.with_unused_sources(own, _FILLER):
                text = isa.listing(plain)[0][1]
                if not text.startswith("."):
                    lines[at] = Line(line.address, text, filler=_FILLER)
    if any(line.filler for line in lines):
        for at, line in enumerate(lines):
            if line.text[0] == "v" and not line.filler:
                own = _code_of(lines, at, code, start)
                if isa.with_unused_sources(own, _FILLER) != own:
                    lines[at] = line._replace(filler=0)
    return lines


def _code_of(lines: list[Line], at: int, code: bytes, start: int) -> bytes:
    end = lines[at + 1].address - start if at + 1 < len(lines) else len(code)
    return code[lines[at].address - start : end]


def _name_address(isa: Isa, code: bytes, start: int, lines: list[Line], at: int) -> None:
    """Rewrites the two additions that turn the program counter into an address."""
    origin = isa.decode(code, lines[at].address - start)
    assert isinstance(origin, Instruction)
    counter, register = lines[at].address + origin.size, origin.operands[0].value
    found: list[tuple[int, Instruction]] = []
    for index, line in enumerate(lines[at + 1 : at + 1 + _REACH], at + 1):
        add = isa.decode(code, line.address - start)
        if isinstance(add, Instruction) and add.name in _ADDS["hi" if found else "lo"]:
            _, first, second = add.operands
            is_ours = first.kind == "scalar" and first.value == register + len(found)
            if is_ours and second.kind == "literal":
                found.append((index, add))
        if len(found) == 2:
            break
    else:
        return
    literals = b"".join(add.code[4:] for _, add in found)
    target = counter + int.from_bytes(literals, "little", signed=True)
    for half, (index, add) in zip(_ADDS, found, strict=True):
        line, text = lines[index], isa.text(add)
        suffix = f"@rel32@{half}+{line.address + 4 - counter}"
        lines[index] = Line(line.address, line.text, target, text[: text.rfind(" ") + 1], suffix)

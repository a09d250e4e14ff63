"""Assembles lines of nvdisasm's text, with labels and control codes, into words."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from treadle.sass.isa.instruction import WORD, Control
from treadle.sass.isa.listing import UNKNOWN, parse_control
from treadle.sass.isa.syntax import EncodingError, parse_instruction, split

if TYPE_CHECKING:
    from treadle.sass.isa.chips import InstructionSet

_COMMENT = re.compile(r"/\*.*?\*/|//.*|#.*")
_LINE = re.compile(r"\s*(?:([\w.$]+):)?\s*(\[[^\]]*\])?\s*(.*?)\s*;?\s*")
_RAW = re.compile(rf"\{UNKNOWN}\s+0x([0-9a-fA-F]{{1,32}})")
_WITH_REUSE = Control(stall=11, yield_bit=1)  # The longest stall that reuse flags go with.


def assemble(isa: InstructionSet, text: str, address: int) -> bytes:
    labels: dict[str, int] = {}
    lines: list[tuple[int, str | None, str]] = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        match = _LINE.fullmatch(_COMMENT.sub(" ", line))
        assert match
        label, control, body = match.groups()
        if label in labels:
            raise EncodingError(f"line {number}: the label '{label}' is defined twice")
        if label:
            labels[label] = address + WORD * len(lines)
        if body or control:
            lines.append((number, control, body))
    code = bytearray()
    for number, control, body in lines:
        try:
            code += _word(isa, control, body, address + len(code), labels).to_bytes(WORD, "little")
        except EncodingError as error:
            raise EncodingError(f"line {number}: {error}") from None
    return bytes(code)


def _word(
    isa: InstructionSet, codes: str | None, body: str, at: int, labels: dict[str, int]
) -> int:
    if raw := _RAW.fullmatch(body):
        return int(raw[1], 16)
    instruction = parse_instruction(body, at, labels)
    flagged = [index for index, operand in enumerate(split(body)[3]) if ".reuse" in operand]
    control = parse_control(codes) if codes else _WITH_REUSE if flagged else Control()
    slots = isa.reuse_bits(isa.encode(instruction)) if flagged else {}
    if flagged and not (control.yield_bit and {*flagged} <= {*slots}):
        raise EncodingError(
            f"'{body}' cannot have that .reuse" + " with Y" * (not control.yield_bit)
        )
    return isa.encode(instruction, control._replace(reuse=sum(1 << slots[at] for at in flagged)))

"""Where each encoding family keeps operands and modifiers. Probing tells which an opcode uses."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from treadle.amdgpu.isa.instruction import EXEC, M0, NULL
from treadle.amdgpu.isa.layouts import DPP8, DPP16, LAYOUTS, Layout


class Field(NamedTuple):
    name: str
    shift: int
    width: int
    scale: int = 0
    """How many low bits of a register's number are left out."""

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.shift

    def put(self, word: int, value: int) -> int:
        return word & ~self.mask | value >> self.scale << self.shift & self.mask


class Form(NamedTuple):
    """A layout with those bits settled that change the list of operands."""

    layout: Layout
    operands: list[Field]
    modifiers: list[Field]
    """In the order in which they print."""
    bits: int = 0
    pinned: int = 0
    """Bits that modifiers spell but that must stay as they are in `bits`."""
    flags: tuple[int, ...] = ()
    """Positions of the bits that belong to one operand each: neg, abs, op_sel."""
    needs: tuple[int, ...] = (0,)
    """Bits without which some opcodes do not decode."""
    off: tuple[str, ...] = ()
    """The operands that print as `off`."""
    dpp: str = ""
    returning: int = 0
    """The bit that makes an atomic return a value."""

    @property
    def size(self) -> int:
        return self.layout.size + 4 * bool(self.dpp)


def _fields(text: str) -> list[Field]:
    parts = [entry.split(":") for entry in text.split()]
    return [Field(name, *map(int, numbers)) for name, *numbers in parts]


_OPERANDS = {
    "SOP1": "sdst:16:7 src0:0:8",
    "SOP2": "sdst:16:7 src0:0:8 src1:8:8",
    "SOPC": "src0:0:8 src1:8:8",
    "SOPK": "sdst:16:7 simm16:0:16",
    "SOPP": "simm16:0:16",
    "VOP1": "vdst:17:8 src0:0:9",
    "VOP2": "vdst:17:8 src0:0:9 src1:9:8",
    "VOPC": "src0:0:9 src1:9:8",
    "VOP3": "vdst:0:8 sdst:8:7 src0:32:9 src1:41:9 src2:50:9",
    "VOP3P": "vdst:0:8 src0:32:9 src1:41:9 src2:50:9",
    "DS": "vdst:56:8 addr:32:8 data0:40:8 data1:48:8",
}
_MODIFIERS = {
    "VOP3": "clamp:15:1 omod:59:2",
    "VOP3P": "index_key:11:2 clamp:15:1",
    "DS": "offset:0:16 offset0:0:8 offset1:8:8 gds:17:1",
}
_NEEDS = {
    "SOP1": (0, M0, 128),
    "SOPK": (0, NULL << 16),
    "VOP3": (0, EXEC),
    "VOP3P": (1 << 14 | 3 << 59, 0),
    "DS": (0, 1 << 17),
}
# Operands, then modifiers, by generation.
_SCALAR_MEMORY = {
    11: ("sdst:6:7 sbase:0:6:1 soffset:57:7", "offset:32:21 glc:14:1 dlc:13:1"),
    12: ("sdst:6:7 sbase:0:6:1 soffset:57:7", "offset:32:24 th:23:2 scope:21:2"),
}
_FLAT = {
    11: ("vdst:56:8 vaddr:32:8 vdata:40:8 saddr:48:7", "offset:0:13 glc:14:1 slc:15:1 dlc:13:1"),
    12: ("vdst:32:8 vaddr:64:8 vdata:55:8 saddr:0:7", "offset:72:24 th:52:3 scope:50:2"),
}
_BUFFER = {
    11: (
        "vdata:40:8 vaddr:32:8 srsrc:48:5:2 soffset:56:8",
        "format:19:7 idxen:55:1 offen:54:1 offset:0:12 glc:14:1 slc:12:1 dlc:13:1 tfe:53:1",
    ),
    12: (
        "vdata:32:8 vaddr:64:8 srsrc:41:7 soffset:0:7",
        "format:55:7 idxen:63:1 offen:62:1 offset:72:24 th:52:3 scope:50:2 tfe:22:1",
    ),
}
_RETURNING = {11: 1 << 14, 12: 1 << 52}
_SCRATCH_HAS_VADDR = {11: 1 << 55, 12: 1 << 49}


def forms(generation: int) -> Iterator[Form]:
    """Every form, in the order in which the assembler prefers them."""
    for layout in LAYOUTS[generation]:
        if layout.name in _OPERANDS:
            yield from _plain_forms(layout)
        elif layout.name == "SMEM":
            operands, modifiers = map(_fields, _SCALAR_MEMORY[generation])
            positional = [*operands[:2], modifiers[0]]
            yield Form(layout, positional, modifiers[1:], operands[2].put(0, NULL))
            yield Form(layout, operands, modifiers)
            yield Form(layout, [*positional, operands[2]], modifiers[1:])
        elif layout.name in ("FLAT", "GLOBAL", "SCRATCH"):
            yield from _with_returns(_flat_forms(layout, generation), _RETURNING[generation])
        elif layout.name in ("MUBUF", "MTBUF"):
            yield from _with_returns(_buffer_forms(layout, generation), _RETURNING[generation])


def _plain_forms(layout: Layout) -> Iterator[Form]:
    long = layout.name in ("VOP3", "VOP3P")
    form = Form(
        layout,
        _fields(_OPERANDS[layout.name]),
        _fields(_MODIFIERS.get(layout.name, "")),
        flags=(*range(8, 15), *range(59, 64)) if long else (),
        needs=_NEEDS.get(layout.name, (0,)),
    )
    yield form
    if layout.dpp_shift is None:
        return
    at = 8 * layout.size
    operands = [Field("src0", at, 8) if f.name == "src0" else f for f in form.operands]
    yield form._replace(
        operands=operands,
        bits=DPP16 << layout.dpp_shift | 0xFF00E400 << at,
        flags=form.flags or tuple(range(52, 56)),
        dpp="16",
    )
    yield form._replace(operands=operands, bits=DPP8 << layout.dpp_shift, dpp="8")


def _flat_forms(layout: Layout, generation: int) -> Iterator[Form]:
    operands, modifiers = map(_fields, _FLAT[generation])
    scratch = layout.name == "SCRATCH"
    choices = [("saddr",)]
    choices += [()] * (layout.name != "FLAT") + [("vaddr", "saddr"), ("vaddr",)] * scratch
    for off in choices:
        bits = operands[3].put(0, NULL) if "saddr" in off else 0
        bits |= _SCRATCH_HAS_VADDR[generation] if scratch and "vaddr" not in off else 0
        yield Form(layout, [f for f in operands if f.name not in off], modifiers, bits, off=off)


def _buffer_forms(layout: Layout, generation: int) -> Iterator[Form]:
    operands, modifiers = map(_fields, _BUFFER[generation])
    if layout.name == "MUBUF":
        del modifiers[0]
    switches = [f.mask for f in modifiers if f.name in ("tfe", "idxen", "offen")]
    for idxen, offen, tfe in product(*[(0, switch) for switch in switches]):
        off = () if idxen or offen else ("vaddr",)
        bits = idxen | offen | tfe | (modifiers[0].put(0, 1) if layout.name == "MTBUF" else 0)
        present = [f for f in operands if f.name not in off]
        yield Form(layout, present, modifiers, bits, sum(switches), off=off)


def _with_returns(plain: Iterator[Form], bit: int) -> Iterator[Form]:
    for form in plain:
        yield form._replace(returning=bit)
        yield form._replace(returning=bit, bits=form.bits | bit)

"""What a decoded instruction is, and what the assembler asks of its caller.

Operand names follow LLVM's tables, so one name means the same thing in every encoding:

- scalar ALU: `sdst`, `src0`, `src1`, `simm16`; vector ALU: `vdst`, `sdst` (a carry or a compare's
  result), `src0`, `src1`, `src2`. The constant of `v_fmaak`/`v_fmamk` and their kin is `imm`.
- scalar memory: `sdst`, `sbase`, `soffset`; LDS: `vdst`, `addr`, `data0`, `data1`;
  flat, global and scratch: `vdst`, `vaddr`, `vdata`, `saddr`;
  buffers: `vdata` (written by a load), `vaddr`, `srsrc`, `soffset`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from treadle.support.source import Span

# The scalar file, numbered as the hardware does. s0 to s105 come first.
SGPR_COUNT = 106
VCC = 106
TTMP = 108
NULL = 124
M0 = 125
EXEC = 126
SHARED_BASE = 235
SHARED_LIMIT = 236
PRIVATE_BASE = 237
PRIVATE_LIMIT = 238
SCC = 253

Role = Literal["read", "write", "both"]
Kind = Literal["vgpr", "scalar", "constant", "literal", "immediate", "branch", "off"]


class Operand(NamedTuple):
    """One operand. What `value` holds depends on `kind`:

    - `vgpr`: the first register's number. `scalar`: its number in the scalar file above.
    - `constant` (inline) and `literal`: the unsigned bits that the operation sees, at the width of
      `type`, before `neg` and `abs`. A 32-bit literal is the top half of an f64, and is
      zero-extended here for 64-bit integers. A packed type has both halves; a 16-bit type has the
      half that `op_sel` picks. `v_fma_mix*` sources are `f32`: all 32 bits, before `op_sel`.
    - `immediate`: a field of the instruction, unsigned (`simm16`).
    - `branch`: the target's distance in bytes from the start of this instruction.
    - `off`: the operand is absent.
    """

    name: str
    role: Role
    kind: Kind
    value: int
    count: int  # type: ignore[assignment]
    """How many 32-bit registers it spans."""
    type: str
    """`i16 f16 bf16 i32 f32 i64 f64`, packed `v2i16 v2f16 v2bf16`, `mask` (a bit to a lane), or
    `bits` for memory data and wider tuples. Signedness is in the instruction's name."""
    high: bool = False
    """A 16-bit operand is its register's top half (`v1.h`, or its bit of a VOP3 `op_sel`)."""
    neg: bool = False
    abs: bool = False


class Instruction(NamedTuple):
    """A decoded instruction."""

    name: str
    """LLVM's mnemonic without `_e32`, `_e64` or `_dpp`. A VOPD pair is `v_dual`, and its halves
    have the plain names (`v_mul_f32`)."""
    encoding: str
    """SOP1 SOP2 SOPC SOPK SOPP SMEM VOP1 VOP2 VOPC VOP3 VOP3P VOPD DS FLAT GLOBAL SCRATCH MUBUF
    MTBUF, under these names on both generations."""
    code: bytes
    operands: tuple[Operand, ...]
    """In the order of the text. The `vcc_lo` that a short encoding spells out is among them. An
    accumulator (`v_fmac_f32`) is one operand whose role is `both`; a write to part of a register
    is a `write`."""
    modifiers: Mapping[str, int]
    """Every modifier that the instruction can have, zero or not:

    - ALU: `clamp`, `omod` (1: times 2, 2: times 4, 3: half), `index_key`, `byte_sel`; `op_sel`,
      `op_sel_hi`, `neg_lo` and `neg_hi` with bit n for source n (in VOP3, bit 3 of `op_sel` is the
      result's). `v_fma_mix*` have `neg` and `abs` on their operands instead.
    - DPP16: `dpp_ctrl` (the hardware's number), `row_mask`, `bank_mask`, `bound_ctrl`, `fi`.
      DPP8: `dpp8` (three bits to a lane), `fi`.
    - memory: `offset` (signed where the hardware's is), `offset0`, `offset1`, `gds`, `offen`,
      `idxen`, `tfe`, `format`; `glc`, `slc`, `dlc` on gfx11; `th`, `scope` on gfx12.
      An atomic that returns has a written operand, and one that does not has none.
    """
    implicit: tuple[Operand, ...] = ()
    """Registers that the text does not show: `scc`, `vcc`, `m0`, and `exec` where the instruction
    writes it or is scalar."""
    halves: tuple[Instruction, ...] = ()
    """The two operations of a VOPD pair, which has no operands of its own."""

    @property
    def size(self) -> int:
        return len(self.code)

    def get(self, name: str) -> Operand | None:
        return next((operand for operand in self.operands if operand.name == name), None)

    def registers(self) -> tuple[int, int]:
        """One more than the highest VGPR and than the highest of s0 to s105 that it touches."""
        return highest_registers([o for part in self.halves or (self,) for o in part.operands])


def highest_registers(operands: list[Operand]) -> tuple[int, int]:
    vector = [o.value + o.count for o in operands if o.kind == "vgpr"]
    scalar = [o.value + o.count for o in operands if o.kind == "scalar" and o.value < SGPR_COUNT]
    return max(vector, default=0), max(scalar, default=0)


class Unknown(NamedTuple):
    """Bytes that are no instruction of the tables: as many as their encoding family has."""

    code: bytes

    @property
    def size(self) -> int:
        return len(self.code)


Evaluate = Callable[[Span], int | None]
"""The value of an integer expression that is more than a plain number. None stands for one that is
not an absolute number yet: a label, a relocation such as `f@rel32@lo+4`, a symbol set later."""


class Fixup(NamedTuple):
    """A field left zero because `Evaluate` gave None for the expression at `span`.

    A `literal` is the 32-bit word at byte `offset` of the instruction. A `branch` is the signed
    16-bit field there: (target - instruction's address - 4) / 4.
    """

    kind: Literal["literal", "branch"]
    offset: int
    span: Span


class Assembled(NamedTuple):
    code: bytes
    fixups: tuple[Fixup, ...]
    vgprs: int
    """This and `sgprs` are what `Instruction.registers` gives."""
    sgprs: int
    warning: str = ""

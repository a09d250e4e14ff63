"""What kinds of instruction there are, as far as their order and their timing go.

An instruction that is in none of these lists is taken to have effects, and a timing of its own.
"""

from __future__ import annotations

from treadle.sass.isa import Instruction, Name


def _each(**groups: str) -> dict[str, str]:
    return {mnemonic: name for name, members in groups.items() for mnemonic in members.split()}


# Instructions of one pipe share their latencies. tools/sass_latency parts any that do not.
PIPES = _each(
    alu="BMSK FMNMX FSEL FSET FSETP IABS IADD IADD3 IMNMX ISETP LEA LOP3 MOV PLOP3 PRMT SEL "
    "SGXT SHF F2FP I2FP I2IP P2R VIMNMX VIMNMX3 VIADDMNMX FMNMX3",
    fma="FADD FFMA FMUL IDP IMAD VIADD",
    half="HADD2 HFMA2 HMUL2 HSET2 HSETP2 HMNMX2",
    double="DADD DFMA DMUL DSETP",
    uniform="UBMSK UIADD3 UIMAD UISETP ULEA ULOP3 UPLOP3 UPRMT USEL USGXT USHF "
    "UFLO UPOPC UBREV UIMNMX UVIMNMX UF2F UF2FP UF2I UFADD UFFMA UFMNMX UFMUL UFRND UFSEL UFSET "
    "UFSETP UI2F UI2FP",
    special="BREV F2F F2I FCHK FLO FRND I2F MUFU POPC",
    memory="ATOM ATOMG ATOMS LD LDG LDGSTS LDL LDS LDSM RED REDG SHFL ST STG STL STS STSM",
)
# In one queue, instructions read their registers in order. Each is here because ptxas relies on it.
_READ_QUEUES = _each(
    shared="ATOMS LDS LDSM RED REDG SHFL ST STG STL STS STSM",
    load="LDG LDL",
    generic="LD",
    multicast="LDGMC",
    copy="LDGSTS",
    barrier="BAR B2R",
    special="F2F F2I FCHK FRND I2F MUFU POPC",
    double="DADD DFMA DMUL DSETP",
    matrix="HMMA",
    group="HGMMA IGMMA QGMMA BGMMA",
)
# In one of these, they also finish in order.
_WRITE_QUEUES = _each(
    shared="LDS LDSM SHFL",
    special="F2F F2I FCHK FRND I2F MUFU POPC",
    double="DADD DFMA DMUL DSETP",
    matrix="HMMA",
    group="HGMMA IGMMA QGMMA BGMMA",
    copy="LDGDEPBAR",
    system="S2UR",
)
SHARED, PRODUCTS = "shared", "matrix"
GROUP = "group"  # The queue of a warpgroup's matrix products, which has a scoreboard of its own.

_ARITHMETIC = {mnemonic for mnemonic, pipe in PIPES.items() if pipe != "memory"} | set(
    _each(
        vector="FADD2 FFMA2 FMUL2 F2IP I2I IMUL LDC R2P VABSDIFF VABSDIFF4",
        uniform="LDCU ULDC UMOV UP2UR UR2UP",
    )
)
_STEADY = (
    *("SRZ", "SR_TID", "SR_CTAID", "SR_LANEID", "SR_CgaCtaId", "SR_SWINHI"),
    *(f"SR_{relation}MASK" for relation in ("EQ", "LT", "LE", "GT", "GE")),
)
MATRIX = frozenset(("BMMA", "DMMA", "HMMA", "IMMA", "OMMA", "QMMA"))


def queues_of(instruction: Instruction) -> tuple[str, str]:
    """Its queue for reading and for finishing, or "". Conversions of 64 bits may go another way."""
    mnemonic, modifiers = instruction[:2]
    queues = _READ_QUEUES.get(mnemonic, ""), _WRITE_QUEUES.get(mnemonic, "")
    is_wide = queues[0] == "special" and any(modifier.endswith("64") for modifier in modifiers)
    return ("wide", "wide") if is_wide else queues


def is_redirected(mnemonic: str) -> bool:
    """Whether code for one chip may find it of fixed latency there, and of variable on a sibling.

    If it has barriers at all, it needs its stalls as well.
    """
    return mnemonic in MATRIX or PIPES.get(mnemonic) in ("double", "half")


def is_arithmetic(mnemonic: str) -> bool:
    return mnemonic in _ARITHMETIC


def is_pure(instruction: Instruction) -> bool:
    """Whether its results follow from one thread's operands, and it does nothing else."""
    if instruction.mnemonic in ("S2R", "S2UR", "CS2R", "CS2UR"):
        source = instruction.operands[-1]
        return isinstance(source, Name) and source.text.startswith(_STEADY)
    return is_arithmetic(instruction.mnemonic)


def is_weak_load(instruction: Instruction) -> bool:
    """Whether it only reads, and cannot be an acquire. A load of shared memory does not say."""
    is_strong = not {"STRONG", "MMIO"}.isdisjoint(instruction.modifiers)
    return instruction.mnemonic in ("LDG", "LDL") and not is_strong


def is_removable(instruction: Instruction) -> bool:
    """Whether it may go if nothing uses its results. A load may not: it can be volatile."""
    return is_pure(instruction) or instruction.mnemonic in (*MATRIX, "R2UR", "VOTE", "VOTEU")

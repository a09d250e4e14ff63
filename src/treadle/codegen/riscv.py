"""What RISC-V asks of code whose vectors have a fixed length.

Such code sets `vl` itself, so it is right on any machine whose registers are at least as long as
the target's. On shorter ones it would quietly leave out lanes.
"""

from __future__ import annotations

from treadle.codegen.builder import Function, Lanes

_GUARANTEED = 128  # Bits in a register of any machine with the V extension.


def trap_if_too_narrow(function: Function) -> None:
    """Stops with an illegal instruction, as code for a level of x86-64 does on a lower one."""
    if not function.traits.riscv or function.traits.vector_bits <= _GUARANTEED:
        return
    found = function.call("i64", 1, "llvm.read_register.i64", 'metadata !{!"vlenb"}')
    # Through memory, since LLVM takes the target's word for the register's least value.
    slot = function.alloca(8, 8)
    slot.store(found, 8)
    found = function.value("i64", 1, f"load volatile i64, {slot}")

    def trap() -> list[Lanes]:
        function.call_void("llvm.trap")
        return []

    function.choose(found < function.traits.vector_bits // 8, trap, list, likely=False)

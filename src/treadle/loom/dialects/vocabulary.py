"""Pieces of format that several dialects share."""

FAST_FLAGS = "$flags(reassoc|nnan|ninf|nsz|arcp|contract|afn, fast)"
FAST = f"(?<{FAST_FLAGS}>?)"
VOLATILE = "(?<$flags(volatile)>?)"

INTEGER_TESTS = "eq|ne|slt|sle|sgt|sge|ult|ule|ugt|uge"
_EXTREMES = "minsi|maxsi|minui|maxui|minimumf|maximumf|minnumf|maxnumf"
COMBINING = f"$kind:addi|addf|muli|mulf|andi|ori|xori|{_EXTREMES}"
ATOMIC_KIND = f"<$kind:xchgi|xchgf|addi|addf|subi|andi|ori|xori|{_EXTREMES}(?, $flags(noftz)?)>"

ORDERINGS = "relaxed|acquire|release|acq_rel|seq_cst"
SCOPES = "thread|subgroup|workgroup|device|system"
SPACE = "<$memory_space:unknown|global|workgroup|private|constant|host|descriptor|generic>"
CACHE = (
    "cache_scope?:cu|se|device|system, cache_temporal?:regular|non_temporal|high_temporal|last_use"
    "|writeback|non_temporal_regular|regular_non_temporal|non_temporal_high_temporal"
    "|non_temporal_writeback|bypass"
)
HINTS = f"{{{CACHE}}}"
ATOMIC = f"{{ordering:{ORDERINGS}, scope:{SCOPES}, {CACHE}}}"
EXCHANGE = (
    f"{{success_ordering:{ORDERINGS}, failure_ordering:{ORDERINGS}, scope:{SCOPES}, {CACHE}}}"
)
ABIS = (
    "unknown|object_function|hal_kernel|shader_entry_point|wasm_function|command_program"
    "|vm_function|array_program"
)

ELEMENT = "%view$indices:indices"
TILE_SHAPE = "shape [(?blocks(%blocks), ?)%rows, %columns]"
ASSUME = " %values... $predicates:predicates : T(results)"
WHERE = "(? where $predicates:predicates?)"
RETURNED = "(? %operands... : T(operands)?)"
PUBLIC = "(? $visibility:public?)"
RETAIN = "(? $retain:retain?)"
TARGET = "(? target(@target)?)"

"""Signatures, and the effects that a region may have."""

from __future__ import annotations

from collections.abc import Sequence

from treadle.ir.core import Op, Region, Type, Value
from treadle.ir.verifier import Verifier, fault, locate
from treadle.loom.rules.base import TENSOR, VIEW, check_predicates, misplaced, wrong_type
from treadle.loom.types import BUFFER
from treadle.support.errors import SourceError
from treadle.support.wording import counted

FUNCTIONS = "a function", "func.def", "func.decl"
KERNELS = "a kernel", "kernel.def", "kernel.decl"
_TARGETS = "a target", "amdgpu.target", "target.generic", "target.decl"

# Ops that a pass must keep in place, though nothing outside can tell that they ran.
_UNSEEN = (
    "buffer.alloca",
    "view.prefetch",
    "scf.schedule.fence",
    "vector.mma",
    "vector.fragment.repack",
)


def signature(op: Op, verifier: Verifier) -> None:
    """What every function-like symbol may have: a target and a `where` list."""
    if "target" in op.attrs:
        verifier.resolve(op, op["target"], *_TARGETS)
    check_predicates(op, verifier)


def on_the_host(op: Op, verifier: Verifier) -> None:
    if verifier.parents[0].name == "kernel.def":
        raise misplaced(op, "a kernel", "a check case, a command program or a host function")


def check_arguments(
    op: Op,
    callee: Op,
    actuals: Sequence[Value],
    formals: Sequence[Value],
    what: str = "argument",
    launched: bool = False,
) -> None:
    """`actuals` fit `formals`. In a launch, a tensor or a view may stand for a buffer."""
    if len(actuals) != len(formals):
        message = (
            f"found {counted(len(actuals), what)}, but @{callee['symbol']} takes {len(formals)}"
        )
        error = fault(
            op, "STRUCTURE/013" if launched else "STRUCTURE/001", message, f"@{callee['symbol']}"
        )
        raise _with_callee(error, callee)
    mapping = dict(zip(formals, actuals, strict=True))
    for formal, actual in mapping.items():
        wanted = formal.type.substitute(mapping)
        bound = (
            launched and wanted == BUFFER and (TENSOR.test(actual.type) or VIEW.test(actual.type))
        )
        if actual.type != wanted and not bound:
            whose = f"{formal if formal.name else 'an argument'} of @{callee['symbol']}"
            raise _with_callee(wrong_type(op, actual, f"{wanted} for {whose}", "TYPE/001"), callee)


def check_results(op: Op, callee: Op, actuals: Sequence[Value], results: Sequence[Value]) -> None:
    """`results` have the callee's result types, once `actuals` stand for its arguments."""
    types: Sequence[Type] = callee["result_types"]
    name = f"@{callee['symbol']}"
    if len(results) != len(types):
        message = f"found {counted(len(results), 'result')}, but {name} returns {len(types)}"
        raise _with_callee(fault(op, "STRUCTURE/002", message, name), callee)
    mapping = dict(zip(callee.regions[-1].entry.args, actuals, strict=True))
    mapping.update(zip(callee.get("named_results", ()), results, strict=False))
    for result, type in zip(results, types, strict=True):
        if result.type != (wanted := type.substitute(mapping)):
            error = wrong_type(op, result, f"{wanted}, which {name} returns", "TYPE/001")
            raise _with_callee(error, callee)


def check_call(op: Op, callee: Op, actuals: Sequence[Value], results: Sequence[Value]) -> None:
    check_arguments(op, callee, actuals, callee.regions[-1].entry.args)
    check_results(op, callee, actuals, results)


def results_of(op: Op) -> Sequence[Value]:
    """Stand-ins for the results of a signature."""
    named: Sequence[Value] = op.get("named_results", ())
    return named or [Value(type, None, op) for type in op["result_types"]]


def forbid_effects(region: Region, code: str, where: str, allowed: tuple[str, ...] = ()) -> None:
    for block in region.blocks:
        for op in (inner for outer in block.ops for inner in outer.walk()):
            acts = op.kind.effect in ("read", "write") and not op.get("purity")
            if acts and op.name not in _UNSEEN and not op.name.startswith(allowed):
                call = "; a call must say `pure`" if op.name.endswith(("call", "apply")) else ""
                raise fault(op, code, f"{op.name} has an effect, which {where} may not have{call}")


def _with_callee(error: SourceError, callee: Op) -> SourceError:
    name = f"@{callee['symbol']}"
    error.notes = [(f"this is {name}", locate(callee, name))]
    return error

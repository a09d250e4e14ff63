"""The rules of the `check` dialect. What only planning can tell is left to the runner."""

from __future__ import annotations

from treadle.ir.core import Op
from treadle.ir.verifier import Verifier, fault
from treadle.loom.rules.base import (
    COUNTING,
    INTEGER,
    POSITION,
    SCALAR,
    TENSOR,
    bad,
    count,
    declare,
    either,
    exactly,
    inside,
    literals,
    misplaced,
    require,
    rule,
    shape_of,
    within,
)
from treadle.loom.rules.calls import FUNCTIONS, KERNELS, check_arguments, check_call, results_of
from treadle.loom.types import I64

_IN_A_TEST = inside("check.case or check.scenario", "check.case", "check.scenario")
_JUDGED = inside("check.case or check.compare", "check.case", "check.compare")
_DATA = either(TENSOR, SCALAR)
_ENTROPY = exactly("check.entropy")

declare("check.case", ends=["check.return"])
declare("check.return")
declare("check.requires check.skip_if", _IN_A_TEST)
declare("check.param.range", _IN_A_TEST, literals("lower", "upper", "step"), result=SCALAR)
declare("check.param.choice", _IN_A_TEST, result=COUNTING)
declare("check.param.seed", _IN_A_TEST, result=INTEGER)
declare("check.literal", _IN_A_TEST, literals("value"), result=SCALAR)
declare(
    "check.generate.fill check.generate.iota check.generate.random.uniform",
    _IN_A_TEST,
    literals("value", "offset", "step", "lower", "upper"),
    seed=INTEGER,
    result=_DATA,
)
declare("check.tensor.view", _IN_A_TEST, source=TENSOR, result=TENSOR)
declare("check.file.read.npy check.file.write.npy", _IN_A_TEST, value=_DATA, result=_DATA)
declare("check.expect.equal check.expect.bitwise check.expect.close", _JUDGED, same="operands")
declare("check.expect.event", _JUDGED)
declare("check.entropy.fork", entropy=_ENTROPY)


@rule("check.benchmark")
def _benchmark(op: Op, verifier: Verifier) -> None:
    verifier.resolve(op, op["case_ref"], "a check case", "check.case", "check.scenario")


@rule("check.oracle.call", _IN_A_TEST)
def _oracle(op: Op, verifier: Verifier) -> None:
    verifier.resolve(op, op["callee"], "a symbol")


@rule("check.expect.shape", _JUDGED, value=TENSOR, dims=POSITION)
def _shape(op: Op, _: Verifier) -> None:
    count(op, len(op["dims"]), len(shape_of(op["value"].type)), "dimensions", "SUBRANGE/001")


def _domain(op: Op) -> None:
    args = op.regions[0].entry.args
    count(op, len(args), 2, "arguments, a number and its entropy,")
    require(op, args[0], POSITION)
    require(op, args[1], _ENTROPY)


@rule("check.scenario", within("configuration_count", 1), ends=["check.return"])
def _scenario(op: Op, _: Verifier) -> None:
    if "configuration_count" in op.attrs:
        _domain(op)


@rule("check.trial", within("trial_count", 1), ends=["check.compare check.invoke"])
def _trial(op: Op, verifier: Verifier) -> None:
    if verifier.parents[-1].name != "check.scenario":
        raise misplaced(op, verifier.parents[-1].name, "check.scenario")
    _domain(op)


@rule("check.compare check.invoke", ends=[""])
def _action(op: Op, verifier: Verifier) -> None:
    args = op.regions[0].entry.args if op.regions else []
    half = len(args) // 2
    for inner in op.regions[0].entry.ops if op.regions else ():
        if inner.kind.effect == "terminator":
            raise fault(inner, "STRUCTURE/018", f"found {inner.name}, wanted an expectation")
    for name in filter(None, (op["callee"], op.get("oracle_callee"))):
        callee = verifier.resolve(op, name, "a function or a kernel", *FUNCTIONS[1:], *KERNELS[1:])
        host = callee.regions[0].entry.args if callee.name in KERNELS else ()
        if name == op["callee"]:
            check_arguments(op, callee, op.get("call_parameters", ()), host, "workload value", True)
        if callee.name in KERNELS:
            check_arguments(
                op, callee, op["arguments"], callee.regions[1].entry.args, launched=True
            )
        elif name == op["callee"]:
            for results in (args[:half], args[half:]) if op.regions else [results_of(op)]:
                check_call(op, callee, op["arguments"], results)


@rule("check.entropy.read", entropy=_ENTROPY, ordinals=POSITION, result=exactly(I64))
def _entropy_read(op: Op, _: Verifier) -> None:
    count(op, len(op["ordinals"]), 1, "positions")
    if isinstance(op["ordinals"][0], int) and op["ordinals"][0] < 0:
        raise bad(op, "ordinals", "a position of at least 0")

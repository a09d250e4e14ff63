"""Scalar ops, and regions of them applied to whole tensors. The arithmetic is Loom's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from treadle.intent.reference.frames import Frame, Step, counter_of, plans
from treadle.intent.reference.values import alike, cause_of, data_of, is_tainted, lifted, tainted
from treadle.ir.core import Op, Region, Value
from treadle.loom.failures import DIVISION, INVALID
from treadle.loom.integers import DIVISIONS
from treadle.loom.reference.lanewise import function_of, plan_lanewise
from treadle.loom.reference.values import Array, bits_of, constant
from treadle.loom.types import I1
from treadle.support.errors import KernelError

Function = Callable[..., Array]  # Takes a frame, then arrays that broadcast together.
Test = Callable[..., Array]


@plans("lanewise", "scf.select", "index.constant", "scalar.constant")
def _scalar(op: Op) -> Step:
    function = _function(op)
    return lambda frame: [function(frame, *frame.all(op.operands))]


def region_function(region: Region) -> Callable[..., list[Array]]:
    """A region of scalar ops as a function of a frame and of arrays of one rank."""
    *ops, end = region.entry.ops
    last = {value: op for op in region.entry.ops for value in op.operands}
    steps = [(op, _function(op), {x for x in op.operands if last[x] is op}) for op in ops]

    def apply(frame: Frame, *args: Array) -> list[Array]:
        values = dict(zip(region.entry.args, args, strict=True))

        def fetch(names: Sequence[Value]) -> list[Array]:
            return [lifted(values[x] if x in values else frame[x], args[0].ndim) for x in names]

        for op, function, dead in steps:
            values[op.result] = function(frame, *fetch(op.operands))
            for value in dead:
                values.pop(value, None)
        return fetch(end.operands)

    return apply


def _function(op: Op) -> Function:
    if op.name == "scf.select":
        return _select
    if not op.operands:
        number = constant(op["value"], op.result.type)[0]
        return lambda frame: number
    name, compute, invalid = op.kind.lanewise, _arithmetic(op), _invalid(op)
    deciding = {"andi": False, "ori": True}.get(name or "") if op.result.type is I1 else None

    def apply(frame: Frame, *operands: Array) -> Array:
        given, causes = operands, []
        if frame.machine.causes and any(map(is_tainted, operands)):
            operands, causes = tuple(map(data_of, given)), list(map(cause_of, given))
        if name in DIVISIONS and not operands[1].all():
            zero = (operands[1] == 0) & (cause_of(given[1]) == 0)
            if zero.any():
                raise frame.fault(DIVISION, op, "{} is divided by zero", zero, operands[0])
        result = compute(*operands)
        if invalid and (wrong := invalid[0](*operands)).any():
            causes.append(_blame(op, frame, invalid[1], wrong, operands))
        if not causes:
            return result
        cause = reduce(lambda a, b: np.where(a != 0, a, b), causes)
        for operand in given if deciding is not None else ():  # False and anything is false.
            cause = cause * ((data_of(operand) != deciding) | (cause_of(operand) != 0))
        return tainted(result, cause) if cause.any() else result

    return apply


def _arithmetic(op: Op) -> Callable[..., Array]:
    if op.kind.lanewise in DIVISIONS:
        return function_of(op.kind.lanewise, op.result.type)
    step: Any = plan_lanewise(op)  # It looks its operands up, and asks no more of a frame.
    return lambda *operands: step(dict(zip(op.operands, operands, strict=True)))


def _select(frame: Frame, condition: Array, chosen: Array, other: Array) -> Array:
    condition = lifted(condition, chosen.ndim)
    result = np.where(data_of(condition), *alike(chosen, other))
    if not frame.machine.causes:
        return result
    cause = np.where(cause_of(condition) != 0, cause_of(condition), cause_of(result))
    return tainted(data_of(result), cause) if cause.any() else data_of(result)


def _invalid(op: Op) -> tuple[Test, str] | None:
    """The test for operands that the language leaves undefined, and what to say of them."""
    name, bits = op.kind.lanewise, op.result.type.bits
    if name in ("shli", "shrsi", "shrui"):
        return (lambda _, n: bits_of(n) >= bits), f"a shift by {{1}} is outside 0 to {bits - 1}"
    least = -(2 ** (bits - 1))
    if name in ("divsi", "floordivsi"):
        return (lambda a, b: (a == least) & (b == -1)), f"{{}} // {{}} does not fit in {bits} bits"
    if name in ("fptosi", "fptoui"):
        low, end = (least, -least) if name == "fptosi" else (0, 2**bits)

        def outside(x: Array) -> Array:
            whole = np.trunc(x.astype(np.float64))
            return np.asarray(~((whole >= float(low)) & (whole < float(end))))

        return outside, f"{{}} cannot be cast to {'i' if low else 'u'}{bits}"
    return None


def _blame(op: Op, frame: Frame, text: str, wrong: Array, operands: Sequence[Array]) -> Array:
    """Gives each invalid input a cause, and keeps what its error will need."""
    machine = frame.machine
    wrong, *operands = np.broadcast_arrays(wrong, *operands)
    lanes, details = np.nonzero(wrong)[0], [operand[wrong] for operand in operands]
    then = Frame(machine, frame.count)
    then.loops = frame.loops
    then.update({counter: frame[counter] for counter in map(counter_of, frame.loops)})

    def error(at: int) -> KernelError:
        message = text.format(*(detail[at].item() for detail in details))
        return KernelError(INVALID, message + then.place(int(lanes[at])), op.span)

    causes = np.zeros(wrong.shape, np.int64)
    causes[wrong] = machine.invalid + np.arange(len(lanes))
    machine.causes.append((machine.invalid, error))
    machine.invalid += len(lanes)
    return causes

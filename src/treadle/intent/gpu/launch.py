"""Runs a program's host region: whether it serves a call, and with what grid and workspace."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from treadle.intent.gpu import ops as gpu
from treadle.ir.core import Op, Value
from treadle.loom.integers import evaluate, wrap
from treadle.loom.types import Scalar
from treadle.support.errors import KernelError


class Launch(NamedTuple):
    """`lengths` has the elements of each buffer."""

    instances: int
    lengths: tuple[int, ...]


class Plan:
    """Call it with each dimension and each parameter; what is given for a view does not matter."""

    def __init__(self, program: Op) -> None:
        self._host = gpu.host_of(program)
        self._sites = program["sites"]
        self._spans = {op["site"]: op.span for op in program.walk() if "site" in op.attrs}
        used = {value for op in self._host.ops for value in op.operands}
        self._wanted = [(at, arg) for at, arg in enumerate(self._host.args) if arg in used]
        self._launch = lru_cache(256)(self._run)

    def __call__(self, arguments: Sequence[Any]) -> Launch | None:
        return self._launch(*[arguments[at] for at, _ in self._wanted])

    def failure(self, status: int, details: Sequence[int] | None = None) -> KernelError:
        """The error that a status word other than 0 stands for."""
        site = self._sites[status - 1]
        message = site.message if details is None else site.message.format(*details)
        span = self._spans.get(status - 1)
        if span is None or span.source.path != site.path:  # The program was read from its text.
            return KernelError(site.code, f"{site.path}:{site.line}:{site.column}: {message}", None)
        return KernelError(site.code, message, span)

    def _run(self, *given: Any) -> Launch | None:
        pairs = zip(self._wanted, given, strict=True)
        values = {arg: _number(x, arg.type) for (_, arg), x in pairs}
        for op in self._host.ops[:-1]:
            xs = [values[operand] for operand in op.operands]
            if op.kind is not gpu.REQUIRE:
                values[op.result] = result_of(op, xs)
            elif not xs[0]:
                raise self.failure(op["site"] + 1, xs[1:])
        serves, instances, *lengths = (values[x] for x in self._host.ops[-1].operands)
        return Launch(instances, tuple(lengths)) if serves else None


def _number(given: Any, type: Scalar) -> Any:
    return float(given) if type.family == "float" else wrap(int(given), type.bits)


def result_of(op: Op, xs: Sequence[Any]) -> Any:
    """Of a scalar op, on numbers."""
    if not xs:
        return op["value"]
    if op.kind.lanewise is None:
        return xs[1] if xs[0] else xs[2]
    source, result = op.operands[0].type, op.result.type
    if "float" not in (source.family, result.family):
        return evaluate(op.kind.lanewise, xs, source, result, op.attrs) or 0
    from treadle.loom.reference.lanewise import plan_lanewise
    from treadle.loom.reference.values import constant

    step: Any = plan_lanewise(op)
    arrays: dict[Value, Any] = {
        x: constant(n, x.type) for x, n in zip(op.operands, xs, strict=True)
    }
    return _number(step(arrays).item(), result)

"""The values that a `check.param` op stands for. Ranges are never listed, so they may be huge."""

from __future__ import annotations

from math import floor, isclose, isfinite
from typing import Any, NamedTuple

from treadle.ir.core import Op
from treadle.support.errors import Error


class Parameter(NamedTuple):
    """`size` values: the `choices` if there are any, else `first`, `first + step` and so on."""

    name: str
    op: Op
    size: int
    choices: tuple[Any, ...] = ()
    first: Any = 0
    step: Any = 1

    def at(self, position: int) -> Any:
        return self.choices[position] if self.choices else self.first + position * self.step

    def position(self, value: object) -> int | None:
        """Where `value` comes among the parameter's values, if it is one."""
        if not isinstance(value, int | float) or not isfinite(value):
            return None
        if self.choices:
            return self.choices.index(value) if value in self.choices else None
        if isinstance(self.step, float):
            steps = (value - self.first) / self.step
            position = round(steps) if isfinite(steps) else -1
            found = isclose(steps, position, rel_tol=0, abs_tol=1e-9)
        else:
            position = (int(value) - self.first) // self.step
            found = self.at(position) == value
        return position if found and 0 <= position < self.size else None

    def __str__(self) -> str:
        if self.size <= 16:
            return ", ".join(str(self.at(position)) for position in range(self.size))
        return f"{self.at(0)}, {self.at(1)}, ... {self.at(self.size - 1)}"


def parameter_of(op: Op) -> Parameter:
    """Raises `Error` for an op that stands for no value, or for one outside its type."""
    name = op.get("param_name") or op.result.name or ""
    type = op.result.type
    number = float if type.family == "float" else int
    if op.name == "check.param.choice":
        parameter = _listed(name, op, [number(value) for value in op["values"]])
    elif op.name == "check.param.seed":
        parameter = Parameter(name, op, op["count"], first=int(op["base"]))
    elif op["policy"] == "po2":
        powers = [1 << shift for shift in range(63) if op["lower"] <= 1 << shift <= op["upper"]]
        parameter = _listed(name, op, [number(power) for power in powers])
    else:
        parameter = _linear(name, op, number)
    if parameter.size < 1:
        raise Error(f"parameter '{name}' has no values")
    if number is int:
        limit = 1 << max(type.bits - 1, 1)
        for value in parameter.choices or (parameter.first, parameter.at(parameter.size - 1)):
            if not -limit <= value < limit:
                raise Error(f"parameter '{name}' takes the value {value}, which {type} cannot hold")
    return parameter


def _listed(name: str, op: Op, values: list[Any]) -> Parameter:
    return Parameter(name, op, len(values), tuple(values))


def _linear(name: str, op: Op, number: type[int] | type[float]) -> Parameter:
    if number is float and op.get("step") is None:
        raise Error(f"parameter '{name}' is a range of floats, which needs a step")
    written = op["lower"], op["upper"], op.get("step", 1)
    if not all(isfinite(value) and (number is float or value == int(value)) for value in written):
        raise Error(f"parameter '{name}' needs bounds and a step that are finite {op.result.type}s")
    lower, upper, step = map(number, written)
    if step <= 0:
        raise Error(f"parameter '{name}' has the step {step}, wanted a positive one")
    steps = (upper - lower) / step if number is float else (upper - lower) // step
    if not isfinite(steps):
        raise Error(f"parameter '{name}' has more values than can be counted")
    return Parameter(name, op, floor(steps) + 1, first=lower, step=step)

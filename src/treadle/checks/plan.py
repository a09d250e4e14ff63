"""What a module's checks ask for: cases, their samples, benchmarks, and what is wrong with them.

Planning needs no device. A case's samples are the product of its parameters, and the first
parameter varies fastest. An op that cannot be planned is an issue of its own case alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

from treadle.checks.parameters import Parameter, parameter_of
from treadle.ir.core import Module, Op
from treadle.loom import schedule
from treadle.loom.types import Scalar, Shaped
from treadle.support.errors import Error, SourceError
from treadle.support.source import Span

MAX_SAMPLES = 4096
LAUNCHES = (*schedule.LAUNCHES, schedule.PROGRAM_LAUNCH)
_SOURCES = ("check.literal", "check.generate.", "check.file.read.", "check.tensor.view")
_STEPS = (*_SOURCES, *LAUNCHES, "check.file.write.", "check.expect.", "check.oracle.", "func.call")
_STRUCTURE = (
    "check.case",
    "check.return",
    "kernel.launch.yield",
    "command.yield",
    *schedule.SERIAL,
    *schedule.CONCURRENT,
)
_GPU_PROVIDERS = ("hal.amdgpu.descriptor_set", "hal.spirv.cooperative_matrix", "hal.vulkan.feature")


class Case(NamedTuple):
    """`steps` are the ops to run for each sample. `skip` says why none is run, if so.

    `places` says where each step stands among the concurrent groups.
    """

    name: str
    parameters: list[Parameter]
    steps: list[Op]
    skip: dict[str, str] | None
    runnable: bool
    places: Mapping[Op, schedule.Place]

    @property
    def size(self) -> int:
        return prod(parameter.size for parameter in self.parameters)

    def positions(self, ordinal: int) -> dict[str, int]:
        """Which of its values each parameter takes in a sample."""
        return _digits(self.parameters, ordinal)

    def values(self, ordinal: int) -> dict[str, Any]:
        positions = self.positions(ordinal)
        return {each.name: each.at(positions[each.name]) for each in self.parameters}


class Benchmark(NamedTuple):
    """`pins` holds the positions of the assigned parameters; the others are swept."""

    name: str
    case: Case
    pins: Mapping[str, int]

    @property
    def size(self) -> int:
        return prod(parameter.size for parameter in self._swept())

    def case_ordinal(self, ordinal: int) -> int:
        """The case's own ordinal for a sample of the sweep."""
        positions = {**self.pins, **_digits(self._swept(), ordinal)}
        total = 0
        for parameter in reversed(self.case.parameters):
            total = total * parameter.size + positions[parameter.name]
        return total

    def _swept(self) -> list[Parameter]:
        return [each for each in self.case.parameters if each.name not in self.pins]


class Issue(NamedTuple):
    """`kind` is upstream's name for the fault."""

    kind: str
    case: str
    op: Op
    message: str

    def report(self) -> dict[str, Any]:
        found = {"kind": self.kind, "case": self.case, "op": self.op.name}
        if self.op.name == "check.benchmark":
            found["benchmark"] = self.op["symbol"]
        message = str(SourceError("CHECK/001", self.message, self.op.span))
        return {**found, **located(self.op.span), "fix_hint": self.message, "message": message}


class Plan:
    """Every case and benchmark of a module, in source order.

    `benchmarks` holds the sound ones; `benchmarked` names the case of each, sound or not.
    """

    def __init__(self, module: Module) -> None:
        self.cases: dict[str, Case] = {}
        self.benchmarks: dict[str, Benchmark] = {}
        self.benchmarked: dict[str, str] = {}
        self.issues: list[Issue] = []
        for op in module.ops:
            if op.name in ("check.case", "check.scenario"):
                self._add_case(op)
        for op in module.ops:
            if op.name == "check.benchmark":
                self._add_benchmark(op)

    def _add_case(self, case: Op) -> None:
        name = case["symbol"]
        parameters: dict[str, Parameter] = {}
        steps = []
        skip = None
        faults = []
        places = dict(_body(case))
        for op in places:
            if op.name in ("check.requires", "check.skip_if"):
                skip = skip or _skip(op)
            elif fault := _fault(op):
                faults.append((op, *fault))
            elif op.name.startswith("check.param."):
                try:
                    parameter = parameter_of(op)
                except Error as error:
                    faults.append((op, "invalid_parameter", str(error)))
                    continue
                if parameters.setdefault(parameter.name, parameter) is not parameter:
                    message = f"two parameters are named '{parameter.name}'"
                    faults.append((op, "duplicate_parameter_name", message))
            else:
                steps.append(op)
        if skip is None:
            self.issues += [Issue(kind, name, op, message) for op, kind, message in faults]
        self.cases[name] = Case(name, list(parameters.values()), steps, skip, not faults, places)

    def _add_benchmark(self, op: Op) -> None:
        name, case_name = op["symbol"], op["case_ref"]
        self.benchmarked[name] = case_name
        case = self.cases.get(case_name)
        if case is None:
            message = f"benchmark @{name} names @{case_name}, which is not a check.case"
            self.issues.append(Issue("invalid_benchmark_case", case_name, op, message))
        elif case.runnable:
            try:
                pins = {key: _pin(case, key, value) for key, value in op.get("attrs", {}).items()}
                self.benchmarks[name] = Benchmark(name, case, pins)
            except Error as error:
                message = f"benchmark @{name} selects no sample: {error}"
                self.issues.append(Issue("invalid_benchmark_assignment", case_name, op, message))
        elif case.skip:
            self.benchmarks[name] = Benchmark(name, case._replace(parameters=[]), {})


def located(span: Span | None) -> dict[str, Any]:
    """The `source_location` field of a report."""
    if span is None:
        return {}
    start, end = span.source.position(span.start), span.source.position(span.end)
    names = ("filename", "start_line", "start_column", "end_line", "end_column")
    return {"source_location": dict(zip(names, (span.source.path, *start, *end), strict=True))}


def _digits(parameters: Sequence[Parameter], ordinal: int) -> dict[str, int]:
    positions = {}
    for parameter in parameters:
        ordinal, positions[parameter.name] = divmod(ordinal, parameter.size)
    return positions


def _body(op: Op, place: schedule.Place = ()) -> Iterator[tuple[Op, schedule.Place]]:
    """A case's ops with launch groups opened. Source order is one that every group allows."""
    if op.name not in _STRUCTURE:
        yield op, place
        return
    for region in op.regions:
        for block in region.blocks:
            for at, inner in enumerate(block.ops):
                yield from _body(
                    inner, (*place, (op, at)) if op.name in schedule.CONCURRENT else place
                )


def _fault(op: Op) -> tuple[str, str] | None:
    name = op.name
    if name == "check.scenario":
        return "unsupported_case_body_op", "check.scenario is not supported; use check.case"
    if name == "check.expect.event":
        hint = "the reference device reports bad accesses and races as failures"
        return "invalid_expectation", f"check.expect.event is not supported; {hint}"
    if not name.startswith((*_STEPS, "check.param.")):
        return "unsupported_case_body_op", (
            f"{name} cannot run in a case, which takes check ops, launches and func.call; "
            "use check.literal for a constant, or move the op into a function"
        )
    if name.startswith("check.param.") and not isinstance(op.result.type, Scalar):
        return "invalid_parameter", f"found the type {op.result.type}, wanted a scalar"
    if name.startswith((*_SOURCES, "check.oracle.")):
        for result in op.results:
            type = result.type
            dense = isinstance(type, Shaped) and type.layout is None
            if not dense and not isinstance(type, Scalar):
                message = f"{name} cannot make a {type}, only a scalar or a dense tensor"
                return "invalid_value_source", message
    if name == "check.file.write.npy":
        parts = op["path"].split("/")
        if ".." in parts or "" in (parts[0], parts[-1]) or "\0" in op["path"]:
            message = f"found the path {op['path']!r}, wanted a relative one without '..'"
            return "invalid_file_write", message
    return None


def _skip(op: Op) -> dict[str, str]:
    """Every provider that upstream defines asks about a GPU, so none can answer here."""
    provider = op["provider"]
    code, message = (
        ("provider_unavailable", f"{provider} needs a GPU")
        if provider in _GPU_PROVIDERS
        else ("provider_not_registered", f"the provider {provider} is unknown")
    )
    return {
        "provider": provider,
        "op": op.name.removeprefix("check."),
        "code": code,
        "display_message": op.get("reason") or message,
    }


def _pin(case: Case, name: str, value: object) -> int:
    parameters = {parameter.name: parameter for parameter in case.parameters}
    if name not in parameters:
        known = ", ".join(parameters) or "none"
        raise Error(f"@{case.name} has no parameter '{name}' (it has {known})")
    position = parameters[name].position(value)
    if position is None:
        raise Error(f"found {name} = {value}, wanted one of {parameters[name]}")
    return position

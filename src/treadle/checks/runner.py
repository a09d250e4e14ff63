"""Running one sample of a case, op by op, and reporting on it in upstream's JSON fields.

A scalar is a Python number and a tensor is a NumPy array; each sample makes its own afresh. An
`Error` ends the sample and goes into its report, so one sample never stops another.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle.checks import generators, npy, tensors
from treadle.checks.expectations import differences
from treadle.checks.oracles import consult
from treadle.checks.plan import LAUNCHES, Case, located
from treadle.checks.reports import Report
from treadle.checks.tensors import Tensor
from treadle.ir.core import Op, Value
from treadle.loom.numbers import dtype_of
from treadle.loom.schedule import PROGRAM_LAUNCH
from treadle.loom.specialize.symbols import Symbols
from treadle.loom.types import Scalar, element_of
from treadle.support.errors import Error, SourceError

if TYPE_CHECKING:
    from treadle.devices import Library
    from treadle.loom.reference.watch import Watch

_CALLS = (*LAUNCHES, "func.call")


class Launch(NamedTuple):
    """A launch that is ready to go: `entry(*arguments)`."""

    op: Op
    entry: Callable[..., Any]
    arguments: list[Any]


class Runner:
    """Runs the cases of one module on one device.

    `.npy` files are read relative to `inputs` and written under `outputs`. `repeat` gives the
    command that runs one sample again, from its case's name and its ordinal.
    """

    def __init__(
        self,
        library: Library,
        device: str,
        inputs: str,
        outputs: str,
        repeat: Callable[[str, int], str],
    ) -> None:
        self.library = library
        self.device = device
        self.inputs = inputs
        self.outputs = outputs
        self.repeat = repeat
        self.files: dict[str, str] = {}  # `fixture_read` or `file_output`, by path.
        self._entries: dict[tuple[Any, ...], Callable[..., Any] | Error] = {}

    def run(self, case: Case, ordinal: int) -> Report:
        sample = _Sample(self, case, ordinal)
        issues = []
        stage = "compile"
        try:
            self.compile(case)
            stage = "execute"
            for op in case.steps:
                sample.step(op)
        except Error as error:
            issues.append(self.issue(stage, error))
        try:
            for op in sample.deferred if issues or sample.failures else ():
                with _blaming(op):
                    sample.write(op)
        except Error as error:
            issues.append(self.issue("execute", error))
        report: Report = {
            "case": case.name,
            "sample_ordinal": ordinal,
            "parameters": case.values(ordinal),
            "passed": not issues and not sample.failures,
            "expectations": {
                "expectation_count": sample.expectations,
                "passed_count": sample.expectations - len(sample.failures),
                "failure_count": len(sample.failures),
                "failures": sample.failures,
            },
        }
        if issues:
            report["issues"] = issues
        if sample.written:
            report["file_outputs"] = sample.written
        if not report["passed"]:
            report["repeat_command"] = self.repeat(case.name, ordinal)
        return report

    def compile(self, case: Case) -> None:
        """Raises `Error` if the case calls what cannot be built."""
        for op in case.steps:
            if op.name in _CALLS and not op.get("workgroup_size"):
                try:
                    with _blaming(op):
                        self.entry(op)
                except SourceError:  # If the callee is only declared, say who needs it.
                    symbols = Symbols(self.library.module, self.library.config)
                    symbols.definition(op["callee"], op, case.name)
                    raise

    def launches(self, case: Case, ordinal: int) -> list[Launch]:
        """A sample's launches, on inputs that none of them has touched yet."""
        sample = _Sample(self, case, ordinal)
        wanted = [op for op in case.steps if op.name in LAUNCHES]
        for op in case.steps[: case.steps.index(wanted[-1])] if wanted else ():
            if not op.name.startswith((*LAUNCHES, "check.expect.", "check.file.write.")):
                sample.step(op)
        return [launch for op in wanted for launch in sample.launches(op)]

    def entry(self, op: Op, workgroup_size: tuple[int, ...] = ()) -> Callable[..., Any]:
        """What a launch or a call runs. It is built once, whether that works or not."""
        library, callee = self.library, op["callee"]
        key = op.name, callee, workgroup_size
        if key not in self._entries:
            try:
                if op.name == "kernel.launch":
                    self._entries[key] = library.launcher(callee)
                elif op.name == "kernel.dispatch":
                    self._entries[key] = library.dispatcher(callee, workgroup_size)
                elif op.name == PROGRAM_LAUNCH:
                    self._entries[key] = library.program(callee)
                else:
                    self._entries[key] = library.function(callee)
            except Error as error:
                self._entries[key] = error
        entry = self._entries[key]
        if isinstance(entry, Error):
            raise entry.with_traceback(None)
        return entry

    def issue(self, stage: str, error: Error) -> Report:
        return issue(self.device, stage, error)


def issue(device: str, stage: str, error: Error) -> Report:
    code, span = (error.code, error.span) if isinstance(error, SourceError) else ("error", None)
    return {
        "category": "compile_rejected" if stage == "compile" else "execution_failed",
        "provider": device,
        "stage": stage,
        "kind": code,
        **located(span),
        "message": str(error),
    }


class _Sample:
    """The values of one sample, and what its expectations have found so far."""

    def __init__(self, runner: Runner, case: Case, ordinal: int) -> None:
        self.runner = runner
        chosen = case.values(ordinal)
        self.values: dict[Value, Any] = {
            parameter.op.result: _scalar(parameter.op.result.type, chosen[parameter.name])
            for parameter in case.parameters
        }
        self.places = case.places
        self.watch: Watch | None = None
        if runner.device == "reference":
            from treadle.loom.reference import watch

            self.watch = watch.Watch()
        self.expectations = 0
        self.failures: list[Report] = []
        self.deferred: list[Op] = []
        self.written: list[str] = []

    def step(self, op: Op) -> None:
        with _blaming(op), np.errstate(all="ignore"):
            if op.name == PROGRAM_LAUNCH:
                values = self._arguments([*op.get("specializations", ()), *op["bindings"]])
                prepared = self.runner.library.program(op["callee"]).prepare(values)
                prepared.run(values, self.watch, self.places[op])
            elif op.name in LAUNCHES:
                launch = self.launch(op)
                with self.watch.launch(op, self.places[op]) if self.watch else nullcontext():
                    launch.entry(*launch.arguments)
            elif op.name == "func.call":
                results = self.runner.entry(op)(*self._values(op["operands"]))
                self.values.update(zip(op.results, results, strict=True))
            elif op.name.startswith("check.expect."):
                self._expect(op)
            elif op.name != "check.file.write.npy":
                tensor = self._make(op)
                scalar = isinstance(op.result.type, Scalar)
                self.values[op.result] = tensor.item() if scalar else tensor
            elif op.get("mode") == "on_failure":
                self.deferred.append(op)
            else:
                self.write(op)

    def launch(self, op: Op) -> Launch:
        """Its arguments follow the workload, or the three workgroup counts of a dispatch."""
        leading = self._values(op.get("workloads", ()))
        if op.name == "kernel.dispatch":
            leading = [*self._values(op["workgroup_counts"]), 1, 1, 1][:3]
        entry = self.runner.entry(op, tuple(self._values(op.get("workgroup_size", ()))))
        return Launch(op, entry, leading + self._arguments(op["arguments"]))

    def launches(self, op: Op) -> list[Launch]:
        """The launch that an op is, or those of its command program."""
        if op.name != PROGRAM_LAUNCH:
            return [self.launch(op)]
        values = self._arguments([*op.get("specializations", ()), *op["bindings"]])
        prepared = self.runner.library.program(op["callee"]).prepare(values)
        slab = tensors.allocate([prepared.slab_size], np.dtype(np.uint8))
        return [Launch(*each) for each in prepared.launches(values, slab)]

    def write(self, op: Op) -> None:
        path = os.path.join(self.runner.outputs, op["path"])
        npy.write(path, self._tensor(op["value"]))
        self.written.append(path)
        self.runner.files[path] = "file_output"

    def _make(self, op: Op) -> Tensor:
        element = element_of(op.result.type)
        shape, dtype = self._values(getattr(op.result.type, "shape", ())), dtype_of(element)
        if op.name == "check.tensor.view":
            return tensors.alias(self._tensor(op["source"]), op["byte_offset"], shape, dtype)
        tensor = tensors.allocate(shape, dtype)
        flat = tensor.reshape(-1)
        if op.name == "check.generate.iota":
            generators.iota(flat, element, op["offset"], op["step"], op.get("period"))
        elif op.name == "check.generate.random.uniform":
            generators.uniform(flat, element, self.values[op["seed"]], op["lower"], op["upper"])
        elif op.name == "check.file.read.npy":
            path = os.path.join(self.runner.inputs, op["path"])
            npy.read(path, tensor)
            self.runner.files[path] = "fixture_read"
        elif op.name == "check.oracle.call":
            answer = consult(op, [self._tensor(value) for value in op["inputs"]])
            if answer.shape != tensor.shape:
                raise Error(f"the oracle gives the shape {list(answer.shape)}, not {shape}")
            tensor[...] = answer
        else:
            generators.fill(flat, element, op["value"])
        return tensor

    def _expect(self, op: Op) -> None:
        if op.name == "check.expect.shape":
            compared = {"actual": op["value"]}
            found, wanted = list(self._tensor(op["value"]).shape), self._values(op["dims"])
            detail = None if found == wanted else f"found the shape {found}, wanted {wanted}"
        else:
            compared = {"actual": op["actual"], "expected": op["expected"]}
            detail = differences(op, *map(self._tensor, compared.values()))
        if detail is not None:
            headline, *elements = detail.split("\n")
            error = SourceError("CHECK/002", f"%{compared['actual'].name}: {headline}", op.span)
            ids = list(self.values)
            self.failures.append(
                {
                    "index": self.expectations,
                    "kind": op.name.removeprefix("check.expect."),
                    **{f"{role}_value_id": ids.index(each) for role, each in compared.items()},
                    "detail": "; ".join([headline, *elements]),
                    **located(op.span),
                    "message": "\n  ".join([str(error), *elements]),
                }
            )
        self.expectations += 1

    def _values(self, items: Iterable[Value | int]) -> list[Any]:
        return [self.values[item] if isinstance(item, Value) else item for item in items]

    def _arguments(self, items: Iterable[Value]) -> list[Any]:
        """A tensor goes as its bytes, which the kernel may view as any type."""
        return [
            tensors.bytes_of(self.values[item])
            if getattr(item.type, "form", None) == "tensor"
            else self.values[item]
            for item in items
        ]

    def _tensor(self, value: Value) -> Tensor:
        element = element_of(value.type)
        if not isinstance(element, Scalar):
            raise Error(f"%{value.name} is a {value.type}, wanted a scalar or a tensor")
        return np.asarray(self.values[value], dtype_of(element))


def _scalar(type: Scalar, number: Any) -> Any:
    if type.family != "float":
        return number
    tensor = np.empty(1, dtype_of(type))
    generators.fill(tensor, type, number)
    return tensor.item()


@contextmanager
def _blaming(op: Op) -> Iterator[None]:
    """Give the op's place to an error that has none of its own."""
    try:
        yield
    except SourceError:
        raise
    except Error as error:
        raise SourceError("CHECK/003", str(error), op.span) from None
    except MemoryError:
        raise SourceError("CHECK/003", f"{op.name} ran out of memory", op.span) from None

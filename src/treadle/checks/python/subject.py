"""One Python kernel under test: its samples, each compared with a witness, and its timing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import permutations, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.checks.expectations import differences
from treadle.checks.measures import Method, ring_of, time_ring
from treadle.checks.python.data import Data
from treadle.checks.python.oracle import Oracle
from treadle.checks.python.shapes import Sample, Shapes
from treadle.checks.reports import Report
from treadle.checks.runner import issue
from treadle.intent.interface import trials
from treadle.intent.interface.compiled import Compiled
from treadle.ir.core import Op
from treadle.loom.dialects import OPS
from treadle.support.errors import Error
from treadle.support.lazy import lazy


class Choices(NamedTuple):
    """What the user has said about a run. A tolerance of None is chosen from the kernel's types."""

    arguments: Mapping[str, Any]
    against: Callable[..., Any] | None = None
    rtol: float | None = None
    atol: float | None = None


class Subject:
    """`compiled` is the kernel for the device that is under test."""

    def __init__(self, compiled: Compiled, choices: Choices) -> None:
        self.compiled = compiled
        self.signature = compiled.signature
        self.data = Data(self.signature, choices.arguments)
        self._choices = choices
        self._reference = Compiled(compiled.kernel, self.signature.defaults, "reference")
        self._witness: Callable[[Sequence[Any]], dict[str, NDArray[Any]]] = self._interpret
        if choices.against:
            self._witness = Oracle(choices.against, self.signature, compiled.kernel.constexprs)

    def untuned(self) -> Subject:
        compiled = Compiled(self.compiled.kernel, self.signature.defaults, self.compiled.target)
        return Subject(compiled, self._choices)

    def shapes(self, given: Mapping[str, str]) -> Shapes:
        for name, size in self.data.sizes.items():
            if given.get(name, str(size)) != str(size):
                raise Error(f"error: the dimension {name} is {given[name]}, but {size} in a file")
        rules = {**given, **{name: str(size) for name, size in self.data.sizes.items()}}
        probe = Compiled(self.compiled.kernel, self.signature.defaults, "cpu")

        def accepts(sample: Sample) -> bool:
            try:
                self.accepted(sample, probe)
            except Error:
                return False
            return True

        return Shapes(self.signature, rules, accepts)

    def check(self, sample: Sample, ordinal: int) -> Report:
        """A report as for a Loom sample. `refused` says that the witness took none of our tries."""
        failures: list[Report] = []
        errors: list[Error] = []
        refused, expected = True, {}
        for arguments in self.data.attempts(sample):
            try:
                expected = self._witness(arguments)
                refused = bool(self._choices.against)  # That function may not check its indices.
                self.compiled(*arguments)
            except Error as error:
                errors = [*errors, error] if refused else [error]
                if refused:
                    continue
            else:
                refused, errors = False, []
                failures = self._compare(arguments, expected)
            break
        report = {
            "case": self.signature.name,
            "sample_ordinal": ordinal,
            "parameters": {**sample.sizes, "layout": sample.layout},
            "passed": not errors and not failures,
            "refused": refused,
            "expectations": {
                "expectation_count": 0 if errors else len(expected),
                "passed_count": 0 if errors else len(expected) - len(failures),
                "failure_count": len(failures),
                "failures": failures,
            },
        }
        if errors:
            message = str(self.hinted(errors[0]) if refused else errors[0])
            fault = issue(self.compiled.target, "execute", errors[0])
            report["issues"] = [{**fault, "message": message}]
        return report

    def hinted(self, error: Error) -> Error:
        notes, dimensions = [str(error)], self.signature.dimensions
        if len(dimensions) > 1:
            relation = self._relation or f"{dimensions[-1]}={dimensions[0]}-2"
            notes.append(f"note: if sizes depend on each other, say how, as in --shape {relation}")
        if names := self.data.integers:
            notes.append(
                f"note: the values of {', '.join(names)} were made up; if they are not valid, "
                f"give them, as in --arg {names[0]}=VALUE or --arg {names[0]}=FILE.npy"
            )
        return Error("\n".join(notes))

    @lazy
    def _relation(self) -> str | None:
        """A simple rule for one dimension under which the interpreter accepts the kernel.

        It is only suggested, since a kernel that confuses two dimensions obeys one too.
        """
        pairs = permutations(self.signature.dimensions, 2)
        for (name, other), form in product(pairs, ("{}", "2*{}", "{}+1")):
            rule = form.format(other)
            with suppress(Error):
                for sample in Shapes(self.signature, {name: rule}).small():
                    self.accepted(sample, self._reference)
                return f"{name}={rule}"
        return None

    def time(self, sample: Sample, method: Method) -> Report:
        """The measurement of calls on the first made-up arguments that the kernel accepts."""
        try:
            arguments, parameters = self.accepted(sample, self.compiled), self.signature.parameters
        except Error as error:
            raise self.hinted(error) from None
        arrays = [x for x in arguments if isinstance(x, np.ndarray)]
        count, cache = ring_of(len(arrays), sum(array.nbytes for array in arrays), method)
        with ExitStack() as stack:
            timed = partial(self.compiled.runner.timed, self.compiled)
            ring = [
                stack.enter_context(timed(trials.copied(parameters, arguments)))
                for _ in range(count)
            ]
            return time_ring(ring, 1, cache, method)

    def accepted(self, sample: Sample, compiled: Compiled) -> list[Any]:
        errors = []
        for arguments in self.data.attempts(sample):
            try:
                compiled(*trials.copied(self.signature.parameters, arguments))
            except Error as error:
                errors.append(error)
            else:
                return arguments
        raise errors[0]

    def _interpret(self, arguments: Sequence[Any]) -> dict[str, NDArray[Any]]:
        copies = trials.copied(self.signature.parameters, arguments)
        self._reference(*copies)
        return trials.written(self.signature.parameters, copies)

    def _compare(self, arguments: Sequence[Any], expected: dict[str, NDArray[Any]]) -> list[Report]:
        failures = []
        for index, (name, found) in enumerate(
            trials.written(self.signature.parameters, arguments).items()
        ):
            op = self._expectation(found, expected[name])
            with np.errstate(all="ignore"):
                detail = differences(op, found, expected[name])
            if detail:
                fields = {"index": index, "kind": op.name.rpartition(".")[2], "parameter": name}
                failures.append({**fields, "detail": detail, "message": f"'{name}': {detail}"})
        return failures

    def _expectation(self, found: NDArray[Any], expected: NDArray[Any]) -> Op:
        rtol, atol = self._choices.rtol, self._choices.atol
        if found.dtype.kind in "biu" and rtol is None and atol is None:
            return Op(OPS["check.expect.equal"])
        rtol = trials.relative_tolerance(self.compiled.kernel.op) if rtol is None else rtol
        atol = trials.absolute_tolerance(expected, rtol) if atol is None else atol
        return Op(OPS["check.expect.close"], attrs={"atol": atol, "rtol": rtol, "nan": "same"})

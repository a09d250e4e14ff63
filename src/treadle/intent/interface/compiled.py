"""A kernel with its target and constexprs chosen: what `treadle.compile` gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from treadle.cpu.runtime.layout import Mode
from treadle.intent.interface.binding import Bound, Signature, is_written
from treadle.intent.interface.stages import Translation
from treadle.intent.providers import provider_of
from treadle.loom.arguments import mark_written
from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.intent.interface.winners import Winner


class Tuning:
    """`search` times candidates, and `path` has earlier winners. `used` gets those that ran."""

    def __init__(self, search: bool = False, path: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise Error(f"error: tuning takes the path of a file, but got a {type(path).__name__}")
        self.search = search
        self.path = path
        self.wanted = search or path is not None
        self.used: list[Winner] = []

    def refuse(self, target: str) -> None:
        if self.wanted:
            raise Error(f"error: the {target} target has nothing to tune")


class Runner:
    """Runs the calls of one kernel on one target. Only `launch` has to be given."""

    def builtin(self, mode: Mode, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """The quickest function that does what `otherwise` does."""
        return otherwise

    def ready(self, bound: Bound) -> None:
        """Compiles what the call needs."""

    def launch(self, bound: Bound) -> Callable[[], object]:
        """What runs a call that is `ready`."""
        raise NotImplementedError

    def timed(
        self, call: Callable[..., None], values: Sequence[Any]
    ) -> AbstractContextManager[tuple[Any, ...]]:
        """A function and its arguments that do the call again and again, for a benchmark."""
        return nullcontext((call, *values))

    def describe(self) -> dict[str, Any]:
        """The `device` fields of a report."""
        from treadle.devices import device_named

        return device_named("cpu").describe()


class _Interpreter(Runner):
    def __init__(self, kernel: Translation) -> None:
        self._kernel = kernel

    def launch(self, bound: Bound) -> Callable[[], object]:
        from treadle.intent.reference import run

        return partial(run, self._kernel.op, bound.dimensions, bound.arguments)

    def describe(self) -> dict[str, Any]:
        from treadle.devices import device_named

        return device_named("reference").describe()


class Prepared(NamedTuple):
    """A call that is checked and compiled. `result` gives the outputs that each `launch` writes."""

    launch: Callable[[], None]
    result: Callable[[], Any]


class Callee:
    """Takes every parameter in a call, and all but the outputs in `run` and `prepare`."""

    # As slots, these can be the native boundary itself, with no Python frame before it.
    __slots__ = ("__call__", "__dict__", "__weakref__", "run")

    def __init__(self, signature: Signature, runner: Runner) -> None:
        self.signature = signature
        self.runner = runner
        self.__call__: Callable[..., None] = runner.builtin(Mode.CALL, self._call)
        self.run: Callable[..., Any] = runner.builtin(Mode.RUN, self._run)

    def prepare(self, /, *inputs: Any, outputs: Any = None, **named: Any) -> Prepared:
        signature = self.signature
        if outputs is not None and not isinstance(outputs, tuple | list):
            outputs = (outputs,)
        values = signature.complete(signature.arrange(inputs, named, ".prepare"), outputs)
        bound = signature.bind(values)
        self.runner.ready(bound)
        held = map(signature.memory.held, values, bound.arguments)
        return Prepared(partial(self.__call__, *held), partial(signature.results, values))

    def as_torch_op(self, name: str, backward: Callable[..., Any] | None = None) -> Any:
        """Registers `run` as the PyTorch operator `namespace::name`, and gives it."""
        from treadle.intent.interface.torch_op import register

        return register(name, self.signature, self.run, backward)

    def _call(self, /, *values: Any, **named: Any) -> None:
        if named or len(values) != len(self.signature.parameters):
            self.__call__(*self.signature.arrange(values, named))
        else:
            execute(self.signature, self.runner, *values)

    def _run(self, /, *inputs: Any, **named: Any) -> Any:
        if named or len(inputs) != len(self.signature.inputs):
            return self.run(*self.signature.arrange(inputs, named, ".run"))
        values = self.signature.complete(inputs)
        execute(self.signature, self.runner, *values)
        return self.signature.results(values)


class Compiled(Callee):
    """What `treadle.compile` gives."""

    def __init__(
        self,
        kernel: Translation,
        defaults: Mapping[str, Any],
        target: str,
        tune: bool = False,
        tuning: str | os.PathLike[str] | None = None,
    ) -> None:
        self.kernel = kernel
        self.target = target
        self.again: Callable[[], Compiled] | None = None  # Makes another like this one.
        self.tuning = Tuning(tune, tuning)
        signature = Signature(kernel.name, kernel.op, defaults)
        runner: Runner = _Interpreter(kernel)
        if target == "reference":
            self.tuning.refuse(target)
        else:
            runner = provider_of(target).runner(kernel, signature, target, self.tuning)
        super().__init__(signature, runner)

    def __repr__(self) -> str:
        return f"<kernel {self.kernel.name} for {self.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or a pickle, compiles again, since native code stays in its process."""
        return self.again, ()

    @property
    def ir(self) -> str:
        """The text of the KIR."""
        return self.kernel.text

    @property
    def source(self) -> str:
        """What `generate` gives for this target, or the KIR for `reference`."""
        if self.target == "reference":
            return self.ir
        return str(provider_of(self.target).stages(self.kernel, self.target).source)


def execute(signature: Signature, runner: Runner, /, *values: Any) -> None:
    """A whole call, with every check."""
    bound = signature.bind(values)
    runner.ready(bound)
    for parameter, value in zip(signature.parameters, values, strict=True):
        if is_written(parameter):
            mark_written(value)
    runner.launch(bound)()

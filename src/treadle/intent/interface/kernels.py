"""`treadle.kernel`, `treadle.compile` and `treadle.generate`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any

from treadle.intent.frontend import Definition, translate
from treadle.intent.interface.stages import Generated, Translation
from treadle.intent.providers import provider_of
from treadle.support.errors import Error
from treadle.support.garbage import collector_paused

if TYPE_CHECKING:
    from treadle.intent.interface.compiled import Compiled, Prepared


class Kernel:
    """A decorated function. A call compiles it for the device that its arrays are on.

    Constexprs go by keyword.
    """

    # As slots, these can be the native boundary itself, with no Python frame before it.
    __slots__ = ("__call__", "__dict__", "__weakref__", "run")

    def __init__(self, function: Callable[..., None]) -> None:
        self.definition = Definition(function)
        update_wrapper(self, function)
        declared = self.definition.signature.parameters.values()
        self._defaults = {x.name: x.default for x in declared if x.default is not x.empty}
        self._direct: dict[tuple[str, str], Compiled] = {}
        self._quickest: dict[tuple[str, str], tuple[Any, Any]] = {}
        self.__call__: Callable[..., None] = self._call
        self.run: Callable[..., Any] = self._run

    def __repr__(self) -> str:
        return f"<kernel {self.definition.name}>"

    def __reduce__(self) -> str:
        """Pickles by name and copies as itself, like a function."""
        return str(vars(self)["__qualname__"])

    @property
    def ir(self) -> str:
        return self.translation(None).text

    @property
    def source(self) -> str:
        return str(generate(self).source)

    def prepare(self, /, *inputs: Any, **named: Any) -> Prepared:
        outputs = named.get("outputs")
        given = [*inputs, *outputs] if isinstance(outputs, tuple | list) else inputs
        return self._chosen(given, named).prepare(*inputs, **named)

    def as_torch_op(self, name: str, backward: Callable[..., Any] | None = None) -> Any:
        from treadle.intent.interface.torch_op import register

        return register(name, self._chosen((), {}).signature, lambda *x: self.run(*x), backward)

    def translation(self, constexprs: Mapping[str, Any] | None) -> Translation:
        if not isinstance(constexprs, Mapping | None):
            raise Error("error: constexprs must map names to values, as in {'CAUSAL': True}")
        bound = self.definition.bind(constexprs or {})
        try:
            with collector_paused():
                op = translate(self.definition, bound)
                return Translation(self.definition.name, op, bound, self._defaults)
        except Error as error:
            # It shows the author's line, which the compiler's frames would bury.
            raise error.with_traceback(None) from None

    def _call(self, /, *values: Any, **named: Any) -> None:
        self._chosen(values, named).__call__(*values, **named)

    def _run(self, /, *inputs: Any, **named: Any) -> Any:
        return self._chosen(inputs, named).run(*inputs, **named)

    def _chosen(self, values: Sequence[Any], named: dict[str, Any]) -> Compiled:
        """The kernel for the constexprs among a call's keywords, which it takes out of them."""
        constexprs = {name: named.pop(name) for name in self.definition.constexprs if name in named}
        from treadle.intent.interface.tensors import place_of

        target = "triton" if any(map(place_of, (*values, *named.values()))) else "cpu"
        key = target, repr(constexprs)  # Unlike `==`, it tells 0.0 from -0.0 and 1 from True.
        if key not in self._direct:
            from treadle.cpu.runtime.layout import Mode

            for name in self.definition.constexprs.keys() - {*constexprs, *self._defaults}:
                raise Error(
                    f"error: {self.definition.name} needs its constexpr {name}: give it by "
                    "keyword, or to treadle.compile"
                )
            compiled = self._direct[key] = compile(self, target=target, constexprs=constexprs)
            if not constexprs:
                make = compiled.runner.builtin
                self._quickest[key] = make(Mode.CALL, self._call), make(Mode.RUN, self._run)
        if key in self._quickest:  # The next call is likely to be on the same device.
            self.__call__, self.run = self._quickest[key]
        return self._direct[key]


def kernel(function: Callable[..., None]) -> Kernel:
    """Makes a function a kernel. Its body is read, and never run by Python."""
    return Kernel(function)


def compile(
    kernel: Kernel,
    *,
    target: str = "cpu",
    constexprs: Mapping[str, Any] | None = None,
    tune: bool = False,
    tuning: str | os.PathLike[str] | None = None,
) -> Compiled:
    """Checks a kernel now, and compiles it for each layout of arguments when that is first used.

    `target` is such as `cpu`, `cpu:x86-64-v3`, `triton`, `triton:gfx1201` or `reference`. `tune`
    times a few configurations for each new size class, and `tuning` is a file of earlier winners.
    """
    from treadle.intent.interface.compiled import Compiled

    translation = _kernel(kernel).translation(constexprs)
    compiled = Compiled(translation, kernel._defaults, target, tune, tuning)
    compiled.again = partial(
        compile, kernel, target=target, constexprs=translation.constexprs, tune=tune, tuning=tuning
    )
    return compiled


def generate(
    kernel: Kernel,
    *,
    target: str = "cpu",
    constexprs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Generated:
    """The code for row-major arrays that do not overlap. The target need not be this machine.

    With the `sizes` of its dimensions, code for a GPU is what a call of that shape would run.
    """
    translation = _kernel(kernel).translation(constexprs)
    stages = provider_of(target).stages(translation, target)
    if sizes is not None:
        names = translation.op["dimensions"]
        is_whole = isinstance(sizes, Mapping) and set(sizes) == set(names)
        if not is_whole or not all(type(n) is int and 0 <= n < 2**63 for n in sizes.values()):
            raise Error(f"error: sizes must give a whole number for each of {', '.join(names)}")
        stages.specialize(sizes, translation.defaults)
    return stages


def _kernel(value: object) -> Kernel:
    if not isinstance(value, Kernel):
        found = type(value).__name__
        raise Error(f"error: expected a function decorated with @treadle.kernel, but got a {found}")
    return value

"""A kernel on its way from KIR to machine code. Each stage is made, and imported, on demand."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from treadle.codegen.target import Target, target_named
from treadle.cpu.runtime.layout import MAIN
from treadle.intent.cpu.entry import Entry, Variant
from treadle.ir.core import Op
from treadle.support.errors import Error
from treadle.support.lazy import lazy

_LATER = ("amdgpu", "gfx", "cuda", "sm_", "triton", "cutile", "mojo", "weft", "cpu:riscv64")


def cpu_target(name: str) -> Target:
    if not isinstance(name, str):
        raise Error(f"error: a target is a name, such as 'cpu', but got a {type(name).__name__}")
    if name.startswith(_LATER):
        raise Error(f"error: the target '{name}' is not supported yet; use cpu or reference")
    return target_named(name)


class Translation:
    """A kernel with its constexprs bound, in KIR that has passed the compile-time checks."""

    def __init__(self, name: str, op: Op, constexprs: Mapping[str, Any]) -> None:
        from treadle.intent.analysis import check

        check(op)
        self.name = name
        self.op = op
        self.constexprs = constexprs
        self.spans = list(dict.fromkeys(inner.span for inner in op.walk()))
        positions = {span: at for at, span in enumerate(self.spans)}
        self.origins = [positions[inner.span] for inner in op.walk()]

    @lazy
    def text(self) -> str:
        from treadle.intent.kir.text import kir_text

        return kir_text(self.op)

    def usual_variant(self) -> Variant:
        """For arrays that do not overlap and, unless declared otherwise, are row-major."""
        units: list[int | None] = []
        for parameter in self.op["parameters"]:
            strides = parameter.strides or [None] * len(parameter.shape)
            declared = [axis for axis, stride in enumerate(strides) if stride == 1]
            free = [axis for axis, stride in enumerate(strides) if stride is None]
            units.append(max(declared or free, default=None))
        return Variant(tuple(units))


class Stages:
    """`ir` is the text of the KIR, `program` that of the CPU program, and `source` LLVM's."""

    def __init__(
        self,
        kernel: Translation,
        target: Target,
        variant: Variant | None = None,
        config: Mapping[str, int] | None = None,
    ) -> None:
        self._kernel = kernel
        self._target = target
        self._variant = variant or kernel.usual_variant()
        self._config = config or {}

    @property
    def ir(self) -> str:
        return self._kernel.text

    @lazy
    def program(self) -> str:
        from treadle.intent.cpu.compiler import program_text

        return program_text(self._construct())

    @lazy
    def entry(self) -> Entry:
        from treadle.intent.cpu.compiler import lower

        return lower(self._construct(), self._target, self._kernel.spans)

    @lazy
    def source(self) -> str:
        from treadle.cpu.runtime.entries import main_text

        return main_text(self.entry.module, self._target)

    @lazy
    def optimized(self) -> str:
        from treadle.codegen.jit import optimized_text

        return optimized_text(self.source, self._target, [MAIN])

    @lazy
    def assembly(self) -> str:
        from treadle.codegen.jit import assembly

        return assembly(self.source, self._target, [MAIN])

    @lazy
    def object(self) -> bytes:
        from treadle.codegen.jit import compile_object

        return compile_object(self.source, self._target, [MAIN])

    def _construct(self) -> Op:
        from treadle.intent.cpu.compiler import construct

        return construct(self._kernel.op, self._variant, self._target, self._config)

"""A kernel on its way from KIR to machine code. Each stage is made, and imported, on demand."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from treadle.codegen.target import Target
from treadle.cpu.runtime.layout import MAIN
from treadle.intent.cpu.entry import Entry, Variant
from treadle.ir.core import Op
from treadle.support.garbage import collector_paused
from treadle.support.lazy import lazy


class Translation:
    """A kernel with its constexprs bound, in KIR that has passed the compile-time checks."""

    def __init__(
        self, name: str, op: Op, constexprs: Mapping[str, Any], defaults: Mapping[str, Any]
    ) -> None:
        from treadle.intent.analysis import check

        check(op)
        self.name = name
        self.op = op
        self.constexprs = constexprs
        self.defaults = defaults
        self.spans = list(dict.fromkeys(inner.span for inner in op.walk()))
        positions = {span: at for at, span in enumerate(self.spans)}
        self.origins = [positions[inner.span] for inner in op.walk()]

    @lazy
    def text(self) -> str:
        from treadle.intent.kir.text import kir_text

        return kir_text(self.op)

    def usual_variant(self) -> Variant:
        """For arrays that do not overlap and, unless declared otherwise, are row-major."""
        from treadle.intent.analysis.effects import usual_units

        return Variant(usual_units(self.op))


class Generated:
    """What `treadle.generate` gives. `ir` is the text of the KIR, `program` that of the executable
    program, `source` the provider's, and `object` the artifact, whose files end in `suffix`.
    """

    # Each `--stage` and its attribute. The last is the default.
    STAGES: ClassVar[Mapping[str, str]] = {
        "kir": "ir",
        "program": "program",
        "source": "source",
        "object": "object",
    }
    suffix = ".o"

    def __init__(self, kernel: Translation, target: str) -> None:
        self._kernel = kernel
        self.target = target

    @property
    def ir(self) -> str:
        return self._kernel.text

    def specialize(self, sizes: Mapping[str, int], scalars: Mapping[str, Any]) -> None:
        """Lets the code assume what it likes of calls like this one. Only code for GPUs does."""

    def companions(self) -> dict[str, bytes]:
        """The files that go beside the artifact, by what their names add to the artifact's."""
        return {}

    if TYPE_CHECKING:

        def __getattr__(self, stage: str) -> Any: ...


class Stages(Generated):
    """For Treadle's own CPU compiler, whose `source` is LLVM's text."""

    STAGES: ClassVar[Mapping[str, str]] = {
        "kir": "ir",
        "program": "program",
        "source": "source",
        "llvm": "optimized",
        "asm": "assembly",
        "object": "object",
    }
    symbol = MAIN  # The object's entry.

    @staticmethod
    def compiler() -> str:
        """What tells these objects from other providers' in the cache."""
        return "python"

    def __init__(
        self,
        kernel: Translation,
        target: Target,
        variant: Variant | None = None,
        config: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(kernel, target.name)
        self.machine = target
        self._variant = variant or kernel.usual_variant()
        self._config = config or {}

    @lazy
    def program(self) -> str:
        from treadle.intent.cpu.compiler import program_text

        return program_text(self.construct())

    @lazy
    def entry(self) -> Entry:
        from treadle.intent.cpu.compiler import lower

        with collector_paused():
            return lower(self.construct(), self.machine, self._kernel.spans)

    @lazy
    def source(self) -> str:
        from treadle.cpu.runtime.entries import main_text

        return main_text(self.entry.module, self.machine)

    @lazy
    def optimized(self) -> str:
        from treadle.codegen.jit import optimized_text

        return optimized_text(self.source, self.machine, [self.symbol])

    @lazy
    def assembly(self) -> str:
        from treadle.codegen.jit import assembly

        return assembly(self.source, self.machine, [self.symbol])

    @lazy
    def object(self) -> bytes:
        from treadle.codegen.jit import compile_object

        return compile_object(self.source, self.machine, [self.symbol])

    def construct(self) -> Op:
        from treadle.intent.cpu.compiler import construct

        return construct(self._kernel.op, self._variant, self.machine, self._config)

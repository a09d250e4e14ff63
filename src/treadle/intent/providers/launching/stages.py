"""What `treadle.generate` gives for a GPU provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from treadle.intent.gpu.compiler import construct, usual_variant
from treadle.intent.gpu.launch import Plan
from treadle.intent.interface.binding import Signature
from treadle.intent.interface.stages import Generated, Translation
from treadle.intent.providers import DESCRIPTION
from treadle.intent.providers.launching.backend import Alignment, Backend
from treadle.intent.providers.launching.calls import Executable, plan_arguments
from treadle.intent.providers.launching.runner import binary_of, fitting
from treadle.intent.providers.launching.variants import assumptions_of, made_up
from treadle.ir.core import Op
from treadle.support.lazy import lazy


class GpuStages(Generated):
    """For row-major arrays that do not overlap: of any size and alignment, until `specialize`."""

    def __init__(self, kernel: Translation, backend: Backend) -> None:
        super().__init__(kernel, f"{backend.name}:{backend.chip}")
        self.suffix = ".cubin" if backend.chip.startswith("sm_") else ".hsaco"
        self._backend = backend
        self._signature = Signature(kernel.name, kernel.op, kernel.defaults)
        self._variant = usual_variant(kernel.op)
        self._alignment = Alignment((), (1,) * len(self._signature.dimensions))
        self._arguments: list[Any] | None = None

    def specialize(self, sizes: Mapping[str, int], scalars: Mapping[str, Any]) -> None:
        bound = made_up(self._signature, sizes, scalars)
        self._variant, self._alignment = assumptions_of(self._signature, bound)
        self._arguments = plan_arguments(bound)

    @lazy
    def program(self) -> str:
        from treadle.intent.gpu.text import program_text

        return program_text(self._construct({}))

    @lazy
    def source(self) -> str:
        return self._backend.source(self._construct({}), self._alignment, {})

    @lazy
    def executable(self) -> Executable:
        def build(config: dict[str, int]) -> Executable:
            program = self._construct(config)
            binary = binary_of(self._backend, program, self._alignment, config)
            return Executable(program, Plan(program), self._alignment, binary)

        return fitting(self._backend, self._kernel.op, build, {})

    @property
    def object(self) -> bytes:
        return self.executable.binary.image

    def companions(self) -> dict[str, bytes]:
        from treadle.intent.providers.launching import description

        text = description.encode(self.target, self._signature, self.executable)
        return {DESCRIPTION: text}

    def _construct(self, config: Mapping[str, int]) -> Op:
        capabilities = self._backend.capabilities
        return construct(self._kernel.op, self._variant, capabilities, config, self._arguments)

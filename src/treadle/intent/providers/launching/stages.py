"""What `treadle.generate` gives for a GPU provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from treadle.intent.gpu.compiler import usual_variant
from treadle.intent.interface.binding import Signature
from treadle.intent.interface.stages import Generated, Translation
from treadle.intent.providers import DESCRIPTION
from treadle.intent.providers.launching.backend import Alignment, Backend
from treadle.intent.providers.launching.building import Build
from treadle.intent.providers.launching.calls import Executable, plan_arguments
from treadle.intent.providers.launching.variants import assumptions_of, made_up
from treadle.ir.core import Op
from treadle.support.lazy import lazy


class GpuStages(Generated):
    """For row-major arrays that do not overlap: of any size and alignment, until `specialize`.

    With `forward`, their strides are not negative. Only the provider's compiler can tell that a
    product's tiles must shrink. So `program` and `source` follow the machine code once that is
    there, and `built` is the source after making it.
    """

    STAGES: ClassVar[Mapping[str, str]] = {
        stage: "ir" if stage == "kir" else stage
        for stage in ("kir", "program", "source", "built", "object")
    }

    def __init__(self, kernel: Translation, backend: Backend, forward: bool = False) -> None:
        super().__init__(kernel, f"{backend.name}:{backend.chip}")
        self.backend = backend
        self.suffix = ".cubin" if backend.chip.startswith("sm_") else ".hsaco"
        self._signature = Signature(kernel.name, kernel.op, kernel.defaults)
        views = tuple(at for at, x in enumerate(self._signature.parameters) if x.access and forward)
        alignment = Alignment((), (1,) * len(self._signature.dimensions), views)
        self._build = Build(kernel.op, backend, usual_variant(kernel.op), alignment, None)

    def specialize(self, sizes: Mapping[str, int], scalars: Mapping[str, Any]) -> None:
        bound = made_up(self._signature, sizes, scalars)
        assumptions = assumptions_of(self._signature, bound)
        self._build = Build(*self._build[:2], *assumptions, plan_arguments(bound))

    @lazy
    def _program(self) -> Op:
        return self._build.program({})

    @property
    def program(self) -> str:
        from treadle.intent.gpu.text import program_text

        return program_text(self._program)

    @property
    def source(self) -> str:
        return self.backend.source(self._program, self._build.alignment, {})

    @property
    def built(self) -> str:
        return self.backend.source(self.executable.program, self._build.alignment, {})

    @lazy
    def executable(self) -> Executable:
        found = self._build.fitting({})
        vars(self)["_program"] = found.program
        return found

    @property
    def object(self) -> bytes:
        return self.executable.binary.image

    def companions(self) -> dict[str, bytes]:
        from treadle.intent.providers.launching import description

        text = description.encode(self.target, self._signature, self.executable)
        return {DESCRIPTION: text}

"""The CPU program as Canonical Weft IR. See docs/weft.md."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar, NoReturn

from treadle.intent.cpu.compiler import program_for, program_text
from treadle.intent.cpu.entry import Variant
from treadle.intent.cpu.ops import Capabilities
from treadle.intent.interface.binding import Signature
from treadle.intent.interface.compiled import Tuning
from treadle.intent.interface.stages import Generated, Translation
from treadle.intent.providers.weft.host import module
from treadle.intent.providers.weft.mlir import text_of
from treadle.ir.core import Op
from treadle.support.errors import Error
from treadle.support.garbage import collector_paused
from treadle.support.lazy import lazy

REVISION = "Tianchen-ai/Weft 123e752bf5b45508d6a9934b987d86e1805f9de5"

_NO_VECTORS = Capabilities(vector_bits=0, registers=0)


class Stages(Generated):
    """`source` is the last stage."""

    STAGES: ClassVar[Mapping[str, str]] = {"kir": "ir", "program": "program", "source": "source"}

    def __init__(self, kernel: Translation, variant: Variant | None = None) -> None:
        super().__init__(kernel, "weft")
        self._variant = variant or kernel.usual_variant()

    @lazy
    def program(self) -> str:
        return program_text(self.construct())

    @lazy
    def source(self) -> str:
        with collector_paused():
            return f"// Canonical Weft IR for {REVISION}\n{text_of(module(self.construct()))}"

    @property
    def object(self) -> NoReturn:
        _refuse_to_compile(self._kernel)

    def construct(self) -> Op:
        return program_for(self._kernel.op, self._variant, _NO_VECTORS, {})


def stages(kernel: Translation, target: str) -> Generated:
    _check(target)
    return Stages(kernel)


def runner(kernel: Translation, signature: Signature, target: str, tuning: Tuning) -> NoReturn:
    _check(target)
    _refuse_to_compile(kernel)


def _check(target: str) -> None:
    if target != "weft":
        raise Error(f"error: unknown target '{target}'; Weft IR names no hardware, so use weft")


def _refuse_to_compile(kernel: Translation) -> NoReturn:
    raise Error(
        f"error: {kernel.name} cannot be built or run for weft, since Weft's compiler is not "
        "packaged; treadle.generate(kernel, target='weft').source and "
        "'treadle compile --target=weft' give its Weft IR"
    )

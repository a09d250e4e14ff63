"""From a kernel and what a call lets it assume to machine code that suits the chip."""

from __future__ import annotations

import marshal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treadle.codegen.cache import cached
from treadle.codegen.target import Target
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.compiler import construct
from treadle.intent.gpu.launch import Plan
from treadle.intent.kir import ops as kir
from treadle.intent.providers.launching.backend import Alignment, Backend, Binary, Slot, TooLarge
from treadle.intent.providers.launching.calls import Executable
from treadle.ir.core import Op

_PRODUCT, _FOLD = ("rows", "columns", "depth", "warps"), ("rows", "slice", "warps")
# Ever less for each thread, by whether the products are in a fold and whether they are of f32.
_LIGHTER: dict[tuple[bool, bool], list[tuple[int, ...]]] = {
    (False, False): [(128, 128, 64, 8), (128, 128, 32, 8), (128, 64, 32, 8), (64, 64, 32, 8)],
    (False, True): [(64, 64, 16, 8), (32, 32, 16, 8)],
    (True, False): [(128, 32, 8), (64, 32, 8), (32, 16, 8)],
    (True, True): [(32, 16, 8), (16, 16, 8)],
}


class Build(NamedTuple):
    """`arguments` are as `construct` takes them. A setting named with a dot is a backend's."""

    kernel: Op
    backend: Backend
    variant: gpu.Variant
    alignment: Alignment
    arguments: Sequence[Any] | None

    def program(self, config: Mapping[str, int]) -> Op:
        shared = {name: number for name, number in config.items() if "." not in name}
        capabilities = self.backend.capabilities
        return construct(self.kernel, self.variant, capabilities, shared, self.arguments)

    def exactly(self, config: Mapping[str, int]) -> Executable:
        """With fewer pipeline stages than the configuration asks for, if those do not fit."""
        program = self.program(config)
        while True:
            try:
                binary = _binary_of(self.backend, program, self.alignment, config)
                return Executable(program, Plan(program), self.alignment, binary)
            except TooLarge:
                if program["stages"] == 1:
                    raise
                program.attrs["stages"] -= 1

    def fitting(self, config: Mapping[str, int]) -> Executable:
        """With smaller tiles if these do not fit the chip, or if the default ones spill."""
        built: list[Executable] = []
        failure = None
        for each in (config, *self._lighter()):
            try:
                built.append(self.exactly(each))
            except TooLarge as error:
                failure = failure or error
                continue
            if not built[-1].binary.spilled or (config and each is config):
                return built[-1]
        if not built and failure:
            raise failure
        return min(built, key=lambda each: each.binary.spilled)

    def _lighter(self) -> list[dict[str, int]]:
        ops = list(self.kernel.walk())
        widths = [op["lhs"].type.element.bits for op in ops if op.kind is kir.CONTRACT]
        in_fold = any(op.kind in (kir.REGION_FOLD, kir.REGION_SCAN) for op in ops)
        rows = _LIGHTER[in_fold, max(widths) > 16] if widths else []
        return [dict(zip(_FOLD if in_fold else _PRODUCT, row, strict=True)) for row in rows]


def _binary_of(
    backend: Backend, program: Op, alignment: Alignment, config: Mapping[str, int]
) -> Binary:
    def make() -> bytes:
        binary = backend.compile(program, alignment, config)
        return marshal.dumps(tuple(binary._replace(slots=tuple(map(tuple, binary.slots)))))  # type: ignore[arg-type]

    facts = [program[name] for name in ("parameters", "dimensions", "warps", "stages", "wide")]
    source = backend.source(program, alignment, config)
    key = repr((backend.identity(), source, facts, alignment, sorted(config.items())))
    target = Target(backend.name, backend.name, backend.chip, frozenset(), 0, 0)
    image, entry, slots, *rest = marshal.loads(cached(key, target, make))
    return Binary(image, entry, tuple(Slot(*slot) for slot in slots), *rest)

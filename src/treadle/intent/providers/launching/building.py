"""From a kernel and what a call lets it assume to machine code that suits the chip."""

from __future__ import annotations

import marshal
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treadle.codegen.cache import cached
from treadle.codegen.target import Target
from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.blocking import lighter
from treadle.intent.gpu.compiler import construct
from treadle.intent.gpu.launch import Plan
from treadle.intent.providers.launching.backend import Alignment, Backend, Binary, Slot, TooLarge
from treadle.intent.providers.launching.calls import Executable
from treadle.ir.core import Op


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
        for each in (config, *lighter(self.kernel)):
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

"""The `cuda` device: an NVIDIA card, through its driver."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from treadle.cuda.chips import chip_named
from treadle.cuda.driver import card_at
from treadle.cuda.placing import Queue, Span, placed
from treadle.devices.names import CUDA, identity
from treadle.ir.core import Module
from treadle.loom.arguments import Parameter
from treadle.loom.kernel import Kernel


class Cuda:
    """`target` is the chip to compile for, if not the card's own."""

    name = CUDA

    def __init__(self, target: str | None = None) -> None:
        self.chip = chip_named(target) if target else None
        self.card = card_at()

    def describe(self) -> dict[str, Any]:
        card = self.card
        return {
            **identity(self.name, "cuda-bindings", "cuda"),
            "device_id": card.index,
            "processor": card.chip,
            "product": card.product,
        }

    def chip_for(self, module: Module) -> str:
        return self.chip.name if self.chip else self.card.chip

    def compile(self, kernel: Kernel) -> Callable[..., None]:
        from treadle.cuda.compiler.launcher import Launcher

        return Launcher(kernel, self.card, self.chip)

    def run_placed(
        self,
        name: str,
        parameters: Sequence[Parameter],
        values: Sequence[Any],
        scratch: tuple[int, int],
        work: Callable[[list[Any], Any], None],
    ) -> None:
        def run(queue: Queue, spans: list[Any]) -> None:
            size, alignment = scratch
            if not size:
                return work(spans, Span(queue, 0, 0))
            with queue.card.allocation(size + alignment) as address:
                work(spans, Span(queue, address + -address % alignment, size))
                return queue.card.synchronize(queue.stream)

        placed(self.card, name, parameters, values, run)

    @contextmanager
    def resident(self, calls: Sequence[tuple[Any, ...]]) -> Iterator[tuple[Any, Any]]:
        from treadle.cuda.compiler.launcher import Launcher

        card, queue = self.card, Queue(self.card, 0)
        arrays = [value for call in calls for value in call if isinstance(value, np.ndarray)]
        with card.staged(arrays, restore=False) as addresses:
            spans = {
                id(x): Span(queue, at, x.nbytes) for x, at in zip(arrays, addresses, strict=True)
            }

            def moved(entry: Any, *arguments: Any) -> tuple[Any, ...]:
                values = [spans.get(id(value), value) for value in arguments]
                if isinstance(entry, Launcher):
                    return (
                        placed(card, entry.kernel.name, entry.parameters, values, entry.prepared),
                    )
                return entry, *values

            yield [moved(*call) for call in calls], card.time

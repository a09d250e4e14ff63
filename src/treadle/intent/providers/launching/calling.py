"""What compiled and deployed kernels share: finding a call's GPU, and the quick way to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from treadle.cpu.runtime.layout import Mode
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.compiled import Runner, execute
from treadle.intent.providers.launching.arrays import Anywhere, Remote
from treadle.intent.providers.launching.calls import (
    Call,
)
from treadle.intent.providers.launching.gpus import Gpu, gpu_at, gpu_for, runs_on
from treadle.intent.providers.launching.shortcut import Shortcut
from treadle.intent.providers.launching.variants import require_elements, views_of
from treadle.support.errors import Error


class OnGpus(Runner):
    """Finds the GPU of a call. `chip` is that of the code, or None if it suits any."""

    def __init__(self, signature: Signature, chip: str | None) -> None:
        signature.memory = Anywhere()
        self.signature, self.chip = signature, chip
        self._at, self.for_host = cache(gpu_at), cache(partial(gpu_for, chip))
        self._shortcut = Shortcut(signature, self._lasting, partial(execute, signature, self))

    def call_for(self, bound: Bound, device: Gpu) -> Call:
        raise NotImplementedError

    def is_settled(self, bound: Bound, device: Gpu) -> bool:
        """Whether later calls like this one would run the same code."""
        return True

    def builtin(self, mode: Mode, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        return (self._shortcut.run if mode is Mode.RUN else self._shortcut.call)(otherwise)

    def ready(self, bound: Bound) -> None:
        self._call(bound)

    def launch(self, bound: Bound) -> Callable[[], object]:
        return partial(self._call(bound).run, bound)

    @contextmanager
    def timed(self, call: Callable[..., None], values: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
        bound = self.signature.bind(values)
        with self._call(bound).resident(bound, restore=False) as launch:
            yield (launch,)

    def describe(self) -> dict[str, Any]:
        return self.for_host().describe()

    def _gpu(self, bound: Bound) -> Gpu:
        views = views_of(bound)
        require_elements(self.signature, views)
        place = next((view.place for view in views.values() if isinstance(view, Remote)), None)
        device = self._at(place) if place else self.for_host()
        if not runs_on(self.chip or "", device.chip):
            raise Error(
                f"error: {self.signature.name} is compiled for {self.chip}, but the GPU is a "
                f"{device.chip}"
            )
        return device

    def _call(self, bound: Bound) -> Call:
        return self.call_for(bound, self._gpu(bound))

    def _lasting(self, bound: Bound) -> Call | None:
        call = self._call(bound)
        return call if self.is_settled(bound, call.loaded.gpu) else None

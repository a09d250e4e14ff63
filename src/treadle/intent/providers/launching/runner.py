"""Calls of one kernel on GPUs: the code for each layout and size class, compiled on first use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial

from treadle.intent.interface import winners
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.compiled import Tuning
from treadle.intent.interface.search import Config, Search, Trial
from treadle.intent.interface.stages import Translation
from treadle.intent.providers.launching.arrays import callers_stream
from treadle.intent.providers.launching.backend import Backend, TooLarge
from treadle.intent.providers.launching.building import Build
from treadle.intent.providers.launching.calling import OnGpus
from treadle.intent.providers.launching.calls import (
    Call,
    Loaded,
    copy_to_host,
    plan_arguments,
)
from treadle.intent.providers.launching.gpus import Gpu
from treadle.intent.providers.launching.variants import assumptions_of, views_of
from treadle.support.timing import time_once

_BATCH = 1_000_000  # Nanoseconds of launches in one timing, so that the wait at its end is lost.


class GpuRunner(OnGpus):
    """`backend_for` gives the provider for a chip's name."""

    def __init__(
        self,
        kernel: Translation,
        signature: Signature,
        chip: str | None,
        backend_for: Callable[[str], Backend],
        tuning: Tuning,
    ) -> None:
        super().__init__(signature, chip)
        self._kernel, self._backend_for, self._tuning = kernel, cache(backend_for), tuning
        self._loaded: dict[Hashable, list[Loaded]] = {}
        self._configs: dict[Hashable, Config] = {}
        if tuning.path is not None:
            winners.read(tuning.path)  # A wrong file is refused now, as for the CPU.

    def call_for(self, bound: Bound, device: Gpu) -> Call:
        return self._configured(device, self._config(bound, device), bound, may_shrink=True)

    def is_settled(self, bound: Bound, device: Gpu) -> bool:
        return not self._tuning.search or _case(bound, device) in self._configs

    def _config(self, bound: Bound, device: Gpu) -> Config:
        if not self._tuning.wanted:
            return {}
        if (case := _case(bound, device)) not in self._configs:
            backend = self._backend_for(self.chip or device.chip)
            chip = f"{backend.name}:{device.chip}" + " emulated" * device.is_emulated
            offered = partial(backend.candidates, self._kernel.op)
            search = Search(self._kernel, self.signature, chip, self._tuning, offered)
            stream = callers_stream(views_of(bound).values()) or 0
            is_captured = device.is_capturing(stream)  # Then nothing may be waited for.
            trials = None if is_captured else partial(self._best, search, bound, device)
            config = search.config(bound.dimensions, trials)
            if config is None and is_captured:
                return {}
            self._configs[case] = config or {}
        return self._configs[case]

    def _best(self, search: Search, bound: Bound, device: Gpu) -> Config:
        def make(config: Config, copy: Bound) -> Trial | None:
            with suppress(*[TooLarge] * bool(config)):
                call = self._configured(device, config, copy, may_shrink=not config)
                return Trial(partial(call.run, copy), partial(_time, call, copy))
            return None

        overlaps = bool(assumptions_of(self.signature, bound)[0].overlaps)
        return search.best(copy_to_host(device, self.signature, bound), overlaps, make)

    def _configured(self, device: Gpu, config: Config, bound: Bound, may_shrink: bool) -> Call:
        variant, alignment = assumptions_of(self.signature, bound)
        arguments = plan_arguments(bound)
        known = self._loaded.setdefault((device, variant, alignment, *sorted(config.items())), [])
        for loaded in known:
            if (shape := loaded.executable.plan(arguments)) is not None:
                return Call(loaded, bound, shape)
        backend = self._backend_for(self.chip or device.chip)

        build = Build(self._kernel.op, backend, variant, alignment, arguments)
        executable = build.fitting(config) if may_shrink else build.exactly(config)
        known.append(loaded := Loaded(executable, device))
        shape = executable.plan(arguments)
        assert shape is not None
        return Call(loaded, bound, shape)


def _case(bound: Bound, device: Gpu) -> Hashable:
    return device.chip, *map(winners.size_class, bound.dimensions)


def _time(call: Call, bound: Bound, may_repeat: bool) -> int:
    with call.resident(bound, restore=False) as launch:
        call.loaded.gpu.synchronize(0)
        once = time_once(launch)
        count = _BATCH // max(once, 1) if may_repeat else 0
        return time_once(partial(launch, count)) // count if count > 1 else once

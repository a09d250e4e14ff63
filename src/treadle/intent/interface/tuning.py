"""Tuning on the CPU: the code for each variant and size class."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

from treadle.codegen.target import Target
from treadle.intent.cpu.entry import Variant
from treadle.intent.interface import winners
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.code import Code
from treadle.intent.interface.compiled import Tuning
from treadle.intent.interface.launcher import Launcher, Ranges
from treadle.intent.interface.search import Config, Search, Trial
from treadle.intent.interface.stages import Stages, Translation
from treadle.support.timing import time_once


class Tuner:
    def __init__(
        self,
        kernel: Translation,
        signature: Signature,
        target: Target,
        tuning: Tuning,
        kind: type[Stages],
    ) -> None:
        self._kernel = kernel
        self._signature = signature
        self._target = target
        self._kind = kind
        self._search = Search(kernel, signature, target.cpu, tuning, self._candidates)
        self._codes: dict[str, Code] = {}

    def supply(self, variant: Variant, bound: Bound) -> tuple[Code, Ranges | None]:
        make = partial(self._trial, variant)
        search = partial(self._search.best, bound, bool(variant.overlaps), make)
        config = self._search.config(bound.dimensions, search)
        return self._code(variant, config or {}), list(map(winners.size_class, bound.dimensions))

    def _candidates(self) -> list[Config]:
        from treadle.intent.cpu.compiler import candidates

        return candidates(self._kernel.op)

    def _code(self, variant: Variant, config: Mapping[str, int]) -> Code:
        key = repr((variant, config))
        if key not in self._codes:
            self._codes[key] = Code(self._kernel, variant, self._target, config, self._kind)
        return self._codes[key]

    def _trial(self, variant: Variant, config: Config, bound: Bound) -> Trial:
        run = self._launch(self._code(variant, config), bound)
        return Trial(run, lambda _: time_once(run))

    def _launch(self, code: Code, bound: Bound) -> Callable[[], None]:
        launcher = Launcher(self._signature, lambda *_: (code, None))
        launcher.ready(bound)
        return launcher.launch(bound)

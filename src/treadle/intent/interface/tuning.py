"""Chooses a configuration for each size class, from earlier winners or by trials on copies."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.codegen.cache import directory
from treadle.codegen.target import Target
from treadle.intent.cpu.entry import Variant
from treadle.intent.interface import trials, winners
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.code import Code
from treadle.intent.interface.compiled import Tuning
from treadle.intent.interface.launcher import Launcher, Ranges
from treadle.intent.interface.stages import Stages, Translation
from treadle.intent.interface.winners import Winner
from treadle.support.errors import Error
from treadle.support.lazy import lazy
from treadle.support.timing import Policy, measure, percentile, time_once

_TURN = Policy(batches=2, time=5_000_000, max_batches=50, stable_ppm=0)
_ROUNDS = 3
_MARGIN = 0.97  # A gain smaller than this may be noise, and the default stays.


class Tuner:
    def __init__(
        self,
        kernel: Translation,
        signature: Signature,
        target: Target,
        tuning: Tuning,
        kind: type[Stages],
    ) -> None:
        self.used = tuning.used
        self._kernel = kernel
        self._signature = signature
        self._target = target
        self._kind = kind
        self._tune = tuning.search
        self._given = [] if tuning.path is None else winners.read(tuning.path)
        self._codes: dict[str, Code] = {}
        digest = blake2b(kernel.text.encode(), digest_size=16).hexdigest()
        self._store = os.path.join(os.path.dirname(directory()), "tuning", f"{digest}.json")

    def supply(self, variant: Variant, bound: Bound) -> tuple[Code, Ranges | None]:
        ranges = [winners.size_class(extent) for extent in bound.dimensions]
        sizes = {
            name: top for name, (_, top) in zip(self._signature.dimensions, ranges, strict=True)
        }
        constexprs = {
            name: str(getattr(x, "name", x)) for name, x in self._kernel.constexprs.items()
        }
        case = Winner(self._kernel.name, constexprs, self._target.cpu, sizes, {})
        config = self._known(case)
        if config is None and self._tune:
            config = self._search(variant, bound)
            with suppress(OSError, Error):
                os.makedirs(os.path.dirname(self._store), exist_ok=True)
                winners.write(self._store, [*self._stored(), case._replace(config=config)])
        if config is not None:
            self.used.append(case._replace(config=config))
        return self._code(variant, config or {}), ranges

    @lazy
    def _candidates(self) -> list[dict[str, int]]:
        from treadle.intent.cpu.compiler import candidates

        return candidates(self._kernel.op)

    def _stored(self) -> list[Winner]:
        with suppress(Error):
            return winners.read(self._store)
        return []

    def _known(self, case: Winner) -> dict[str, int] | None:
        """Another chip's winner does only when there is to be no timing."""
        known = self._given + (self._stored() if self._tune else [])
        fitting = [winner for winner in known if winner.key() == case.key()]
        if not self._tune:
            fitting += [w for w in known if w._replace(chip=case.chip).key() == case.key()]
        usable = (w.config for w in fitting if not w.config or w.config in self._candidates)
        return next(usable, None)

    def _code(self, variant: Variant, config: Mapping[str, int]) -> Code:
        key = repr((variant, config))
        if key not in self._codes:
            self._codes[key] = Code(self._kernel, variant, self._target, config, self._kind)
        return self._codes[key]

    def _search(self, variant: Variant, bound: Bound) -> dict[str, int]:
        """A fault under the default configuration is the caller's, and is raised."""
        if len(self._candidates) == 1:
            return {}
        parameters = self._signature.parameters
        copies = trials.stand_ins(bound.arguments)
        reset = partial(trials.fill, parameters, copies, bound.arguments)
        results = trials.written(parameters, copies).values()
        tolerance = trials.relative_tolerance(self._kernel.op)
        runs: list[tuple[dict[str, int], Callable[[], None]]] = []
        expected: list[NDArray[Any]] = []
        for config in self._candidates:
            run = self._launch(self._code(variant, config), bound._replace(arguments=copies))
            reset()
            try:
                run()
            except Error as error:
                if not runs:
                    raise
                self._reject(config, f"failed: {error}")
                continue
            expected = expected or [result.copy() for result in results]
            if all(map(partial(_agree, tolerance), results, expected)):
                runs.append((config, run))
            else:
                self._reject(config, "gave other results than the default")
        repeatable = not variant.overlaps and all(p.access != "inout" for p in parameters)
        times = _race([run for _, run in runs], None if repeatable else reset)
        best = times.index(min(times))
        return runs[best if times[best] < times[0] * _MARGIN else 0][0]

    def _launch(self, code: Code, bound: Bound) -> Callable[[], None]:
        launcher = Launcher(self._signature, lambda *_: (code, None))
        launcher.ready(bound)
        return launcher.launch(bound)

    def _reject(self, config: Mapping[str, int], reason: str) -> None:
        message = f"{self._kernel.name}: the configuration {config} is left out, since it {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _agree(tolerance: float, found: NDArray[Any], expected: NDArray[Any]) -> bool:
    if expected.dtype.kind in "biu":
        return np.array_equal(found, expected)
    wide = np.promote_types(np.float32, f"f{max(expected.itemsize, 2)}")
    limits = tolerance, trials.absolute_tolerance(expected, tolerance)
    with np.errstate(all="ignore"):
        return np.allclose(found.astype(wide), expected.astype(wide), *limits, equal_nan=True)


def _race(runs: Sequence[Callable[[], None]], reset: Callable[[], None] | None) -> list[int]:
    """The time of each, measured in turns so that a busy spell does not decide."""

    def timed(run: Callable[[], None]) -> int:
        if reset:
            reset()
        return time_once(run)

    rounds = [
        [percentile(measure(partial(timed, run), _TURN).times, 25) for run in runs]
        for _ in range(_ROUNDS)
    ]
    return list(map(min, zip(*rounds, strict=True)))

"""Chooses a configuration for each size class, from earlier winners or by trials on copies."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from treadle.codegen.cache import directory
from treadle.intent.interface import trials, winners
from treadle.intent.interface.binding import Bound, Signature
from treadle.intent.interface.compiled import Tuning
from treadle.intent.interface.stages import Translation
from treadle.intent.interface.winners import Winner
from treadle.support.errors import Error
from treadle.support.lazy import lazy
from treadle.support.timing import Policy, measure, percentile

_TURN = Policy(batches=2, time=5_000_000, max_batches=50, stable_ppm=0)
_ROUNDS = 3
_MARGIN = 0.97  # A gain smaller than this may be noise, and the default stays.


Config = dict[str, int]


class Trial(NamedTuple):
    """`run` does a call once. `time` gives the nanoseconds of one, and is told if it may repeat."""

    run: Callable[[], object]
    time: Callable[[bool], int]


# Compiles a configuration for a call on the host's arrays. None if the chip is too small for it.
Maker = Callable[[Config, Bound], Trial | None]


class Search:
    """`offered` gives the configurations, with the default first. `chip` is as in a `Winner`."""

    def __init__(
        self,
        kernel: Translation,
        signature: Signature,
        chip: str,
        tuning: Tuning,
        offered: Callable[[], list[Config]],
    ) -> None:
        self._kernel = kernel
        self._signature = signature
        self._chip = chip
        self._tuning = tuning
        self._offered = offered
        self._given = [] if tuning.path is None else winners.read(tuning.path)
        digest = blake2b(kernel.text.encode(), digest_size=16).hexdigest()
        self._store = os.path.join(os.path.dirname(directory()), "tuning", f"{digest}.json")

    def config(
        self, dimensions: Sequence[int], search: Callable[[], Config] | None
    ) -> Config | None:
        """None if there is no winner yet, and `search` is not given or not wanted."""
        tops = (winners.size_class(extent)[1] for extent in dimensions)
        sizes = dict(zip(self._signature.dimensions, tops, strict=True))
        constexprs = {
            name: str(getattr(x, "name", x)) for name, x in self._kernel.constexprs.items()
        }
        case = Winner(self._kernel.name, constexprs, self._chip, sizes, {})
        config = self._known(case)
        if config is None and self._tuning.search and search:
            config = search() if len(self._candidates) > 1 else {}
            with suppress(OSError, Error):
                os.makedirs(os.path.dirname(self._store), exist_ok=True)
                winners.write(self._store, [*self._stored(), case._replace(config=config)])
        if config is not None:
            self._tuning.used.append(case._replace(config=config))
        return config

    def best(self, bound: Bound, overlaps: bool, make: Maker) -> Config:
        """A fault under the default configuration is the caller's, and is raised."""
        parameters = self._signature.parameters
        copies = trials.stand_ins(bound.arguments)
        reset = partial(trials.fill, parameters, copies, bound.arguments)
        results = trials.written(parameters, copies).values()
        tolerance = trials.relative_tolerance(self._kernel.op)
        passed: list[tuple[Config, Trial]] = []
        expected: list[NDArray[Any]] = []
        for config in self._candidates:
            reset()
            try:
                if (trial := make(config, bound._replace(arguments=copies))) is None:
                    continue
                trial.run()
            except Error as error:
                if not passed:
                    raise
                self._reject(config, f"failed: {error}")
                continue
            expected = expected or [result.copy() for result in results]
            if all(map(partial(_agree, tolerance), results, expected)):
                passed.append((config, trial))
            else:
                self._reject(config, "gave other results than the default")
        repeatable = not overlaps and all(p.access != "inout" for p in parameters)
        times = _race([trial for _, trial in passed], None if repeatable else reset)
        best = times.index(min(times))
        return passed[best if times[best] < times[0] * _MARGIN else 0][0]

    @lazy
    def _candidates(self) -> list[Config]:
        return self._offered()

    def _stored(self) -> list[Winner]:
        with suppress(Error):
            return winners.read(self._store)
        return []

    def _known(self, case: Winner) -> Config | None:
        """Another chip's winner does only when there is to be no timing."""
        known = self._given + (self._stored() if self._tuning.search else [])
        fitting = [winner for winner in known if winner.key() == case.key()]
        if not self._tuning.search:
            fitting += [w for w in known if w._replace(chip=case.chip).key() == case.key()]
        usable = (w.config for w in fitting if not w.config or w.config in self._candidates)
        return next(usable, None)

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


def _race(runs: Sequence[Trial], reset: Callable[[], None] | None) -> list[int]:
    """The time of each, measured in turns so that a busy spell does not decide."""

    def timed(run: Trial) -> int:
        if reset:
            reset()
        return run.time(reset is None)

    rounds = [
        [percentile(measure(partial(timed, run), _TURN).times, 25) for run in runs]
        for _ in range(_ROUNDS)
    ]
    return list(map(min, zip(*rounds, strict=True)))

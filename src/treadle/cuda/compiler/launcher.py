"""A Loom kernel as a callable that launches it on an NVIDIA card."""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from treadle.codegen.cache import cached
from treadle.cuda.chips import MOST_BLOCKS, Chip, chip_named
from treadle.cuda.compiler.build import Compilation, target_of
from treadle.cuda.compiler.emit import symbol_of
from treadle.cuda.driver import Card, Function
from treadle.cuda.placing import Queue, placed
from treadle.cuda.ptxas import ptxas_identity
from treadle.gpu.access import WIDEST
from treadle.gpu.launcher import geometry_of, identity_of, packed
from treadle.gpu.lower import LENGTH
from treadle.loom.arguments import check_count, parameters_of
from treadle.loom.kernel import Kernel
from treadle.loom.types import F32, Scalar

_FINITE_F32 = 3.4e38  # `struct` rounds a float of up to this size as `packed` does, and far sooner.


class Launcher:
    """Takes the workload and then the arguments, which it checks. `chip` overrides the card's.

    An access that is not aligned to its size faults, so there is a variant for each alignment that
    the buffers turn out to have.
    """

    def __init__(self, kernel: Kernel, card: Card, chip: Chip | None = None) -> None:
        self.kernel, self.card, self.chip = kernel, card, chip
        self.parameters, self._split = parameters_of(kernel), len(kernel.host.args)
        self._given = self.parameters[self._split :]
        self._geometry = geometry_of(kernel, card.chip, MOST_BLOCKS)
        self._variant = cache(self._load)
        self._variant(card, WIDEST)

    def __call__(self, *values: Any, **keywords: Any) -> None:
        check_count(self.kernel.name, self.parameters, values, keywords)
        placed(self.card, self.kernel.name, self.parameters, values, self._run)

    def prepared(self, queue: Queue, bound: list[Any]) -> Callable[[], object]:
        """What queues the launch, for arguments as `placed` gives them."""
        grid, block = self._geometry(*bound[: self._split])
        if 0 in grid:
            return tuple
        given, values, bits = bound[self._split :], [], WIDEST
        for parameter, value in zip(self._given, given, strict=True):
            if parameter.type is None:
                bits |= value.address
                values.append(value.address)
            else:
                values.append(_number(value, parameter.type))
        function, shared, measured = self._variant(queue.card, bits & -bits)
        values += [given[at].size for at in measured]
        return partial(function.launch, grid, block, values, shared, queue.stream)

    def _run(self, queue: Queue, bound: list[Any]) -> None:
        self.prepared(queue, bound)()

    def _load(self, card: Card, alignment: int) -> tuple[Function, int, list[int]]:
        """The function, its dynamic shared memory, and the buffers whose lengths it takes."""
        chip, name = self.chip or chip_named(card.chip), self.kernel.export_name
        lengths = [f"{parameter.name}{LENGTH}" for parameter in self._given]

        def build() -> bytes:
            compilation = Compilation([self.kernel], chip, alignment)
            extra = compilation.entries[name].function.regions[0].entry.args[len(lengths) :]
            measured = [lengths.index(str(value.name)) for value in extra]
            return pickle.dumps((compilation.cubin, compilation.dynamic_shared(name)[1], measured))

        key = repr((alignment, lengths, identity_of(self.kernel), ptxas_identity()))
        cubin, shared, measured = pickle.loads(cached(key, target_of(chip), build))
        formats = [_format(parameter.type) for parameter in self._given] + ["Q"] * len(measured)
        return card.function(cubin, symbol_of(name), formats), shared, measured


def _format(type: Scalar | None) -> str:
    return "Q" if type is None else f"{max(type.bytes, 4)}s"


def _number(value: Any, type: Scalar) -> bytes:
    if type is F32 and abs(value) <= _FINITE_F32:
        return struct.pack("<f", value)
    return packed(value, type)

"""A loaded kernel, and the shortest way from Python numbers to its launch."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from treadle.cuda.driver.library import CudaError, bindings, call, failure

if TYPE_CHECKING:
    from treadle.cuda.driver.card import Card


class Function:
    """`formats` has a code of `struct` for each parameter, such as `Q`, `i`, `f` or `128s`.

    They are checked against `sizes`, the driver's. Without them, each argument is its bytes.
    """

    def __init__(self, card: Card, handle: Any, name: str, formats: Sequence[str] | None) -> None:
        self.card, self.handle, self.name = card, handle, name
        driver = bindings()
        self.sizes: list[int] = []
        while not (info := driver.cuFuncGetParamInfo(handle, len(self.sizes)))[0]:
            self.sizes.append(info[2])
        formats = [f"{size}s" for size in self.sizes] if formats is None else formats
        given = [struct.calcsize(f"<{each}") for each in formats]
        if given != self.sizes:
            raise CudaError(f"the parameters of {name} have {self.sizes} bytes, not {given}")
        self.most_threads = self.attribute("MAX_THREADS_PER_BLOCK")
        self._granted = self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self._pack = struct.Struct(f"<{''.join(formats)}").pack_into
        self._idle: list[tuple[Any, int, Any]] = []  # Parameter blocks that no thread is using.
        self._launch, self._current = driver.cuLaunchKernel, driver.cuCtxGetCurrent
        self._streams = {0: driver.CUstream(0)}

    def attribute(self, name: str) -> int:
        """One of the driver's `CU_FUNC_ATTRIBUTE_` facts, such as `NUM_REGS`."""
        return int(self.card.call("cuFuncGetAttribute", _attribute(name), self.handle))

    def launch(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        values: Sequence[Any],
        shared: int = 0,
        stream: int = 0,
    ) -> None:
        """Queues the kernel. `grid` and `block` are three numbers each, and none is 0.

        `shared` is dynamic shared memory, for which the kernel opts in if it must.
        """
        if int(self._current()[1]) != self.card.context:
            with self.card.current():
                return self.launch(grid, block, values, shared, stream)
        if shared > self._granted:
            self._opt_in(shared)
        try:
            parameters = self._idle.pop()
        except IndexError:
            parameters = self._parameters()
        (x, y, z), (width, height, depth) = grid, block
        try:
            self._pack(parameters[0], 0, *values)
            queue = self._streams.get(stream, stream)
            (status,) = self._launch(
                self.handle, x, y, z, width, height, depth, shared, queue, parameters[1], 0
            )
        except (struct.error, OverflowError) as error:
            raise CudaError(f"{self.name} cannot take this launch's numbers: {error}") from None
        self._idle.append(parameters)
        if status:
            raise failure(f"the launch of {self.name}", status)
        return None

    def _opt_in(self, shared: int) -> None:
        total, card = shared + self.attribute("SHARED_SIZE_BYTES"), self.card
        if total > card.shared_limit:
            needs = f"{self.name} needs {total} bytes of shared memory"
            raise CudaError(f"{needs}, and a block on the {card.product} has {card.shared_limit}")
        # All there is, as another `Function` may have this handle, and must not lose its grant.
        most = card.shared_limit - (total - shared)
        call("cuFuncSetAttribute", self.handle, _attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"), most)
        self._granted = most

    def _parameters(self) -> tuple[Any, int, Any]:
        """Room for the values, the address of a table of pointers to each, and that table."""
        room = ctypes.create_string_buffer(sum(self.sizes))
        places = list(accumulate(self.sizes, initial=ctypes.addressof(room)))
        table = (ctypes.c_void_p * len(places))(*places)
        return room, ctypes.addressof(table), table


def _attribute(name: str) -> Any:
    return getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

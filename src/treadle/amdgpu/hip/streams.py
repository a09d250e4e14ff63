"""A card whose memory and streams are the caller's: launches are queued, and nothing is copied."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_size_t, c_void_p
from itertools import accumulate
from typing import Any

from numpy.typing import NDArray

from treadle.amdgpu.hip.card import TO_HOST, Card


class StreamCard(Card):
    """The calls that `Hip` does not declare get each pointer and size as a `ctypes` object."""

    def function(self, image: bytes, name: str, formats: Sequence[str]) -> Callable[..., None]:
        """What launches a kernel. Its module stays loaded, as a captured graph may need it."""
        with self._current():
            module = self._hip.handle("hipModuleLoadData", image)
            handle = self._hip.handle("hipModuleGetFunction", module, name.encode())
        pack = struct.Struct(f"<{''.join(formats)}").pack
        offsets = [*accumulate((struct.calcsize(f"<{each}") for each in formats), initial=0)]
        table_type = c_void_p * len(offsets)

        def launch(grid: Any, block: Any, values: Sequence[Any], shared: int, stream: int) -> None:
            room = ctypes.create_string_buffer(pack(*values))
            table = table_type(*map(ctypes.addressof(room).__add__, offsets))
            self._call("hipModuleLaunchKernel", handle, *grid, *block, shared, stream, table, None)

        return launch

    @contextmanager
    def allocation(self, size: int) -> Iterator[int]:
        with self._current():
            address = self._hip.handle("hipMalloc", size)
        try:
            yield address
        finally:
            self._hip.release("hipFree", address)

    @contextmanager
    def staged(self, arrays: Sequence[NDArray[Any]], restore: bool) -> Iterator[list[int]]:
        """The addresses of copies of flat arrays. `restore` copies writeable ones back."""
        ranges = {at: (a.ctypes.data, a.nbytes) for at, a in enumerate(arrays) if a.nbytes}
        with self._current(), ExitStack() as allocations:
            places = self._copy_in(ranges, allocations)
            yield [places.get(at, 0) for at in range(len(arrays))]
            for at, (start, size) in ranges.items():
                if restore and arrays[at].flags.writeable:
                    self.fetch(start, places[at], size, 0)

    def zero(self, address: int, size: int, stream: int) -> None:
        self._call("hipMemsetAsync", c_void_p(address), 0, c_size_t(size), c_void_p(stream))

    def fetch(self, host: int, address: int, size: int, stream: int) -> None:
        places = c_void_p(host), c_void_p(address)
        self._call("hipMemcpyAsync", *places, c_size_t(size), TO_HOST, c_void_p(stream))
        self.synchronize(stream)

    def synchronize(self, stream: int) -> None:
        self._call("hipStreamSynchronize", c_void_p(stream))

    def is_capturing(self, stream: int) -> bool:
        status = ctypes.c_int()
        if stream:
            self._call("hipStreamIsCapturing", c_void_p(stream), ctypes.byref(status))
        return bool(status.value)

    def _call(self, name: str, *arguments: Any) -> None:
        if self._hip.handle("hipGetDevice") == self.index:
            return self._hip.call(name, *arguments)
        with self._current():
            return self._hip.call(name, *arguments)

    @contextmanager
    def _current(self) -> Iterator[None]:
        before = self._hip.handle("hipGetDevice")
        self._hip.call("hipSetDevice", self.index)
        try:
            yield
        finally:
            self._hip.release("hipSetDevice", before)

"""One card in its primary context, which PyTorch and the CUDA runtime share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from treadle.cuda.driver.functions import Function
from treadle.cuda.driver.library import CudaError, bindings, call
from treadle.gpu.staging import stretches

if TYPE_CHECKING:
    from numpy.typing import NDArray


def card_at(index: int | None = None) -> Card:
    """The card with this number. By default, that of this thread's context, or else the first."""
    if index is None:
        index = int(call("cuCtxGetDevice")) if int(call("cuCtxGetCurrent")) else 0
    return _card(index)


class Card:
    """`chip` is such as `sm_90`. Sizes are in bytes.

    `shared_limit` is the most shared memory that a block can opt in to. A stream is its handle,
    and 0 is the default one.
    """

    def __init__(self, index: int) -> None:
        count = call("cuDeviceGetCount")
        if not 0 <= index < count:
            raise CudaError(f"there is no NVIDIA GPU {index}; this machine has {count}")
        self.index = index
        self._device = device = call("cuDeviceGet", index)
        name = call("cuDeviceGetName", 256, device)
        self.product: str = name.partition(b"\0")[0].decode(errors="replace")
        major, minor = (self.attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.chip = f"sm_{major}{minor}"
        self.shared_limit = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self.memory_size: int = call("cuDeviceTotalMem", device)
        self.context = int(call("cuDevicePrimaryCtxRetain", device))
        self._modules: dict[bytes, Any] = {}

    def attribute(self, name: str) -> int:
        """One of the driver's `CU_DEVICE_ATTRIBUTE_` facts, by the rest of its name."""
        which = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", which, self._device))

    @contextmanager
    def current(self) -> Iterator[None]:
        """Makes this card the thread's. If it had another, it gets that back."""
        before = int(call("cuCtxGetCurrent"))
        if before != self.context:
            call("cuCtxSetCurrent", self.context)
        try:
            yield
        finally:
            if before not in (0, self.context):
                bindings().cuCtxSetCurrent(before)

    def call(self, name: str, *arguments: Any) -> Any:
        """Any function of the driver, in this card's context."""
        with self.current():
            return call(name, *arguments)

    def function(self, image: bytes, name: str, formats: Sequence[str] | None = None) -> Function:
        """A kernel of a cubin or fatbin. `formats` are as `Function` describes.

        The image stays loaded, since a queued launch or a captured graph may need it at any time.
        """
        with self.current():
            if image not in self._modules:
                self._modules[image] = call("cuModuleLoadData", image)
            handle = call("cuModuleGetFunction", self._modules[image], name.encode())
            return Function(self, handle, name, formats)

    def synchronize(self, stream: int = 0) -> None:
        self.call("cuStreamSynchronize", stream)

    @contextmanager
    def allocation(self, size: int) -> Iterator[int]:
        """The address of unset memory, which is aligned to 256 bytes."""
        address = int(self.call("cuMemAlloc", max(size, 1)))
        try:
            yield address
        finally:
            with self.current():
                bindings().cuMemFree(address)  # After a fault this fails too, and says no more.

    @contextmanager
    def staged(
        self, arrays: Sequence[NDArray[Any]], stream: int = 0, restore: bool = True
    ) -> Iterator[list[int]]:
        """The addresses of copies of contiguous host arrays; 0 for an empty one.

        At the end it waits for the stream and, with `restore`, copies back the writeable ones.
        """
        ranges = {at: (a.ctypes.data, a.nbytes) for at, a in enumerate(arrays) if a.nbytes}
        addresses = [0] * len(arrays)
        with self.current(), ExitStack() as allocations:
            for start, size, lead, members in stretches(ranges):
                base = allocations.enter_context(self.allocation(lead + size))
                call("cuMemcpyHtoDAsync", base + lead, start, size, stream)
                for at, offset in members.items():
                    addresses[at] = base + offset
            yield addresses
            call("cuStreamSynchronize", stream)
            for at, (start, size) in ranges.items():
                if restore and arrays[at].flags.writeable:
                    call("cuMemcpyDtoH", start, addresses[at], size)

    def time(self, work: Callable[[], object], stream: int = 0) -> int:
        """The nanoseconds that the card spends between two events, around what `work` queues."""
        with self.current(), ExitStack() as events:
            start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
            for event in start, end:
                events.callback(bindings().cuEventDestroy, event)
            call("cuEventRecord", start, stream)
            work()
            call("cuEventRecord", end, stream)
            call("cuEventSynchronize", end)
            return round(float(call("cuEventElapsedTime", start, end)) * 1e6)


_card = cache(Card)

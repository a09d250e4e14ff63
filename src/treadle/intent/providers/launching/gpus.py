"""What runs a `Binary`: an NVIDIA card, an AMD card, or the emulator.

An address is whatever `allocation` and `staged` give, and takes only the addition of an offset.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from ctypes import addressof, c_int32, memmove
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from treadle.cuda.driver import CudaError, card_at
from treadle.devices.names import EMULATOR, HARDWARE, identity
from treadle.intent.interface.tensors import CUDA, Place
from treadle.intent.providers.launching.backend import Binary
from treadle.support.errors import Error

if TYPE_CHECKING:
    from treadle.amdgpu.hip.streams import StreamCard

# Takes a grid, a block, a value for each slot, the shared bytes and a stream.
Launch = Callable[[Sequence[int], Sequence[int], Sequence[Any], int, int], None]


class Gpu(Hashable, Protocol):
    """A stream is its handle, and 0 is the default one."""

    chip: str
    is_emulated: bool

    def describe(self) -> dict[str, Any]: ...

    def load(self, binary: Binary) -> Launch: ...

    def allocation(self, size: int) -> AbstractContextManager[Any]: ...

    def staged(
        self, arrays: Sequence[NDArray[np.uint8]], restore: bool
    ) -> AbstractContextManager[list[Any]]:
        """Where the kernel finds host bytes. With `restore`, writeable ones get its changes."""

    def zero(self, address: Any, size: int, stream: int) -> None: ...

    def fetch(self, host: int, address: Any, size: int, stream: int) -> None:
        """Copies to the host, when the stream's work so far is done."""

    def synchronize(self, stream: int) -> None: ...

    def is_capturing(self, stream: int) -> bool: ...


def word_at(gpu: Gpu, address: Any, stream: int) -> int:
    word = c_int32()
    gpu.fetch(addressof(word), address, 4, stream)
    return word.value


def gpu_at(place: Place) -> Gpu:
    return _Nvidia(place.number) if place.kind == CUDA else _Amd(place.number)


def gpu_for(chip: str | None) -> Gpu:
    """For arrays on the host. With no chip named, it is the card that is present."""
    from treadle.amdgpu.hip import HipError, has_card

    if chip and chip.startswith("sm_"):
        return _Nvidia(None)
    with suppress(CudaError):
        if chip is None:
            return _Nvidia(None)
    with suppress(HipError):
        if has_card() and runs_on(chip or "", (card := _Amd(None)).chip):
            return card
    if chip is None:
        raise Error(
            "error: no GPU can be used here (treadle doctor says why); name a chip to run on the "
            "emulator, as in triton:gfx1201"
        )
    if chip.startswith("gfx9"):
        raise Error(f"error: no {chip} can be used here, and the emulator runs gfx11 and gfx12")
    return _emulator(chip)


def gpu_named(device: str, chip: str) -> Callable[[], Gpu]:
    """What gives a device of `treadle.load`, which must suit the chip."""
    makers: dict[str, Callable[[], Gpu]] = {"cuda": partial(_Nvidia, None)}
    if not chip.startswith("sm_"):
        makers = {"amdgpu": partial(gpu_for, chip), HARDWARE: partial(_Amd, None)}
        makers[EMULATOR] = partial(_emulator, chip)
    if device not in list(makers):
        raise Error(f"error: code for {chip} runs on {' or '.join(makers)}, not on {device}")
    return makers[device]


def runs_on(chip: str, card: str) -> bool:
    """From sm_90 on, the code uses instructions of that very chip. An empty name suits all."""
    return chip in ("", card) or (chip[:4] == card[:4] == "sm_8" and chip <= card)


class _Nvidia:
    is_emulated = False

    def __init__(self, index: int | None) -> None:
        self._card = card = card_at(index)
        self.chip = card.chip
        self.allocation, self.synchronize = card.allocation, card.synchronize

    def describe(self) -> dict[str, Any]:
        return _described("cuda", "cuda", self._card, self.chip)

    def load(self, binary: Binary) -> Launch:
        formats = [slot.format for slot in binary.slots]
        return self._card.function(binary.image, binary.entry, formats).launch

    def staged(
        self, arrays: Sequence[NDArray[np.uint8]], restore: bool
    ) -> AbstractContextManager[list[Any]]:
        return self._card.staged(arrays, 0, restore)

    def zero(self, address: int, size: int, stream: int) -> None:
        self._card.call("cuMemsetD8Async", address, 0, size, stream)

    def fetch(self, host: int, address: int, size: int, stream: int) -> None:
        self._card.call("cuMemcpyDtoHAsync", host, address, size, stream)
        self.synchronize(stream)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream and int(self._card.call("cuStreamIsCapturing", stream)))


class _Amd:
    is_emulated = False

    def __init__(self, index: int | None) -> None:
        from treadle.amdgpu.hip.streams import StreamCard

        self._card: StreamCard = StreamCard(index)
        card = self._card
        self.chip, self.allocation, self.staged = card.processor, card.allocation, card.staged
        self.zero, self.fetch = card.zero, card.fetch
        self.synchronize, self.is_capturing = card.synchronize, card.is_capturing

    def describe(self) -> dict[str, Any]:
        return _described(HARDWARE, "amdgpu", self._card, self.chip)

    def load(self, binary: Binary) -> Launch:
        formats = [slot.format for slot in binary.slots]
        return self._card.function(binary.image, binary.entry, formats)


def _described(device: str, family: str, card: Any, chip: str) -> dict[str, Any]:
    fields = {"driver": family, "device_id": card.index, "processor": chip, "product": card.product}
    return identity(device, "cuda" if family == "cuda" else "hip", family) | fields


class _Emulator:
    """It works on the host's memory in place, and refuses an access outside an array's bytes."""

    is_emulated = True

    def __init__(self, chip: str) -> None:
        from treadle.amdgpu.chips import chip_named
        from treadle.devices.amdgpu import Amdgpu

        self.chip = chip
        self._device = Amdgpu(EMULATOR, chip_named(chip))
        self.describe = self._device.describe

    def load(self, binary: Binary) -> Launch:
        from treadle.amdgpu.objects import CodeObject

        code = CodeObject(binary.image, binary.entry)
        run = partial(self._device.runner(code.chip).launch, code, code.kernels[binary.entry])

        def launch(grid: Any, block: Any, values: Sequence[Any], shared: int, stream: int) -> None:
            arguments = [
                struct.pack(f"<{slot.format}", value) if isinstance(value, int | float) else value
                for slot, value in zip(binary.slots, values, strict=True)
            ]
            run(arguments, grid, block, shared)

        return launch

    @contextmanager
    def allocation(self, size: int) -> Iterator[Any]:
        with self.staged([np.full(size, 0xA5, np.uint8)], False) as (address,):
            yield address

    @contextmanager
    def staged(self, arrays: Sequence[NDArray[np.uint8]], restore: bool) -> Iterator[list[Any]]:
        from treadle.amdgpu.runner import Pointer

        yield [Pointer(array) for array in arrays]

    def zero(self, address: Any, size: int, stream: int) -> None:
        address.array[address.offset :][:size] = 0

    def fetch(self, host: int, address: Any, size: int, stream: int) -> None:
        memmove(host, address.array.ctypes.data + address.offset, size)

    def synchronize(self, stream: int) -> None:
        """A launch returns when it is done."""

    def is_capturing(self, stream: int) -> bool:
        return False


_emulator = cache(_Emulator)  # So that it announces itself once.

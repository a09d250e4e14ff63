"""Runs kernels on HIP's current device. Host arrays are copied there and back at each launch."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import addressof, c_size_t, c_void_p
from weakref import WeakKeyDictionary, finalize

from treadle.amdgpu.chips import CHIPS, processor_of
from treadle.amdgpu.hip.library import Hip, HipError
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.amdgpu.runner import Checked, Triple, pack_kernarg
from treadle.gpu.staging import stretches

# hipDeviceProp_tR0600 starts with the product's name, and has the target id at this offset.
_PROPERTIES_SIZE, _TARGET_OFFSET = 1472, 1160
_TO_DEVICE, TO_HOST = 1, 2
_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3


class Card:
    """A `Runner`. `product` is the card's name, and `processor` its chip's."""

    def __init__(self, index: int | None = None) -> None:
        self._hip = hip = Hip()
        self.index = hip.handle("hipGetDevice") if index is None else index
        properties = ctypes.create_string_buffer(_PROPERTIES_SIZE)
        hip.call("hipGetDevicePropertiesR0600", properties, self.index)
        self.product = properties.value.decode(errors="replace")
        target = properties.raw[_TARGET_OFFSET:].partition(b"\0")[0]
        self.processor = processor_of(target.decode(errors="replace"))
        self._modules: WeakKeyDictionary[CodeObject, int] = WeakKeyDictionary()

    def launch(
        self,
        code_object: CodeObject,
        kernel: KernelCode,
        arguments: Sequence[Checked],
        grid: Triple,
        block: Triple,
        shared: int = 0,
    ) -> None:
        """Bytes in place of a buffer are the address of memory that is on the card already."""
        hip = self._hip
        if any(slot.kind == "dynamic_shared_pointer" for slot in kernel.arguments):
            raise HipError(f"{kernel.name} takes an OpenCL local pointer, which HIP cannot pass")
        module = self._module(code_object)
        function = hip.handle("hipModuleGetFunction", module, kernel.name.encode())
        arrays = {at: value for at, value in enumerate(arguments) if not isinstance(value, bytes)}
        ranges = {at: (a.ctypes.data, a.nbytes) for at, a in arrays.items() if a.nbytes}
        with ExitStack() as allocations:
            places = self._copy_in(ranges, allocations)
            values = [
                value if isinstance(value, bytes) else places.get(at, 0)
                for at, value in enumerate(arguments)
            ]
            segment = ctypes.create_string_buffer(pack_kernarg(kernel, values, grid, block, shared))
            size = c_size_t(max((slot.offset + slot.size for slot in kernel.arguments), default=0))
            fields = _BUFFER_POINTER, addressof(segment), _BUFFER_SIZE, addressof(size), _END
            extra = (c_void_p * len(fields))(*fields)
            hip.call("hipModuleLaunchKernel", function, *grid, *block, shared, None, None, extra)
            hip.call("hipDeviceSynchronize")
            for at, (start, length) in ranges.items():
                if arrays[at].flags.writeable:
                    hip.call("hipMemcpy", start, places[at], length, TO_HOST)

    def _module(self, code_object: CodeObject) -> int:
        if code_object not in self._modules:
            chip = code_object.chip
            if self.processor not in CHIPS or not chip.runs_on(CHIPS[self.processor]):
                raise HipError(
                    f"{code_object.path} is built for {chip.name}, but the card is a "
                    f"{self.processor}; amdgpu:emulator runs it without the card"
                )
            module = self._hip.handle("hipModuleLoadData", code_object.data)
            finalize(code_object, self._hip.release, "hipModuleUnload", module).atexit = False
            self._modules[code_object] = module
        return self._modules[code_object]

    def _copy_in(
        self, ranges: dict[int, tuple[int, int]], allocations: ExitStack
    ) -> dict[int, int]:
        """The device address of each range."""
        places: dict[int, int] = {}
        for start, size, lead, members in stretches(ranges):
            base = self._hip.handle("hipMalloc", lead + size)
            allocations.callback(self._hip.release, "hipFree", base)
            self._hip.call("hipMemcpy", base + lead, start, size, _TO_DEVICE)
            places |= {at: base + offset for at, offset in members.items()}
        return places

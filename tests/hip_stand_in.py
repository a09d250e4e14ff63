"""A libamdhip64 for machines with no card: real C symbols, with the emulator behind them.

Its memory is apart from the host's, and like HIP it fills in the hidden arguments itself.
"""

import subprocess
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    c_char_p,
    c_int,
    c_size_t,
    c_uint,
    c_void_p,
    cast,
    memmove,
    string_at,
)
from functools import partial
from shutil import which

import numpy as np
from witnesses import require

from treadle.amdgpu.emulator import Emulator
from treadle.amdgpu.objects import CodeObject
from treadle.amdgpu.runner import Pointer
from treadle.support.errors import Error

INVALID_VALUE, NO_DEVICE, LAUNCH_FAILURE = 1, 100, 719
OUT = POINTER(c_void_p)
CALLS = {
    "hipInit": [c_uint],
    "hipGetDevice": [POINTER(c_int)],
    "hipGetDevicePropertiesR0600": [c_void_p, c_int],
    "hipModuleLoadData": [OUT, c_void_p],
    "hipModuleGetFunction": [OUT, c_void_p, c_char_p],
    "hipModuleUnload": [c_void_p],
    "hipMalloc": [OUT, c_size_t],
    "hipFree": [c_void_p],
    "hipMemcpy": [c_void_p, c_void_p, c_size_t, c_int],
    "hipModuleLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, OUT, OUT],
    "hipDeviceSynchronize": [],
    "hipSetDevice": [c_int],
    "hipMemsetAsync": [c_void_p, c_int, c_size_t, c_void_p],
    "hipMemcpyAsync": [c_void_p, c_void_p, c_size_t, c_int, c_void_p],
    "hipStreamSynchronize": [c_void_p],
    "hipStreamIsCapturing": [c_void_p, POINTER(c_int)],
}
_C_TYPES = {c_uint: "unsigned", c_int: "int", c_size_t: "unsigned long"}
_ERROR_NAMES = """const char *hipGetErrorName(int e) {
  return e == 100 ? "hipErrorNoDevice" : e == 719 ? "hipErrorLaunchFailure" : "hipErrorUnknown";
}"""


def build_library(folder):
    """Each function calls what `table` holds for it, and succeeds if that is nothing."""
    require(which("cc"), "a C compiler")
    lines = [f"void *table[{len(CALLS)}];", _ERROR_NAMES]
    for at, (name, types) in enumerate(CALLS.items()):
        declared = ", ".join(f"{_C_TYPES.get(t, 'void *')} a{n}" for n, t in enumerate(types))
        call = (
            f"((int (*)({declared}))table[{at}])({', '.join(f'a{n}' for n in range(len(types)))})"
        )
        lines.append(f"int {name}({declared}) {{ return table[{at}] ? {call} : 0; }}")
    (folder / "hip.c").write_text("\n".join(lines))
    path = folder / "libstand_in.so"
    subprocess.run(["cc", "-shared", "-fPIC", folder / "hip.c", "-o", path], check=True)
    return str(path)


class StandIn:
    def __init__(self, path, target="gfx1201"):
        self.target = target
        self.status = 0  # Once it is not 0, every call fails with it.
        self.memory, self.modules, self.functions, self.queue = {}, [], [], []
        self.streams, self.waits = [], 0
        self.graph = None  # While it is a list, work goes there and not to the queue.
        self._table = (c_void_p * len(CALLS)).in_dll(CDLL(path), "table")
        self._callbacks = [CFUNCTYPE(c_int, *CALLS[name])(self._guarded(name)) for name in CALLS]
        self._table[:] = [cast(callback, c_void_p) for callback in self._callbacks]

    def close(self):
        self._table[:] = [None] * len(CALLS)

    def _guarded(self, name):
        def call(*arguments):
            try:
                return self.status or getattr(self, name)(*arguments) or 0
            except (AssertionError, LookupError):
                return INVALID_VALUE

        return call

    def _from(self, address):
        """The place of a device address in its allocation."""
        for base, block in reversed(self.memory.items()):
            if 0 <= address - base < block.size:
                return Pointer(block, address - base)
        raise LookupError(address)

    def hipInit(self, flags):
        assert flags == 0

    def hipGetDevice(self, out):
        out[0] = 0

    def hipGetDevicePropertiesR0600(self, out, device):
        memmove(
            out, (b"Stand-in".ljust(1160, b"\0") + self.target.encode()).ljust(1472, b"\0"), 1472
        )

    def hipModuleLoadData(self, out, image):
        header = string_at(image, 64)  # HIP is given no size, and takes it from the section table.
        size = int.from_bytes(header[40:48], "little") + 64 * int.from_bytes(
            header[60:62], "little"
        )
        self.modules.append(CodeObject(string_at(image, size)))
        out[0] = len(self.modules)

    def hipModuleGetFunction(self, out, module, name):
        code = self.modules[module - 1]
        self.functions.append((code, code.kernels[name.decode()]))
        out[0] = len(self.functions)

    def hipModuleUnload(self, module):
        return 0

    def hipMalloc(self, out, size):
        out[0] = base = max(0x7E0000 << 32, *self.memory, 0) + (1 << 32)
        self.memory[base] = np.full(size, 0xCD, "u1")

    def hipFree(self, address):
        del self.memory[address]

    def hipMemcpy(self, target, source, size, kind):
        place = self._from({1: target, 2: source}[kind])
        block = place.array[place.offset :]
        assert size <= block.size and not self.queue
        memmove(*((block.ctypes.data, source) if kind == 1 else (target, block.ctypes.data)), size)

    def hipModuleLaunchKernel(self, function, *rest):
        *shape, shared, stream, parameters, extra = rest
        code, kernel = self.functions[function - 1]
        assert bool(parameters) != bool(extra) and all(shape)
        if extra:
            assert (extra[0], extra[2], extra[4]) == (1, 2, 3)
            segment = string_at(extra[1], c_size_t.from_address(extra[3]).value)
        arguments = []
        for at, slot in enumerate(kernel.arguments):
            value = segment[slot.offset :] if extra else string_at(parameters[at], slot.size)
            value = value[: slot.size]
            assert len(value) == slot.size
            if slot.is_buffer:
                address = int.from_bytes(value, "little")
                value = self._from(address) if address > 256 else np.empty(0, "u1")
            arguments.append(value)
        launch = code, kernel, arguments, tuple(shape[:3]), tuple(shape[3:]), shared
        self._queue(partial(Emulator().launch, *launch), stream)

    def hipDeviceSynchronize(self):
        assert self.graph is None
        self.waits += 1
        try:
            while self.queue:
                self.queue.pop(0)()
        except Error:
            self.status = LAUNCH_FAILURE
        return self.status

    def hipSetDevice(self, device):
        assert device == 0

    def hipMemsetAsync(self, address, byte, size, stream):
        place = self._from(address)
        self._queue(partial(place.array[place.offset :][:size].fill, byte), stream)

    def hipMemcpyAsync(self, target, source, size, kind, stream):
        return self.hipDeviceSynchronize() or self.hipMemcpy(target, source, size, kind)

    def hipStreamSynchronize(self, stream):
        return self.hipDeviceSynchronize()

    def hipStreamIsCapturing(self, stream, out):
        out[0] = self.graph is not None

    def _queue(self, work, stream):
        self.streams.append(stream or 0)
        (self.queue if self.graph is None else self.graph).append(work)

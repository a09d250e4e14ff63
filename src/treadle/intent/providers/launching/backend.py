"""What a GPU provider gives the code that launches its kernels."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from treadle.intent.gpu.ops import Capabilities
from treadle.intent.kir.ops import Parameter
from treadle.ir.core import Op
from treadle.support.errors import Error

VECTOR = 16  # The bytes of a thread's widest access.

# By `struct`. The floats that it lacks go as their bits.
_FORMATS = {"bool": "?", "index": "q", "f16": "e", "f32": "f", "f64": "d", "bf16": "H"}
_FORMATS |= {"f8e4m3fn": "B", "f8e5m2": "B", "i8": "b", "i16": "h", "i32": "i", "i64": "q"}
_FORMATS |= {"u8": "B", "u16": "H", "u32": "I", "u64": "Q"}


class Alignment(NamedTuple):
    """What code may assume beyond its program's `Variant`.

    Each parameter among `views` has elements and a unit axis. Its address and its other strides are
    positive multiples of `VECTOR` bytes. `multiples` has a factor of each dimension. No parameter
    among `forward` has a negative stride.
    """

    views: tuple[int, ...]
    multiples: tuple[int, ...]
    forward: tuple[int, ...] = ()


class Slot(NamedTuple):
    """One argument of the machine code. `format` is `struct`'s, with any padding.

    | `kind` | Holds |
    |---|---|
    | `dimension` | The dimension `position`. |
    | `scalar`, `address` | The parameter `position`, or the address of its first element. |
    | `extent`, `stride` | That parameter's, in elements, along `axis`. |
    | `size` | That parameter's count of elements. |
    | `buffer`, `length` | The address and the element count of the buffer `position`. |
    | `status` | The address of the status word. |
    | `scratch` | The address of the instances' `scratch` bytes. |
    | `spare` | The address of 16 bytes that the code may write and never reads. |
    | `number` | `position` itself. |
    """

    kind: str
    format: str
    position: int = 0
    axis: int = 0


class Binary(NamedTuple):
    """A cubin or an HSACO. An instance has `threads`, `shared` bytes and global `scratch` bytes.

    Each thread has `spilled` so many bytes of registers, where that may hold up a loop.
    """

    image: bytes
    entry: str
    slots: tuple[Slot, ...]
    threads: int
    shared: int = 0
    scratch: int = 0
    spilled: int = 0


class TooLarge(Error):
    """A configuration needs more than the chip has."""


class Backend(Protocol):
    """A provider for one chip, such as `sm_90`. `identity` has all that its compiler depends on."""

    name: str
    chip: str
    capabilities: Capabilities

    def identity(self) -> str: ...

    def candidates(self, kernel: Op) -> list[dict[str, int]]:
        """Configurations worth timing, with `{}` first."""

    def source(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> str: ...

    def compile(self, program: Op, alignment: Alignment, config: Mapping[str, int]) -> Binary: ...


def scalar_format(parameter: Parameter) -> str:
    return _FORMATS[parameter.dtype]

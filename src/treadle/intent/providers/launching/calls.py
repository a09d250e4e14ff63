"""One launch of machine code, with all but the addresses and the free scalars worked out."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.launch import Launch, Plan
from treadle.intent.interface import trials
from treadle.intent.interface.binding import Bound, Signature, is_written, numpy_dtype
from treadle.intent.kir.ops import Parameter
from treadle.intent.providers.launching.arrays import Remote, callers_stream, remote
from treadle.intent.providers.launching.backend import VECTOR, Alignment, Binary, scalar_format
from treadle.intent.providers.launching.gpus import Gpu, word_at
from treadle.intent.providers.launching.variants import strides_of, views_of
from treadle.ir.core import Op
from treadle.loom.numbers import narrow
from treadle.loom.types import SCALARS
from treadle.support.elf import aligned
from treadle.support.errors import Error

_GRANULE = 256
_LOOM_FLOATS = {name.lower(): type for name, type in SCALARS.items() if type.family == "float"}


class Executable(NamedTuple):
    """Of `program` only the attributes, the host's region and the buffers are needed."""

    program: Op
    plan: Plan
    alignment: Alignment
    binary: Binary


def plan_arguments(bound: Bound) -> list[Any]:
    return [*bound.dimensions, *(None if isinstance(x, np.ndarray) else x for x in bound.arguments)]


def packable(parameter: Parameter, number: int | float) -> int | float:
    """A checked scalar as `scalar_format` takes it."""
    type = _LOOM_FLOATS.get(parameter.dtype.removesuffix("fn"))
    if type is None:
        return number
    rounded = narrow(np.array(number, np.float64), type)
    is_bits = scalar_format(parameter) in "BH"
    return int(rounded.view(f"u{type.bytes}")) if is_bits else float(rounded)


def free_scalars(program: Op) -> list[int]:
    """The parameters that `struct` checks and converts, and that do not change the launch."""
    host = gpu.host_of(program)
    read = {value for op in host.ops for inner in op.walk() for value in inner.uses()}
    values = host.args[len(program["dimensions"]) :]
    return [
        at
        for at, parameter in enumerate(program["parameters"])
        if not parameter.access and values[at] not in read and numpy_dtype(parameter).kind in "iuf"
        if not parameter.dtype.startswith(("f8", "bf"))
    ]


class Loaded:
    """An executable on one GPU."""

    def __init__(self, executable: Executable, device: Gpu) -> None:
        self.executable, self.gpu = executable, device
        self.launch = device.load(executable.binary)
        self.free = free_scalars(executable.program)
        self.has_status = any(slot.kind == "status" for slot in executable.binary.slots)
        self.graph_status: Any = None  # A tensor, for the launches that a graph replays.
        self.is_in_graph = False


class Call:
    """`live` has the address of each view, and then each of the `free` scalars."""

    def __init__(self, loaded: Loaded, bound: Bound, shape: Launch) -> None:
        self.loaded = loaded
        self._gpu, (program, _, _, binary) = loaded.gpu, loaded.executable
        self._parameters: Sequence[Parameter] = program["parameters"]
        self._is_empty = not shape.instances
        self._grid, self._block = (shape.instances, 1, 1), (binary.threads, 1, 1)
        self._shared = binary.shared
        if shape.instances * binary.threads >= 2**32 and not self._gpu.chip.startswith("sm_"):
            raise Error(f"error: {self._gpu.chip} cannot launch {shape.instances} programs at once")
        places = self._lay_out(program, binary, shape)
        views = views_of(bound)
        live = {at: position for position, at in enumerate([*views, *loaded.free])}
        strides = {at: strides_of(view, program["unit"][at]) for at, view in views.items()}
        self._fixed: list[Any] = []
        self._offsets = list(places.values())
        order = []
        for kind, _, at, axis in binary.slots:
            if kind == "address" or (kind == "scalar" and at in live):
                order.append(live[at])
            elif (kind, at) in places:
                order.append(len(live) + list(places).index((kind, at)))
            else:
                order.append(len(live) + len(places) + len(self._fixed))
                self._fixed.append(self._known(kind, at, axis, bound, strides, shape))
        self._pick = picker(order)

    def queue(self, live: Sequence[Any], stream: int, workspace: Any = 0, status: Any = 0) -> None:
        """The status word is the workspace's first, unless another is given."""
        if self._is_empty:
            return
        places: Sequence[Any] = ()
        if self._size:
            places = [status or workspace, *(workspace + offset for offset in self._offsets[1:])]
            if self._zeroed:
                self._gpu.zero(workspace, self._zeroed, stream)
        values = self._pick((*live, *places, *self._fixed))
        self.loaded.launch(self._grid, self._block, values, self._shared, stream)

    def on_stream(self, live: Sequence[Any], stream: int, like: Any) -> None:
        """For tensors such as `like`, whose allocator knows the stream and any graph."""
        if self._is_empty:
            return None
        if not self._size:
            values = self._pick((*live, *self._fixed))
            return self.loaded.launch(self._grid, self._block, values, self._shared, stream)
        torch = sys.modules["torch"]
        memory, loaded = like.new_empty(self._size, dtype=torch.uint8), self.loaded
        if not loaded.has_status:
            return self.queue(live, stream, memory.data_ptr())
        if self._gpu.is_capturing(stream):
            return self._capture(live, stream, memory.data_ptr())
        if loaded.graph_status is None:
            loaded.graph_status = like.new_zeros(VECTOR, dtype=torch.uint8)
        if loaded.is_in_graph:
            self._check(loaded.graph_status.data_ptr(), stream, "in the last replay of a graph")
        self.queue(live, stream, memory.data_ptr())
        return self._check(memory.data_ptr(), stream)

    def run(self, bound: Bound) -> None:
        views: list[Any] = list(views_of(bound).values())
        if (stream := callers_stream(views)) is not None:
            live = self._live(bound, [view.ctypes.data for view in views])
            return self.on_stream(live, stream, views[0].origin)
        written = trials.written(self._parameters, bound.arguments).values()
        is_staged = not self._gpu.is_emulated and not any(isinstance(x, Remote) for x in views)
        if is_staged and not all(view.flags.forc for view in written):
            # All bytes from the first element to the last come back, and the gaps are not ours.
            copies = trials.stand_ins(bound.arguments)
            for at, view in views_of(bound).items():
                if view.size:
                    copies[at][...] = view
            with self.resident(bound._replace(arguments=copies)) as launch:
                launch()
            results = trials.written(self._parameters, copies).values()
            for view, result in zip(written, results, strict=True):
                view[...] = result
            return None
        with self.resident(bound) as launch:
            return launch()

    @contextmanager
    def resident(self, bound: Bound, restore: bool = True) -> Iterator[Callable[..., None]]:
        """What launches, `count` times, and waits. Host arrays are on the GPU meanwhile."""
        views = views_of(bound)
        with ExitStack() as stack:
            addresses: list[Any] = [view.ctypes.data for view in views.values()]
            if not any(isinstance(view, Remote) for view in views.values()):
                spans = [self._span(at, view) for at, view in views.items()]
                starts = stack.enter_context(self._gpu.staged(spans, restore))
                addresses = [
                    start + (address - span.ctypes.data if span.size else 0)
                    for start, address, span in zip(starts, addresses, spans, strict=True)
                ]
            workspace = stack.enter_context(self._gpu.allocation(self._size)) if self._size else 0
            yield partial(self._finish, self._live(bound, addresses), workspace)

    def _span(self, at: int, view: NDArray[Any]) -> NDArray[np.uint8]:
        """All bytes from a host array's lowest to its highest."""
        low, high = byte_bounds(view) if view.size else (0, 0)
        parameter = self._parameters[at]
        if (
            self._gpu.is_emulated
            and is_written(parameter)
            and view.ctypes.data % view.itemsize == 0
        ):
            low, high = low & -4, aligned(high, 4)  # An atomic swaps the word of a narrow element.
        span = np.asarray(remote(low, [high - low], [1], np.dtype(np.uint8)))
        span.flags.writeable = is_written(parameter)
        return span

    def _finish(self, live: Sequence[Any], workspace: Any, count: int = 1) -> None:
        for _ in range(count):
            self.queue(live, 0, workspace)
        self._gpu.synchronize(0)
        if self.loaded.has_status and not self._is_empty:
            self._check(workspace, 0)

    def _capture(self, live: Sequence[Any], stream: int, workspace: int) -> None:
        """A replay cannot raise, so its word waits for the next call outside a graph."""
        loaded = self.loaded
        if loaded.graph_status is None:
            raise Error(
                f"error: {loaded.executable.program['symbol']} has run-time checks, so call it "
                "once with such arguments before a graph captures it"
            )
        loaded.is_in_graph = True
        self._gpu.zero(status := loaded.graph_status.data_ptr(), 4, stream)
        self.queue(live, stream, workspace, status)

    def _check(self, status: Any, stream: int, when: str = "") -> None:
        if word := word_at(self._gpu, status, stream):
            error = self.loaded.executable.plan.failure(word)
            if when:
                self._gpu.zero(status, 4, stream)
                error.notes = [*error.notes, (f"this happened {when}", None)]
            raise error

    def _live(self, bound: Bound, addresses: Sequence[Any]) -> list[Any]:
        scalars = (packable(self._parameters[at], bound.arguments[at]) for at in self.loaded.free)
        return [*addresses, *scalars]

    def _lay_out(self, program: Op, binary: Binary, shape: Launch) -> dict[tuple[str, int], int]:
        """The offset of each part of the workspace. What must start as zero comes first."""
        kinds = {slot.kind for slot in binary.slots}
        sizes = {("status", 0): 4 * ("status" in kinds)}
        buffers = list(enumerate(zip(gpu.buffers_of(program), shape.lengths, strict=True)))
        for zeroed in True, False:
            for at, (buffer, length) in buffers:
                if bool(buffer.zeroed) == zeroed:
                    sizes["buffer", at] = max(length, 1) * buffer.view.type.element.bytes
            if zeroed:
                self._zeroed = sum(aligned(size, _GRANULE) for size in sizes.values())
        sizes["spare", 0] = VECTOR * ("spare" in kinds)
        sizes["scratch", 0] = binary.scratch * shape.instances
        places, self._size = {}, 0
        for part, size in sizes.items():
            places[part] = self._size
            self._size += aligned(size, _GRANULE)
        return places if self._size else {}

    def _known(
        self, kind: str, at: int, axis: int, bound: Bound, strides: Any, shape: Launch
    ) -> int | float:
        match kind:
            case "dimension":
                return bound.dimensions[at]
            case "scalar":
                return packable(self._parameters[at], bound.arguments[at])
            case "extent":
                return int(bound.arguments[at].shape[axis])
            case "size":
                return int(bound.arguments[at].size)
            case "stride":
                return int(strides[at][axis])
            case "length":
                return int(shape.lengths[at])
        return at


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """`itemgetter`, with a sequence for a result however many there are."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def copy_to_host(device: Gpu, signature: Signature, bound: Bound) -> Bound:
    """The same call on host arrays with the same strides, alignment and overlaps."""
    views = views_of(bound)
    if not any(isinstance(view, Remote) for view in views.values()):
        return bound
    stream = callers_stream(views.values()) or 0
    copies = trials.stand_ins(bound.arguments)
    for at, view in views.items():
        if not view.size:
            copies[at] = np.empty(view.shape, view.dtype)
        elif signature.parameters[at].access != "out":
            low, high = byte_bounds(view)
            device.fetch(byte_bounds(copies[at])[0], low, high - low, stream)
    return bound._replace(arguments=copies)

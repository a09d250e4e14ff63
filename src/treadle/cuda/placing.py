"""A call's arguments on a card: arrays that are there stay put, and the host's are copied."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from treadle.cuda.driver import Card, Tensor, card_at, card_index, stream_for, tensor_of
from treadle.cuda.driver.tensors import torch_dtype, torch_stream
from treadle.loom.arguments import Parameter, bind, mark_written, scalar, suits, wrong_dtype
from treadle.support.errors import Error

_T = TypeVar("_T")


class Queue(NamedTuple):
    card: Card
    stream: int


class Span:
    """Bytes on a card, which slice like a flat array."""

    __slots__ = ("address", "queue", "size")

    def __init__(self, queue: Queue, address: int, size: int) -> None:
        self.queue, self.address, self.size = queue, address, size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> Span:
        start, stop, _ = part.indices(self.size)
        return Span(self.queue, self.address + start, max(stop - start, 0))

    def view(self, dtype: type[np.generic]) -> NDArray[Any]:
        """A copy on the host, once the queue's work is done."""
        copy, (card, stream) = np.empty(self.size, np.uint8), self.queue
        card.synchronize(stream)
        card.call("cuMemcpyDtoH", copy.ctypes.data, self.address, self.size)
        return copy.view(dtype)


def placed(
    card: Card,
    name: str,
    parameters: Sequence[Parameter],
    values: Sequence[Any],
    work: Callable[[Queue, list[Any]], _T],
) -> _T:
    """Calls `work` with the checked arguments, in which each array is a `Span`.

    It runs on the arrays' card, or else on `card`. If all arrays are PyTorch's and on that card, it
    is queued on PyTorch's current stream. Otherwise it has ended when this returns.
    """
    if usual := _of_torch(card, parameters, values):
        return work(*usual)
    bound, hosted, resident, indices = list(values), [], [], set()
    queue = None
    for at, (parameter, value) in enumerate(zip(parameters, values, strict=True)):
        if parameter.type is not None:
            bound[at] = scalar(parameter.name, parameter.type, value)
        elif type(value) is Span:
            queue = value.queue
        elif (index := card_index(value)) is None:
            hosted.append(at)
        else:
            resident.append(at)
            indices.add(index)
    if len(indices) > 1:
        raise Error(f"error: the arrays of {name} are on different cards, {sorted(indices)}")
    card = card_at(indices.pop()) if indices else card
    stream = stream_for([values[at] for at in resident], card.index)
    waits = queue is None and stream is None
    queue = queue or Queue(card, stream or 0)
    tensors = [_checked(name, parameters[at], values[at], stream) for at in resident]
    for at, tensor in zip(resident, tensors, strict=True):
        bound[at] = Span(queue, tensor.address, tensor.nbytes)
        if parameters[at].written:
            mark_written(values[at])
    if not hosted and not waits:
        return work(queue, bound)
    with ExitStack() as stack:
        wanted = [parameters[at] for at in hosted]
        arrays = stack.enter_context(bind(name, wanted, [values[at] for at in hosted]))
        for parameter, array in zip(wanted, arrays, strict=True):
            array.flags.writeable = parameter.written
        addresses = stack.enter_context(queue.card.staged(arrays, queue.stream))
        for at, address, array in zip(hosted, addresses, arrays, strict=True):
            bound[at] = Span(queue, address, array.nbytes)
        return work(queue, bound)


def _of_torch(
    card: Card, parameters: Sequence[Parameter], values: Sequence[Any]
) -> tuple[Queue, list[Any]] | None:
    """The short way, if there are arrays and each is a tensor on `card` that needs no remark."""
    torch = sys.modules.get("torch")
    if torch is None or torch.version.hip:
        return None
    bound: list[Any] = []
    written, queue = [], None
    for (name, type, writes, elements), x in zip(parameters, values, strict=True):
        if type is not None:
            bound.append(scalar(name, type, x))
            continue
        if not (isinstance(x, torch.Tensor) and x.is_cuda and x.get_device() == card.index):
            return None
        is_plain = x.layout is torch.strided and not (x.is_neg() or x.is_conj())
        if not (is_plain and x.is_contiguous() and suits(torch_dtype(x.dtype), elements)):
            return None
        queue = queue or Queue(card, torch_stream(card.index))
        bound.append(Span(queue, x.data_ptr(), x.nbytes))
        written += [x] * writes
    for x in written:
        mark_written(x)
    return queue and (queue, bound)


def _checked(kernel: str, parameter: Parameter, value: Any, stream: int | None) -> Tensor:
    tensor = tensor_of(parameter.name, value, stream)
    if not suits(tensor.dtype, parameter.elements):
        raise wrong_dtype(kernel, parameter, tensor.dtype)
    if not tensor.is_contiguous:
        raise Error(f"error: argument '{parameter.name}' is on the card, so it must be contiguous")
    if parameter.written and not tensor.writeable:
        raise Error(f"error: argument '{parameter.name}' is read-only, but the kernel may write it")
    return tensor

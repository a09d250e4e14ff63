"""The quick way from PyTorch's tensors on a GPU to a launch.

A call is checked in full the first time. After that, all that the checks looked at makes a key, and
the key gives the launch. Whatever is unusual, or wrong, goes the long way.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import methodcaller, or_
from typing import Any, NamedTuple

from numpy.lib.array_utils import byte_bounds

from treadle.intent.interface.binding import Bound, Signature, is_written
from treadle.intent.interface.tensors import place_of
from treadle.intent.providers.launching.backend import VECTOR, scalar_format
from treadle.intent.providers.launching.calls import Call, picker
from treadle.intent.providers.launching.variants import related_pairs, views_of
from treadle.loom.arguments import is_tensor

_MOST = 4096  # Keys that are kept.
_ADDRESS = methodcaller("data_ptr")
_MISSES = (KeyError, AttributeError, TypeError, RuntimeError, OverflowError, struct.error)
_NUMBERS = (int, float, bool)


class _Layout(NamedTuple):
    """Two views of `pairs` may overlap if the second's address less the first's is in the range.

    `fixed` and `free` pick the scalars of those kinds, and `fits` refuses a free one too large.
    """

    card: int
    pairs: list[tuple[int, int, int, int]]
    fixed: Callable[[Sequence[Any]], Sequence[Any]]
    free: Callable[[Sequence[Any]], Sequence[Any]]
    fits: Callable[..., object]
    calls: dict[Hashable, Call]


def _key_of(parameters: Sequence[Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """What picks the views from a call's values, and what gives a key for both."""
    views = picker([at for at, each in enumerate(parameters) if each.access])

    def key(values: Sequence[Any], tensors: Sequence[Any]) -> Hashable:
        facts: list[Any] = [*map(type, values)]
        for each in tensors:
            facts += each.shape, each.stride(), each.dtype, each.device
            facts += each.requires_grad, each.is_neg()
        return tuple(facts)

    return views, key


def _is_usual(parameters: Sequence[Any], values: Sequence[Any]) -> bool:
    return any(parameter.access for parameter in parameters) and all(
        is_tensor(value) and place_of(value) if parameter.access else type(value) in _NUMBERS
        for parameter, value in zip(parameters, values, strict=True)
    )


class Shortcut:
    """`prepare` gives the launch for a checked call, if it may be kept. `execute` does a call."""

    def __init__(
        self,
        signature: Signature,
        prepare: Callable[[Bound], Call | None],
        execute: Callable[..., None],
    ) -> None:
        self._signature, self._prepare, self._execute = signature, prepare, execute
        self._layouts: dict[Hashable, _Layout] = {}
        self._outputs: dict[Hashable, list[tuple[Any, ...]]] = {}
        self._torch: Any = None

    def call(self, otherwise: Callable[..., None]) -> Callable[..., None]:
        parameters, layouts = self._signature.parameters, self._layouts
        count, (views, key_of) = len(parameters), _key_of(parameters)
        written = picker([at for at, each in enumerate(parameters) if is_written(each)])

        def call(*values: Any, **named: Any) -> None:
            if named or len(values) != count:
                return otherwise(*values, **named)
            tensors, torch = views(values), self._torch
            try:
                key = key_of(values, tensors), torch.is_grad_enabled()
                card, pairs, fixed, free, fits, calls = layouts[key]
                fits(*(scalars := free(values)))
                addresses = [*map(_ADDRESS, tensors)]
                found: Call | None = calls[_placement(addresses, pairs, fixed(values))]
            except _MISSES:
                found = None
            if found is None:
                if _is_usual(parameters, values):
                    self._learn(values, tensors, key_of)
                return otherwise(*values)
            for tensor in written(values):
                torch.autograd.graph.increment_version(tensor)
            stream = torch._C._cuda_getCurrentRawStream(card)
            return found.on_stream((*addresses, *scalars), stream, tensors[0])

        return call

    def run(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        signature, known = self._signature, self._outputs
        count, (views, key_of) = len(signature.inputs), _key_of(signature.inputs)
        declared = [*signature.inputs, *signature.outputs]
        arranged = picker(list(map(declared.index, signature.parameters)))
        call = self.call(self._execute)

        def run(*inputs: Any, **named: Any) -> Any:
            if named or len(inputs) != count:
                return otherwise(*inputs, **named)
            tensors = views(inputs)
            try:
                wanted = known.get(key_of(inputs, tensors))
            except _MISSES:
                wanted = None
            if wanted is None:
                results = otherwise(*inputs)
                if _is_usual(signature.inputs, inputs):
                    made = results if isinstance(results, tuple) else [results]
                    layouts = [(x.shape, x.stride(), x.dtype) for x in made if x is not None]
                    _keep(known, key_of(inputs, tensors), layouts)
                return results
            new = tensors[0].new_empty_strided
            outputs = [new(shape, strides, dtype=dtype) for shape, strides, dtype in wanted]
            call(*arranged((*inputs, *outputs)))
            return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

        return run

    def _learn(self, values: Sequence[Any], tensors: Sequence[Any], key_of: Any) -> None:
        signature, self._torch = self._signature, sys.modules["torch"]
        bound = signature.bind(values)
        if (found := self._prepare(bound)) is None:
            return
        views = views_of(bound)
        order = list(views)
        reach = {
            at: [edge - view.ctypes.data for edge in byte_bounds(view)]
            for at, view in views.items()
        }
        pairs = [
            (order.index(a), order.index(b), reach[a][0] - reach[b][1], reach[a][1] - reach[b][0])
            for a, b in related_pairs(signature, order)
        ]
        free = found.loaded.free
        fixed = picker([at for at in range(len(values)) if at not in views and at not in free])
        key = key_of(values, tensors), self._torch.is_grad_enabled()
        fits = struct.Struct("<" + "".join(scalar_format(signature.parameters[at]) for at in free))
        layout = self._layouts.get(key)
        if layout is None or list(layout.free(range(len(values)))) != free:
            layout = _Layout(tensors[0].get_device(), pairs, fixed, picker(free), fits.pack, {})
            _keep(self._layouts, key, layout)
        _keep(layout.calls, _placement([*map(_ADDRESS, tensors)], pairs, fixed(values)), found)


def _placement(
    addresses: Sequence[int], pairs: Sequence[tuple[int, int, int, int]], fixed: Sequence[Any]
) -> Hashable:
    """What the launch depends on beyond the layout. Unlike `==`, `repr` tells 0.0 from -0.0."""
    found: Hashable = repr(fixed) if fixed else None
    if reduce(or_, addresses) % VECTOR:
        found = found, *[address % VECTOR for address in addresses]
    for first, second, low, high in pairs:
        if low < addresses[second] - addresses[first] < high:
            found = found, (first, second, addresses[second] - addresses[first])
    return found


def _keep(known: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    if len(known) >= _MOST:
        known.clear()
    known[key] = value

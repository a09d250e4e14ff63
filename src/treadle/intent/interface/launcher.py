"""The tables that drive the native boundary of one Python kernel, and the builtins over them.

No lock is needed: the list of variants only grows, and one that two threads both add is harmless.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treadle.codegen.services import SIZE_CLASSES
from treadle.cpu.runtime import layout
from treadle.cpu.runtime.layout import Access, Foreign, Kind, Mode, Row, Rule
from treadle.cpu.runtime.loader import new_builtin
from treadle.cpu.runtime.workers import runtime
from treadle.intent.cpu.entry import Variant
from treadle.intent.interface.binding import (
    Bound,
    Signature,
    integer_range,
    is_written,
    numpy_dtype,
)
from treadle.intent.interface.code import Code
from treadle.intent.interface.compiled import Runner
from treadle.intent.kir.ops import Parameter
from treadle.loom.arguments import DL_KINDS, NARROW_FLOATS, capsule_pointer

# Positions in NumPy's C API (`__multiarray_api.h`), and in a `DLPackExchangeAPI` (`dlpack.h`).
_NEW_FROM_DESCR, _SET_BASE_OBJECT = 94, 282
_DL_MAJOR, _DL_TO_OBJECT, _DL_FROM_OBJECT = 1, 4, 5

Ranges = Sequence[tuple[int, int]]
# The code for a variant and a call, with the range of each dimension that it serves, if not all.
Supplier = Callable[[Variant, Bound], tuple[Code, Ranges | None]]


class Launcher(Runner):
    """Runs calls of one kernel on the CPU, and asks `supply` for the variants that it lacks."""

    def __init__(self, signature: Signature, supply: Supplier) -> None:
        _introduce_numpy()
        self._signature = signature
        self._supply = supply
        self.device: dict[str, Any] = {}  # Where its description differs from that of `cpu`.
        self._kept: list[object] = []  # Whatever the tables point to.
        self._rows: list[NDArray[np.int64]] = []
        self._table = self._describe()
        self._probe = self.builtin(Mode.PROBE, _disagree)
        self._checked = self.builtin(Mode.CHECKED, _disagree)

    def builtin(self, mode: Mode, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        state = np.array([self._table.ctypes.data, mode], np.int64), otherwise, self
        made: Callable[..., Any] = new_builtin(runtime()["dispatcher"], state, None)
        return made

    def describe(self) -> dict[str, Any]:
        return super().describe() | self.device

    def ready(self, bound: Bound) -> None:
        """Makes sure that the variant for this call is there."""
        runtime()  # A forked child has no workers yet.
        if hasattr(sys.modules.get("torch"), "Tensor"):
            _introduce_torch()
        key = self._probe(*bound.arguments)
        if key is not None:
            self._add(memoryview(key).cast("q").tolist(), bound)

    def launch(self, bound: Bound) -> Callable[[], None]:
        return partial(self._checked, *bound.arguments)

    def _add(self, key: list[int], bound: Bound) -> None:
        count = len(self._signature.parameters)
        units, overlaps = list(map(_choose, self._signature.parameters, key)), key[count:]
        variant = Variant(
            tuple(unit.bit_length() - 2 if unit > 1 else None for unit in units),
            tuple((*divmod(overlap >> 1, count), bool(overlap & 1)) for overlap in overlaps),
        )
        code, ranges = self._supply(variant, bound)
        self._kept.append(code)
        fields = {
            Row.MAIN: code.main,
            Row.FAIL: id(code.fail),
            Row.TIMES: self._store([0] * SIZE_CLASSES),
            Row.RANGES: self._store(ranges) if ranges else 0,
            Row.OVERLAPS: len(overlaps),
        }
        head = [fields.get(field, 0) for field in Row if field < Row.KEY]
        self._rows.append(np.array(head + units + overlaps, np.int64))
        for row, following in pairwise(self._rows):
            row[Row.NEXT] = following.ctypes.data
        self._table[layout.Signature.VARIANTS] = self._rows[0].ctypes.data

    def _store(self, words: Sequence[Any]) -> int:
        self._kept.append(stored := np.array(words, np.int64))
        return stored.ctypes.data

    def _describe(self) -> NDArray[np.int64]:
        signature, rules = self._signature, []
        word = len(signature.dimensions)
        for parameter in signature.parameters:
            rule = self._view_rule(parameter) if parameter.access else _scalar_rule(parameter)
            rule[Rule.WORD] = word
            rules += [rule.get(field, 0) for field in Rule]
            word += 1 + len(parameter.shape)
        fields = {
            layout.Signature.PARAMETERS: len(signature.parameters),
            layout.Signature.INPUTS: -1 if signature.unfixed else len(signature.inputs),
            layout.Signature.DIMENSIONS: len(signature.dimensions),
            layout.Signature.WORDS: word + 1,
        }
        return np.array([fields.get(field, 0) for field in layout.Signature] + rules, np.int64)

    def _view_rule(self, parameter: Parameter) -> dict[Rule, int]:
        dtype, shape = numpy_dtype(parameter), parameter.shape
        self._kept.append(dtype)
        axes = [
            (
                ~self._signature.dimensions.index(extent) if isinstance(extent, str) else extent,
                layout.ANY_STRIDE if stride is None else stride * dtype.itemsize,
            )
            for extent, stride in zip(shape, parameter.strides or [None] * len(shape), strict=True)
        ]
        code = NARROW_FLOATS.get(dtype.type.__name__) or DL_KINDS[dtype.kind]
        return {
            Rule.KIND: Kind.ARRAY,
            Rule.FLAGS: layout.WRITEABLE * is_written(parameter),
            Rule.ACCESS: Access[str(parameter.access).upper()],
            Rule.RANK: len(shape),
            Rule.AXES: self._store(axes),
            Rule.ITEM: dtype.itemsize,
            Rule.DTYPE: id(dtype),
            Rule.DL_TYPE: code | dtype.itemsize * 8 << 8 | 1 << 16,
            Rule.NOALIAS: parameter.noalias,
            Rule.ALIGNMENT: (dtype.alignment - 1) * (parameter.name in self._signature.atomic),
        }


def _scalar_rule(parameter: Parameter) -> dict[Rule, int]:
    type, limits = numpy_dtype(parameter).type, integer_range(parameter)
    if limits is None:
        return {Rule.KIND: Kind.FLOAT, Rule.TYPE: id(type), Rule.WIDE_TYPE: id(np.float64)}
    return {
        Rule.KIND: Kind.INTEGER,
        Rule.LEAST: limits[0],
        Rule.GREATEST: min(limits[1], 2**63 - 1),
        Rule.TYPE: 0 if type is np.bool_ else id(type),
        Rule.WIDE_TYPE: id(np.int64),
        Rule.IS_U64: type is np.uint64,
    }


def _choose(parameter: Parameter, units: int) -> int:
    """The last axis if that will do, as most calls want it; else the one that is contiguous."""
    return units & 1 << len(parameter.shape) or units & -units


def _disagree(*arguments: Any) -> None:
    raise AssertionError("the native boundary refused arguments that had been checked")


def _share(fields: dict[Foreign, Any]) -> dict[Foreign, Any]:
    """Gives the runtime addresses and objects, which the result keeps alive."""
    foreign = (ctypes.c_int64 * len(Foreign)).from_address(runtime()["foreign"])
    for field, value in fields.items():
        foreign[field] = value if isinstance(value, int) else id(value)
    return fields


def _words_at(capsule: object, name: bytes | None) -> Any:
    return ctypes.cast(capsule_pointer(capsule, name), ctypes.POINTER(ctypes.c_int64))


@cache
def _introduce_numpy() -> object:
    api = _words_at(sys.modules["numpy._core._multiarray_umath"]._ARRAY_API, None)
    functions = {Foreign.NEW_ARRAY: api[_NEW_FROM_DESCR], Foreign.SET_BASE: api[_SET_BASE_OBJECT]}
    return _share({**functions, Foreign.NDARRAY: np.ndarray})


@cache
def _introduce_torch() -> object:
    """The tensors of a PyTorch that lacks the exchange API go through Python."""
    torch = sys.modules["torch"]
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    api = _words_at(capsule, b"dlpack_exchange_api")
    if api[0] & 0xFFFFFFFF != _DL_MAJOR or not api[_DL_FROM_OBJECT]:
        return None
    return _share(
        {
            Foreign.READ_TENSOR: api[_DL_FROM_OBJECT],
            Foreign.NEW_TENSOR: api[_DL_TO_OBJECT],
            Foreign.REQUIRES_GRAD: sys.intern("requires_grad"),
            Foreign.IS_NEG: torch.Tensor.is_neg,
            Foreign.IS_GRAD_ENABLED: torch.is_grad_enabled,
            Foreign.INCREMENT_VERSION: torch._C._increment_version,
            Foreign.TENSOR: torch.Tensor,  # Last, since these two turn the rest on.
            Foreign.PARAMETER: torch.nn.Parameter,
        }
    )

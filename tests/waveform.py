"""Builds small functions in wave form, and runs what the emitter makes of them."""

import ctypes

import ml_dtypes
import numpy as np

from treadle.codegen.emit import emit
from treadle.codegen.jit import Library, compile_object
from treadle.codegen.target import host_target, runs_here, target_named
from treadle.ir.core import Block, Module, Op, Region, Value
from treadle.loom import types as T
from treadle.loom.dialects import OPS

DTYPES = {
    T.I1: np.bool_,
    T.I8: np.int8,
    T.I16: np.int16,
    T.I32: np.int32,
    T.I64: np.int64,
    T.INDEX: np.int64,
    T.OFFSET: np.int64,
    T.F8E4M3: ml_dtypes.float8_e4m3fn,
    T.F8E5M2: ml_dtypes.float8_e5m2,
    T.BF16: ml_dtypes.bfloat16,
    T.F16: np.float16,
    T.F32: np.float32,
    T.F64: np.float64,
}
HOST = host_target()
NAMED = [target_named(f"cpu:{name}") for name in ("x86-64-v2", "x86-64-v4", "aarch64")]
# A target without the host's conversions and masks, so that the general code runs too.
PLAIN = NAMED[0] if runs_here(NAMED[0]) else HOST


class Body:
    """A block in the making."""

    def __init__(self, *types):
        self.args = [Value(type) for type in types]
        self.block = Block(self.args)
        self.region = Region(self.block)

    def op(self, name, types=(), regions=(), **fields):
        op = OPS[name].create(types, [body.region for body in regions], None, **fields)
        self.block.ops.append(op)
        return op.results[0] if len(types) == 1 else op.results

    def apply(self, name, types, *operands, **attrs):
        self.block.ops.append(Op(OPS[name], operands, types, attrs))
        results = self.block.ops[-1].results
        return results[0] if len(types) == 1 else results

    def number(self, value, type=T.I64):
        return self.op("scalar.constant", [type], value=value)

    def load(self, type, buffer, offset=0, **fields):
        offset = self.number(offset) if isinstance(offset, int) else offset
        return self.op("wave.load", [type], buffer=buffer, offset=offset, **fields)

    def store(self, value, buffer, offset=0, **fields):
        offset = self.number(offset) if isinstance(offset, int) else offset
        self.op("wave.store", value=value, buffer=buffer, offset=offset, **fields)

    def yields(self, *values):
        self.apply("scf.yield", [], *values)
        return self

    def function(self, *results, symbol="main", visibility="public", **attrs):
        self.apply("func.return", [], *results)
        types = tuple(result.type for result in results)
        attrs |= {"symbol": symbol, "visibility": visibility, "result_types": types}
        return Op(OPS["func.def"], attrs=attrs, regions=[self.region])


class Compiled:
    """Calls a function whose arguments are arrays and integers, and gives the status words."""

    def __init__(self, *functions, target=HOST):
        symbols = [op["symbol"] for op in functions if op["visibility"] == "public"]
        self.library = Library(compile_object(emit(Module(functions), target), target), symbols)

    def __call__(self, *arguments, symbol="main"):
        status = np.zeros(8, np.int64)
        words = [x.ctypes.data if isinstance(x, np.ndarray) else x for x in (status, *arguments)]
        ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(words))(self.library[symbol])(*words)
        return status.tolist()


def shaped(length, element):
    return element if length == 1 else T.vector(length, element)


def mapping(name, sources, result, length, symbol="main", **attrs):
    """A function of (count, inputs..., output) that applies one lanewise op along arrays."""
    outer, inner = Body(T.I64, *[T.BUFFER] * (len(sources) + 1)), Body(T.I64)
    count, *inputs, output = outer.args

    def place(type):
        return inner.apply("scalar.muli", [T.I64], inner.args[0], inner.number(type.bytes))

    operands = [
        inner.load(shaped(length, type), buffer, place(type))
        for type, buffer in zip(sources, inputs, strict=True)
    ]
    if "constant" in attrs:
        type = operands[-1].type
        operands[-1] = inner.op("vector.constant", [type], value=attrs.pop("constant"))
    value = inner.apply(f"vector.{name}", [shaped(length, result)], *operands, **attrs)
    inner.store(value, output, place(result))
    bounds = {"lower_bound": outer.number(0), "upper_bound": count, "step": outer.number(length)}
    outer.op("scf.for", [], [inner.yields()], bounded=True, **bounds)
    return outer.function(symbol=symbol)


def evaluate(name, sources, result, arrays, length=8, target=HOST, **attrs):
    """One lanewise op applied to whole arrays, `length` lanes at a time."""
    size = len(arrays[0])
    padded = -(-size // length) * length
    inputs = [
        np.resize(np.asarray(array).astype(DTYPES[type]), padded)
        for type, array in zip(sources, arrays, strict=True)
    ]
    output = np.empty(padded, DTYPES[result])
    program = Compiled(mapping(name, sources, result, length, **attrs), target=target)
    assert program(padded, *inputs, output) == [0] * 8
    return output[:size]


def assert_same(actual, expected):
    """Equal floats, zeros of the same sign, and NaN in the same places."""
    with np.errstate(all="ignore"):
        actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))

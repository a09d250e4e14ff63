"""What a Python kernel's author imports as `I`. `docs/kernels.md` describes the language."""

from typing import TYPE_CHECKING

from treadle.language.aggregates import (
    arg_reduce,
    contract,
    cummax,
    cumsum,
    dot,
    histogram,
    matmul,
    matvec,
    outer,
    reduce,
    region_fold,
    region_scan,
    scan,
    vecmat,
)
from treadle.language.annotations import Constexpr, Enum, In, InOut, Out, constraints
from treadle.language.dtypes import (
    DType,
    bf16,
    bool,
    dtype,
    f8e4m3fn,
    f8e5m2,
    f16,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    index,
    u8,
    u16,
    u32,
    u64,
)
from treadle.language.memory import (
    assume_in_bounds,
    atomic,
    buffer,
    gather,
    mutable_load,
    scatter_reduce,
    scatter_unique,
    store,
)
from treadle.language.pointwise import (
    abs,
    add,
    asin,
    bitcast,
    cast,
    cos,
    erf,
    erfc,
    exp,
    exp2,
    fdiv,
    floor,
    i0,
    lgamma,
    log,
    log1p,
    mask,
    maximum,
    maximum_num,
    minimum,
    minimum_num,
    random,
    rsqrt,
    select,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from treadle.language.refused import REFUSED, Refused
from treadle.language.shapes import (
    domain,
    end,
    full,
    indices,
    join,
    members,
    parallel,
    ragged,
    record,
    reshape,
    transpose,
    zeros,
)

__all__ = [
    "LOG2E", "Constexpr", "DType", "Enum", "In", "InOut", "Out", "abs", "add", "arg_reduce", "asin",
    "assume_in_bounds", "atomic", "bf16", "bitcast", "bool", "buffer", "cast", "constraints",
    "contract", "cos", "cummax", "cumsum", "domain", "dot", "dtype", "end", "erf", "erfc", "exp",
    "exp2", "f8e4m3fn", "f8e5m2", "f16", "f32", "f64", "fdiv", "floor", "full", "gather",
    "histogram", "i0", "i8", "i16", "i32", "i64", "index", "indices", "inf", "join", "lgamma",
    "log", "log1p", "mask", "matmul", "matvec", "maximum", "maximum_num", "members", "minimum",
    "minimum_num", "mutable_load", "outer", "parallel", "ragged", "random", "record", "reduce",
    "region_fold", "region_scan", "reshape", "rsqrt", "scan", "scatter_reduce", "scatter_unique",
    "select", "sigmoid", "sin", "sqrt", "store", "tanh", "transpose", "u8", "u16", "u32", "u64",
    "vecmat", "zeros",
]  # fmt: skip

inf = float("inf")
LOG2E = 1.4426950408889634

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Refused:
        if name not in REFUSED:
            raise AttributeError(f"module 'treadle.language' has no attribute '{name}'")
        return Refused(name)

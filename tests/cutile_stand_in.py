"""`cuda.tile` on NumPy, for the calls that Treadle prints. The package has no simulator.

It keeps the package's habits: a Python float is an f32, a product that only a sum uses is fused,
maxima skip NaN unless told, identities take part, and conversions to 8-bit floats saturate. What
the package leaves undefined fails an assertion here, or gives poison. It promotes only i32 to i64.
"""

import ast
import operator
from collections import Counter
from functools import partial, reduce
from math import prod
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from treadle.loom.numbers import dtype_of
from treadle.loom.reference.lanewise import function_of
from treadle.loom.types import BF16, F16, F32, F64

POISON = 0x7B
_LOOM = {np.dtype(dtype_of(type)): type for type in (BF16, F16, F32, F64)}


class DType:
    def __init__(self, name):
        self.numpy = np.dtype(getattr(np, name, None) or getattr(ml_dtypes, name))
        self.kind = "8" if "float8" in name else "f" if "float" in name else self.numpy.kind

    def __call__(self, x):
        return full((), x, self)


_NAMES = ["bool_", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float16", "float32", "float64"]
_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {name: DType(name) for name in _NAMES}
_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values()}
_BOOL, _I32, _I64, _F32 = (DTYPES[name] for name in ("bool_", "int32", "int64", "float32"))


class Tile:
    """`factors` are those of a product that a sum may still take in."""

    def __init__(self, values, factors=None):
        self.values, self.factors = np.asarray(values), factors
        self.shape, self.dtype = self.values.shape, _BY_NUMPY[self.values.dtype]

    def __bool__(self):
        assert self.shape == () and self.dtype is _BOOL
        return bool(self.values)

    def __getitem__(self, subscript):
        assert all(each in (None, slice(None)) for each in subscript)
        assert len(subscript) - subscript.count(None) == len(self.shape)
        return Tile(self.values[subscript])

    def __neg__(self):
        return Tile(np.negative(*_common("if", self)))

    def __invert__(self):
        return Tile(np.invert(*_common("biu", self)))

    def reshape(self, shape):
        return Tile(self.values.reshape(_checked(shape)))

    def astype(self, dtype):
        x = self.values
        if dtype.kind == "8":
            largest = float(ml_dtypes.finfo(dtype.numpy).max)
            x = np.clip(*_common("f", self), -largest, largest)
        elif self.dtype.kind == "f" and dtype.kind in "iu":
            limits = np.iinfo(dtype.numpy)
            assert ((np.trunc(x) >= float(limits.min)) & (x < float(limits.max + 1))).all()
        return Tile(np.asarray(x).astype(dtype.numpy))


def _checked(shape):
    assert isinstance(shape, tuple) and all(type(n) is int and n.bit_count() == 1 for n in shape)
    return shape


def _as(x, dtype):
    """The elements of a tile that has this dtype, or of a Python number that may take it."""
    if isinstance(x, Tile):
        assert x.dtype is dtype, (x.dtype.numpy, dtype.numpy)
        return x.values
    assert dtype.kind in {bool: "b", int: "iuf", float: "f"}[type(x)], (x, dtype.numpy)
    return np.asarray(np.float32(x) if type(x) is float else x, dtype.numpy)


def _common(kinds, *xs):
    dtypes = {x.dtype for x in xs if isinstance(x, Tile)}
    if dtypes == {_I32, _I64}:
        return _common(kinds, *(x.astype(_I64) if isinstance(x, Tile) else x for x in xs))
    [dtype] = dtypes
    assert dtype.kind in kinds, dtype.numpy
    return np.broadcast_arrays(*(_as(x, dtype) for x in xs))


def _exact(name, *arrays):
    flat = [np.ascontiguousarray(x).reshape(1, -1) for x in arrays]
    return function_of(name, _LOOM[arrays[0].dtype])(*flat).reshape(arrays[0].shape)


def _sum(sign, a, b):
    x, y = _common("iuf", a, b)
    for product, addend, signs in (a, y, (1, sign)), (b, x, (sign, 1)):
        if getattr(product, "factors", None):
            left, right, addend = np.broadcast_arrays(*product.factors, addend)
            left, addend = (z if n > 0 else -z for z, n in zip((left, addend), signs, strict=True))
            return Tile(_exact("fmaf", np.asarray(left), right, np.asarray(addend)))
    return Tile(np.add(x, y) if sign > 0 else np.subtract(x, y))


def _product(a, b):
    x, y = _common("iuf", a, b)
    return Tile(np.multiply(x, y), (x, y) if x.dtype in _LOOM else None)


def _lanewise(function, kinds):
    def apply(*xs):
        arrays = _common(kinds, *xs)
        assert function not in (np.floor_divide, np.mod) or arrays[1].all()
        return Tile(function(*arrays))

    return apply


for _name, _function in {
    "add": partial(_sum, 1), "sub": partial(_sum, -1), "mul": _product,
    "truediv": _lanewise(np.divide, "f"), "floordiv": _lanewise(np.floor_divide, "iu"),
    "mod": _lanewise(np.mod, "iu"), "lshift": _lanewise(np.left_shift, "iu"),
    "rshift": _lanewise(np.right_shift, "iu"),
    **{name: _lanewise(getattr(np, f"bitwise_{name}"), "biu") for name in ("and", "or", "xor")},
    **{x: _lanewise(getattr(operator, x), "biuf") for x in ("eq", "ne", "lt", "le", "gt", "ge")},
}.items():  # fmt: skip
    setattr(Tile, f"__{_name}__", lambda a, b, function=_function: function(a, b))
    setattr(Tile, f"__r{_name}__", lambda a, b, function=_function: function(b, a))


def _rounded(function):
    def apply(*xs, rounding_mode=None):
        arrays = _common("f", *xs)
        assert rounding_mode is None or arrays[0].dtype == np.float32
        return Tile(
            np.asarray(function(*(x.astype(float) for x in arrays))).astype(arrays[0].dtype)
        )

    return apply


def _extreme(name, a, b, *, propagate_nan=False):
    x, y = _common("iuf", a, b)
    if x.dtype not in _LOOM:
        return Tile(getattr(np, f"{name}imum")(x, y))
    return Tile(_exact(f"{name}imumf" if propagate_nan else f"{name}numf", x, y))


def full(shape, x, dtype):
    assert not isinstance(x, Tile) or x.shape == ()
    return Tile(np.broadcast_to(_as(x, dtype), _checked(shape)))


def _filled(function, shape, dtype):
    return Tile(function(_checked(shape), dtype.numpy))


def _bitcast(x, dtype):
    assert x.dtype.numpy.itemsize == dtype.numpy.itemsize
    return Tile(x.values.view(dtype.numpy))


def _mma(x, y, acc):
    wanted = {"int8": _I32, "float64": x.dtype}.get(x.values.dtype.name, _F32)
    assert x.dtype is y.dtype and acc.dtype is wanted and acc.shape == (x.shape[0], y.shape[1])
    return Tile(x.astype(wanted).values @ y.astype(wanted).values + acc.values)


def _along(is_scan, x, axis, function, identity):
    """The identity goes in first, and a reduction takes the elements out of order."""
    is_one = isinstance(x, Tile)
    tiles, identities = ([x], [identity]) if is_one else (x, identity)
    assert len({tile.shape for tile in tiles}) == 1
    assert not any(isinstance(each, Tile) for each in identities)

    def combined(left, right):
        found = function(*map(Tile, np.broadcast_arrays(*left, *right)))
        pairs = zip([found] if is_one else found, tiles, strict=True)
        return [np.broadcast_to(_as(new, old.dtype), right[0].shape) for new, old in pairs]

    neutral = [_as(each, tile.dtype) for each, tile in zip(identities, tiles, strict=True)]
    xs = combined(neutral, [np.moveaxis(tile.values, axis, 0) for tile in tiles])
    step = 1
    while step < len(xs[0]):
        if is_scan:
            later = combined([x[:-step] for x in xs], [x[step:] for x in xs])
            xs = [np.concatenate([x[:step], y]) for x, y in zip(xs, later, strict=True)]
            step *= 2
        else:
            xs = combined([x[len(x) // 2 :] for x in xs], [x[: len(x) // 2] for x in xs])
    results = tuple(Tile(np.moveaxis(x, 0, axis) if is_scan else x[0]) for x in xs)
    return results[0] if is_one else results


def _reduced_extreme(name, x, axis=None, **options):
    limits = np.iinfo(x.dtype.numpy) if x.dtype.kind != "f" else None
    least, most = (int(limits.min), int(limits.max)) if limits else (-np.inf, np.inf)
    x = x.reshape((prod(x.shape),)) if axis is None else x
    combine = partial(_extreme, name, **options)
    return _along(False, x, axis or 0, combine, least if name == "max" else most)


def _range(*bounds):
    dtype = _I64 if any(getattr(each, "dtype", None) is _I64 for each in bounds) else _I32
    numbers = [operator.index(getattr(each, "values", each)) for each in bounds]
    assert min(numbers[2:], default=1) > 0
    return map(dtype, range(*numbers))


class Array:
    """`memory` has all the elements that may be touched, and the first is `memory[start]`."""

    def __init__(self, memory, start, shape, strides, index):
        self._memory, self._start, self._shape, self._strides = memory, start, shape, strides
        self._index, self.dtype = index, _BY_NUMPY[memory.dtype]
        self.shape, self.strides = (tuple(map(index, each)) for each in (shape, strides))

    def get_raw_memory(self):
        atomics = {
            f"atomic_{name}_offset": partial(self._atomic, name)
            for name in ("add", "and", "or", "xor", "max", "min", "xchg", "cas")
        }
        return SimpleNamespace(load_offset=self._read, store_offset=self._write, **atomics)

    def load(self, index, shape, *, padding_mode=None, check_bounds=True):
        offsets, inside = self._tile(index, shape, check_bounds)
        filler = np.full(self._memory.itemsize, 0 if padding_mode else POISON, np.uint8)
        return self._read(offsets, mask=inside, padding_value=Tile(filler.view(self.dtype.numpy)))

    def store(self, index, tile, *, check_bounds=True):
        offsets, inside = self._tile(index, tile.shape, check_bounds)
        self._write(offsets, tile, mask=inside)

    def gather(self, indices, *, mask=None, padding_value=0, check_bounds=True):
        offsets, mask = self._elements(indices, mask, check_bounds)
        return self._read(offsets, mask=mask, padding_value=padding_value)

    def scatter(self, indices, value, *, mask=None, check_bounds=True):
        offsets, mask = self._elements(indices, mask, check_bounds)
        self._write(offsets, value, mask=mask)

    def atomic_or(self, indices, update, *, memory_order):
        offsets, mask = self._elements(indices, None, True)
        return self._atomic("or", offsets, update, mask=mask, memory_order=memory_order)

    def _tile(self, index, shape, check_bounds):
        starts = (int(_whole(at)) * n for at, n in zip(index, _checked(shape), strict=True))
        lanes = [np.arange(at, at + n) for at, n in zip(starts, shape, strict=True)]
        offsets, inside = self._elements(tuple(map(Tile, np.ix_(*lanes))), None, check_bounds)
        assert inside.values.flat[0], "the tile lies wholly outside"
        return offsets, inside

    def _elements(self, indices, mask, check_bounds):
        indices = np.broadcast_arrays(
            *map(_whole, indices if type(indices) is tuple else [indices])
        )
        pairs = zip(indices, self._shape, strict=True)
        inside = reduce(operator.and_, ((at >= 0) & (at < n) for at, n in pairs))
        mask = np.broadcast_to(True if mask is None else _as(mask, _BOOL), inside.shape)
        assert check_bounds or (inside | ~mask).all(), "an access is out of bounds"
        return Tile(sum(map(operator.mul, indices, self._strides))), Tile(inside & mask)

    def _places(self, offsets, mask):
        offsets = _whole(offsets)
        mask = np.broadcast_to(True if mask is None else _as(mask, _BOOL), offsets.shape)
        places = offsets[mask] + self._start
        assert ((places >= 0) & (places < len(self._memory))).all()
        return places, mask

    def _read(self, offsets, *, mask=None, padding_value=0):
        places, mask = self._places(offsets, mask)
        found = np.broadcast_to(_as(padding_value, self.dtype), mask.shape).copy()
        found[mask] = self._memory[places]
        return Tile(found)

    def _write(self, offsets, value, *, mask=None):
        places, mask = self._places(offsets, mask)
        self._memory[places] = np.broadcast_to(_as(value, self.dtype), mask.shape)[mask]

    def _atomic(self, name, offsets, *values, mask=None, memory_order):
        is_float = self.dtype.kind == "f"
        assert not is_float or name in ("add", "xchg", "cas")
        assert self._memory.itemsize >= (2 if is_float and name == "add" else 4)
        places, mask = self._places(offsets, mask)
        *expected, given = (np.broadcast_to(_as(x, self.dtype), mask.shape)[mask] for x in values)
        function = {"add": "add", "max": "maximum", "min": "minimum"}.get(name, f"bitwise_{name}")
        old, found = given.copy(), np.full(mask.shape, POISON, self.dtype.numpy)
        for at, place in enumerate(places):
            old[at] = self._memory[place]
            if name not in ("cas", "xchg"):
                self._memory[place] = getattr(np, function)(old[at], given[at])
            elif name == "xchg" or old[at].tobytes() == expected[0][at].tobytes():
                self._memory[place] = given[at]
        found[mask] = old
        return Tile(found)


def _whole(x):
    assert type(x) is int or x.dtype in (_I32, _I64)
    return np.asarray(getattr(x, "values", x), np.int64)


def _package():
    same, names = (lambda x: x), (lambda *each: SimpleNamespace(**{x: x for x in each}))
    plain = ["exp", "exp2", "log", "sin", "cos", "tanh", "sqrt", "floor", "ceil", "pow", "atan2"]
    return SimpleNamespace(
        **DTYPES,
        **{name: _rounded(getattr(np, name)) for name in plain},
        **{x: getattr(Array, x) for x in ("load", "store", "gather", "scatter", "atomic_or")},
        **dict.fromkeys(("static_eval", "static_iter"), same),
        **dict.fromkeys(("IndexedWithInt64", "ScalarInt64")),
        kernel=lambda function=None, *, num_worker_warps=None: function or same,
        PaddingMode=names("ZERO"),
        RoundingMode=names("FULL", "APPROX"),
        MemoryOrder=names("RELAXED", "ACQUIRE", "RELEASE", "ACQ_REL"),
        rsqrt=_rounded(lambda x: 1 / np.sqrt(x)),
        truediv=_rounded(np.divide),
        abs=_lanewise(np.abs, "if"),
        bitwise_not=operator.invert,
        isnan=_lanewise(np.isnan, "f"),
        cdiv=lambda a, b: -(-a // b),
        maximum=partial(_extreme, "max"),
        minimum=partial(_extreme, "min"),
        where=lambda test, a, b: Tile(np.where(_as(test, _BOOL), *_common("biuf", a, b))),
        bitcast=_bitcast,
        full=full,
        zeros=partial(_filled, np.zeros),
        ones=partial(_filled, np.ones),
        arange=lambda size, *, dtype: Tile(np.arange(*_checked((size,)), dtype=dtype.numpy)),
        broadcast_to=lambda x, shape: Tile(np.broadcast_to(x.values, _checked(shape))),
        transpose=lambda x: Tile(x.values.transpose(1, 0)),
        permute=lambda x, axes: Tile(x.values.transpose(axes)),
        mma=_mma,
        reduce=partial(_along, False),
        scan=partial(_along, True),
        sum=partial(_along, False, function=operator.add, identity=0),
        prod=partial(_along, False, function=operator.mul, identity=1),
        cumsum=partial(_along, True, function=operator.add, identity=0),
        cumprod=partial(_along, True, function=operator.mul, identity=1),
        max=partial(_reduced_extreme, "max"),
        min=partial(_reduced_extreme, "min"),
    )


def _settled(x):
    return Tile(x.values) if getattr(x, "factors", None) else x


def _settle_shared(function):
    """A product in a variable that is read twice is not fused."""
    nodes = list(ast.walk(function))
    reads = Counter(x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Load))
    for node in nodes:
        if isinstance(node, ast.Assign) and reads[getattr(node.targets[0], "id", None)] > 1:
            node.value = ast.Call(ast.Name("_settled", ast.Load()), [node.value], [])
    for name in (each.arg for each in function.args.args if reads[each.arg] > 1):
        function.body[:0] = ast.parse(f"{name} = _settled({name})").body


def launcher(text, entry):
    """What runs a module's kernel: the last block first, each to its end."""
    tree = ast.parse(text)
    tree.body = [each for each in tree.body if "cuda.tile" not in ast.dump(each)]
    for each in tree.body:
        if isinstance(each, ast.FunctionDef):
            _settle_shared(each)
    names = {"ct": (ct := _package()), "range": _range, "_settled": _settled}
    exec(compile(ast.fix_missing_locations(tree), entry, "exec"), names)

    def launch(blocks, arguments):
        ct.num_blocks = lambda axis: _I32([blocks][axis])
        for block in reversed(range(blocks)):
            ct.bid = lambda axis, block=block: _I32([block][axis])
            with np.errstate(all="ignore"):
                names[entry](*arguments)

    return launch

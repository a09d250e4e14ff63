"""Runs Weft kernels and their host module from the text alone, on NumPy.

It is strict: an access outside its array, a read of scratch that nothing wrote, two values stored
in one place, a division by zero, a broken alias set and a leak are all `Invalid`. Tasks run last to
first. Nothing here imports Treadle.
"""

from itertools import combinations

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import as_strided
from weft_text import FLOATS, WIDTHS, need, parse, verify

_DTYPES = {
    "i1": np.bool_,
    "index": np.int64,
    "bf16": ml_dtypes.bfloat16,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E5M2": ml_dtypes.float8_e5m2,
    **{f"f{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{s}i{bits}": f"{'iu'[s == 'u']}{bits // 8}" for s in ("", "s", "u") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_DTYPES = {name: np.dtype(dtype) for name, dtype in _DTYPES.items()}
_MOST_SCRATCH = 1 << 32


class Failure(Exception):
    """What the host left in its status: a code, a message and a location."""


class _Return(Exception):
    pass


class Memory:
    """A pointer at byte `origin` of `data`. `written` tracks the bytes of scratch."""

    def __init__(self, data, origin=0, written=None):
        self.data, self.origin, self.written = data, origin, written

    def places(self, offsets, dtype, writes):
        """The memory as an array of `dtype`, and where the offsets fall in it."""
        cells, at = self.data.view(dtype), offsets + self.origin // dtype.itemsize
        need(not at.size or 0 <= at.min() <= at.max() < len(cells), "an access is out of bounds")
        if self.written is not None and writes:
            self.written[at * dtype.itemsize] = True
        elif self.written is not None:
            need(self.written[at * dtype.itemsize].all(), "a read of unwritten scratch")
        return cells, at


def _memory_of(array):
    if not array.size:
        return Memory(np.empty(0, np.uint8))
    reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    lowest = array[(*(slice(-1, None) if reach < 0 else slice(1) for reach in reaches), None)]
    count = sum(map(abs, reaches)) // array.itemsize + 1
    data = as_strided(lowest.view(f"u{array.itemsize}"), [count], [array.itemsize]).view(np.uint8)
    return Memory(data, -sum(min(reach, 0) for reach in reaches))


def _number(number):
    dtype, text = _DTYPES[number.element], number.text
    if text.startswith("0x"):
        return np.array(int(text, 16), f"u{dtype.itemsize}").view(dtype)[()]
    return dtype.type(float(text) if number.element in FLOATS else int(text))


def _quotient(x, y):
    if x.dtype.kind == "f":
        return x / y
    return (x - _remainder(x, y)) // y


def _remainder(x, y):
    need(np.all(y != 0), "a division by zero")
    return np.fmod(x, y)


def _extreme(function, prefer_negative):
    """NumPy's, but with -0 below +0."""

    def choose(x, y):
        if x.dtype.kind != "f":
            return function(x, y)
        return np.where(x == y, np.where(np.signbit(x) == prefer_negative, x, y), function(x, y))

    return choose


def _unsigned(function):
    def apply(x, y):
        found = function(*(value.view(f"u{x.itemsize}") for value in (x, y)))
        return found if found.dtype.kind == "b" else found.view(x.dtype)

    return apply


_UNARY = {
    "neg": np.negative, "abs": np.abs, "exp": np.exp, "exp2": np.exp2, "log": np.log,
    "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x),
}  # fmt: skip
_BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _quotient, "mod": _remainder,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "shl": np.left_shift,
    "shr": np.right_shift, "max": _extreme(np.fmax, False), "min": _extreme(np.fmin, True),
    "maximum": _extreme(np.maximum, False), "minimum": _extreme(np.minimum, True),
}  # fmt: skip
_TESTS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_ARITH = {
    **{f"{name}i": _BINARY[name] for name in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{f"{name}si": _BINARY[name.replace("rem", "mod")] for name in ("div", "rem", "shr", "max", "min")},
    "floordivsi": np.floor_divide,
    "select": np.where,
}  # fmt: skip
_ARITH |= {
    f"{name}ui": _unsigned(_ARITH[f"{name}si"]) for name in ("div", "rem", "shr", "max", "min")
}
_PREDICATES = [*_TESTS.values(), *map(_unsigned, list(_TESTS.values())[2:])]


def _converted(x, element):
    dtype = _DTYPES[element]
    if element in FLOATS and WIDTHS[element] < 32 and element != "f16":
        # ml_dtypes goes through f32, which does no harm if that step rounds to odd.
        exact = np.asarray(x, np.float64)
        near = exact.astype(np.float32)
        odd = near.view(np.uint32) - (abs(near) > abs(exact)) | (near != exact)
        x = np.asarray(odd, np.uint32).view(np.float32)
    return x.astype(dtype)


def _aligner(type, axes):
    """What lines an array of a type up with a result's axes."""
    if not type.axes or type.axes == axes:
        return None
    order = [type.axes.index(axis) for axis in axes if axis in type.axes]
    places = tuple(slice(None) if axis in type.axes else None for axis in axes)
    return lambda x: x.transpose(order)[places]


def _pointwise(op, function):
    aligners = [_aligner(type, op.given[0].axes) for type in op.taken]
    if not any(aligners):
        return function
    return lambda *xs: function(*(f(x) if f else x for f, x in zip(aligners, xs, strict=True)))


def _load(base, offsets, mask, other):
    result, mask = np.array(other), np.asarray(mask)
    cells, at = base.places(np.asarray(offsets)[mask], result.dtype, writes=False)
    result[mask] = cells[at]
    return result


def _store(base, offsets, mask, value):
    values = np.asarray(value)[np.asarray(mask)]
    cells, at = base.places(np.asarray(offsets)[np.asarray(mask)], values.dtype, writes=True)
    cells[at] = values
    need(cells[at].tobytes() == values.tobytes(), "two values are stored in one place")


def _atomic(kind, base, offsets, mask, value, expected):
    olds = np.zeros_like(value)
    for lane in map(tuple, np.argwhere(mask)):
        cells, (at,) = base.places(np.reshape(offsets[lane], 1), olds.dtype, writes=False)
        olds[lane] = old = cells[at]
        if kind == "cas":
            cells[at] = value[lane] if old == expected[lane] else old
        else:
            cells[at] = (
                value[lane] if kind == "xchg" else _BINARY[kind.lstrip("fu")](old, value[lane])
            )
    return olds


def _plain(op):
    """The function of an op that has no regions and needs only its operands."""
    fields, result = op.fields, op.given[0] if op.given else None
    dtype = result and _DTYPES.get(result.element)
    match op.name.removeprefix("weft_kernel."):
        case "constant" | "arith.constant":
            number = _number(fields["value"])
            return lambda: number
        case "root_domain":
            return lambda: None
        case "iota":
            return lambda: np.arange(_number(fields["start"]), _number(fields["end"]), dtype=dtype)
        case "new":
            return lambda x: np.full([extent for _, extent in result.axes], x)
        case "unary":
            return _UNARY[fields["kind"]]
        case "binary":
            return _pointwise(op, _BINARY[fields["kind"]])
        case "compare":
            return _pointwise(op, _TESTS[fields["predicate"]])
        case "select":
            return _pointwise(op, np.where)
        case "cast" | "widen" | "narrow" | "arith.index_cast":
            return lambda x: _converted(x, result.element)
        case "bitcast":
            return lambda x: x.view(dtype)
        case "reshape":
            identities = [identity for identity, _ in op.taken[0].axes]
            return lambda x: x.transpose([identities.index(axis) for axis in fields["order"]])
        case "extract":
            return lambda x, index: x[index]
        case "reduce":
            function = {"add": np.add, "max": np.fmax, "min": np.fmin}[fields["kind"]]
            return lambda x: function.reduce(x, int(fields["axis"].text), dtype)
        case "outer_contract":
            left, right, kept = ([a for a, _ in type.axes] for type in (*op.taken, result))
            return lambda x, y: np.einsum(x.astype(dtype), left, y.astype(dtype), right, kept)
        case "pointer_load":
            return _load
        case "pointer_store":
            return _store
        case "pointer_cast":
            return lambda base: base
        case "pointer_atomic":
            return lambda *operands: _atomic(fields["kind"], *operands)
        case "arith.cmpi":
            predicate = int(fields["predicate"].text)
            signed_truths = op.taken[0].element == "i1" and predicate < 6
            test = _PREDICATES[predicate]
            return (lambda x, y: test(y, x)) if signed_truths else test
        case "arith.extsi":
            return lambda x: -x.astype(dtype) if x.dtype.kind == "b" else x.astype(dtype)
        case "arith.extui":
            return lambda x: x.view(f"u{x.itemsize}").astype(dtype)
        case "arith.trunci":
            return lambda x: (x & 1 if dtype.kind == "b" else x).astype(dtype)
        case "llvm.ptrtoint":
            return lambda base: np.int64(base.data.ctypes.data + base.origin if base else 0)
        case "llvm.getelementptr":
            return lambda base: Memory(base.data, base.origin + 8 * fields["rawConstantIndices"][0])
        case "llvm.load":
            return lambda base: _load(base, 0, True, dtype.type(0))
        case "llvm.store":
            return lambda value, base: _store(base, 0, True, value)
    return _ARITH[op.name.removeprefix("arith.")]


class Program:
    """Checks a text, and is then called with the dimensions and the arguments of a kernel."""

    def __init__(self, text):
        verify(top := parse(text))
        ops = [op for module in top.regions[0].ops for op in module.regions[0].ops]
        self.kernels = {op.fields["sym_name"]: op for op in ops if op.name == "weft_kernel.kernel"}
        (self.host,) = (op for op in ops if op.name == "func.func" and op.regions[0].ops)
        self.bodies = {name: self._block(op.regions[0]) for name, op in self.kernels.items()}
        self.main = self._block(self.host.regions[0])
        self.scratch = set()

    def __call__(self, dimensions, arguments, threads=2):
        status = np.full(int(self.host.fields["treadle.status_words"].text), 77, np.int64)
        values = list(dimensions)
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                values += [
                    _memory_of(argument),
                    *(n // argument.itemsize for n in argument.strides),
                ]
            else:
                values.append(argument)
        pairs = zip(
            [*values, threads, _memory_of(status)], self.host.regions[0].args.values(), strict=True
        )
        with np.errstate(all="ignore"):
            self.main({}, *(_passed(value, type.element) for value, type in pairs))
        need(not self.scratch, "scratch is never freed")
        if status[0] < 0:
            raise MemoryError
        if status[0]:
            failure = self.host.fields["treadle.failures"][status[0] - 1]
            message = failure["message"].format(*status[1:])
            raise Failure(failure["code"], message, failure["location"])

    def _block(self, block):
        """A function of the values in scope and of the arguments, which gives what is yielded."""
        closed = block.ops[-1].name != "weft_kernel.helper_return"
        steps = [(op, *self._step(op)) for op in (block.ops[:-1] if closed else block.ops)]

        def run(values, *args):
            values.update(zip(block.args, args, strict=True))
            for op, function, scoped in steps:
                operands = [values[name] for name in op.operands]
                if scoped:
                    values.update(zip(op.results, function(values, *operands), strict=True))
                elif op.results:
                    values[op.results[0]] = function(*operands)
                else:
                    function(*operands)
            return [values[name] for name in block.ops[-1].operands]

        return run

    def _step(self, op):
        if op.name == "func.call":
            name = op.fields["callee"][1:]
            own = {"malloc": self._malloc, "free": self._free}
            return own.get(name) or (lambda *args: self._launch(name, args)), False
        if op.name == "weft_kernel.helper_return":
            return _leave, False
        if not op.regions:
            return _plain(op), False
        control, bodies = _CONTROL[op.name], [self._block(block) for block in op.regions]
        return lambda values, *operands: control(op, values, *bodies, *operands), True

    def _malloc(self, size):
        if size > _MOST_SCRATCH:
            return None
        self.scratch.add(memory := Memory(np.empty(size, np.uint8), 0, np.zeros(size, bool)))
        return memory

    def _free(self, memory):
        if memory:
            self.scratch.remove(memory)

    def _launch(self, name, args):
        kernel = self.kernels[name]
        rows = list(
            zip(args, kernel.regions[0].args.values(), kernel.fields["arg_alias_sets"], strict=True)
        )
        for value, type, _ in rows:
            fits = (
                isinstance(value, Memory) if type.pointer else value.dtype == _DTYPES[type.element]
            )
            need(fits, "a call does not match its kernel")
        for (x, _, one), (y, _, other) in combinations([row for row in rows if row[1].pointer], 2):
            need(one == other or not np.may_share_memory(x.data, y.data), "two alias sets overlap")
        self.bodies[name]({}, *args)


def _passed(value, element):
    """Short floats go as their bits."""
    if isinstance(value, Memory):
        return value
    return (
        np.array(value).astype(_DTYPES[element])
        if not isinstance(value, np.generic)
        else value.view(_DTYPES[element])
    )


def _leave():
    raise _Return


def _helper(op, values, body):
    try:
        body(values)
    except _Return:
        return []


def _for(op, values, body, first, last, step, *carried):
    need(op.taken[0].element != "index" or min(first, last) >= 0, "Weft's index has no sign")
    for counter in range(first, last, step):
        carried = body(values, first.dtype.type(counter), *carried)
    return carried


def _parallel(op, values, body, first, last, step):
    for counter in reversed(range(first, last, step)):
        body(values, np.int64(counter))
    return []


def _while(op, values, before, after, *carried):
    while (found := before(values, *carried))[0]:
        carried = after(values, *found[1:])
    return found[1:]


def _scan(op, values, combine, *inputs):
    """By doubling, which keeps the order of the operands but not of the steps."""
    axis, gap = int(op.fields["axis"].text), 1
    inputs = [np.moveaxis(x, axis, 0).copy() for x in inputs]
    while gap < len(inputs[0]):
        sums = combine({}, *(x[:-gap].copy() for x in inputs), *(x[gap:].copy() for x in inputs))
        for x, later in zip(inputs, sums, strict=True):
            x[gap:] = later
        gap *= 2
    return [np.moveaxis(x, 0, axis) for x in inputs]


_CONTROL = {
    "weft_kernel.helper": _helper,
    "weft_kernel.scan": _scan,
    "weft_kernel.reduce_region": lambda op, *rest: [
        x.take(-1, int(op.fields["axis"].text)) for x in _scan(op, *rest)
    ],
    "scf.if": lambda op, values, then, otherwise, test: (then if test else otherwise)(values),
    "scf.for": _for,
    "scf.parallel": _parallel,
    "scf.while": _while,
}

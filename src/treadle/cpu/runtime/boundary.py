"""The native function behind every kernel's builtin, driven by that kernel's descriptor.

Its `self` is a tuple that starts with the descriptor (a NumPy array of words), a Python function
that takes any call with an argument that is not in its simplest form, and one that raises the
error for a task's status words.

Arrays are read through NumPy's own structs, several times quicker than the buffer protocol, which
also knows no `bfloat16`. The fields used are those that NumPy's headers compile into every
extension module, so they are fixed for all of NumPy 2 (`ndarraytypes.h`).
"""

from __future__ import annotations

from treadle.cpu.runtime import pool
from treadle.cpu.runtime.layout import LINE, STATUS_WORDS, Descriptor, Kind, Pool, Rule
from treadle.cpu.runtime.native import Function, Unit, Variable, Word
from treadle.cpu.runtime.pool import Job

# Indices of words.
_HEAD = object.__basicsize__ // 8
_TYPE, _FLOAT_VALUE, _TUPLE_ITEMS = _HEAD - 1, _HEAD, tuple.__basicsize__ // 8
_DATA, _DIMENSIONS, _DTYPE, _ITEM_SIZE = _HEAD, _HEAD + 2, _HEAD + 5, _HEAD + 3
# Offsets of narrower fields: two of an array, two of its dtype.
_RANK, _FLAGS, _BYTE_ORDER, _DTYPE_FLAGS = (8 * _HEAD + offset for offset in (8, 48, 10, 16))
_NPY_ITEM_REFCOUNT = 1
_METH_FASTCALL = 0x80


def runtime_text(architecture: str) -> str:
    """The boundary and the pool. `method` is the boundary's `PyMethodDef`."""
    unit = Unit(architecture)
    pool.define(unit)
    for symbol in ("PyLong_Type", "PyBool_Type", "PyFloat_Type", "_Py_NoneStruct"):
        unit.declare(symbol, f"@{symbol} = external global i8")
    unit.declare("name", '@name = private constant [7 x i8] c"kernel\\00"')
    unit.declare(
        "method",
        "@method = global {ptr, ptr, i32, ptr} "
        f"{{ptr @name, ptr @_enter, i32 {_METH_FASTCALL}, ptr null}}",
    )
    unit.define(_enter)
    unit.define(_unpack)
    return str(unit)


def _enter(code: Function, self: Word, values: Word, count: Word) -> None:
    descriptor = self[_TUPLE_ITEMS][_DATA]
    # Workers read both, so each is padded to keep it apart from the rest of the caller's stack.
    job = code.stack(pool.JOB_WORDS + LINE // 4) + LINE
    arguments = code.stack(descriptor[Descriptor.WORDS] + LINE // 4) + LINE
    with code.when(code.call("_unpack", descriptor, values, count, arguments).equals(0)):
        code.give(code.call("PyObject_Vectorcall", self[_TUPLE_ITEMS + 1], values, count, 0))
    status = job + 8 * Job.STATUS
    for at in range(STATUS_WORDS):
        status[at] = 0
    tasks = descriptor[Descriptor.PLAN].invoke(status, arguments)
    with code.when(status[0].equals(0) & (tasks > 0)):
        job[Job.RUN], job[Job.ARGUMENTS] = descriptor[Descriptor.RUN], arguments
        code.call("launch", descriptor, job, tasks)
        with code.when(job[Job.LIMIT].equals(pool.INTERRUPTED)):
            code.give(0)
    with code.when(status[0]):
        words = code.call("PyBytes_FromStringAndSize", status, 8 * STATUS_WORDS)
        with code.when(words):
            code.call("PyObject_CallOneArg", self[_TUPLE_ITEMS + 2], words)
            code.call("Py_DecRef", words)
        code.give(0)
    code.call("Py_IncRef", code.address("_Py_NoneStruct"))
    code.give(code.address("_Py_NoneStruct"))


def _unpack(code: Function, descriptor: Word, values: Word, count: Word, arguments: Word) -> None:
    """Writes the words of a call's arguments and gives 1, or gives 0 if Python has work to do."""
    unstarted = code.address("pool")[Pool.THREADS].equals(0)
    _require(code, count.equals(descriptor[Descriptor.PARAMETERS]) > unstarted)
    cursor = code.variable(arguments)
    with code.each(0, count) as index:
        rule = descriptor + (index * len(Rule) + len(Descriptor)) * 8
        kind, value = rule[Rule.KIND], values[index]
        for wanted, take in (Kind.INTEGER, _integer), (Kind.FLOAT, _float), (Kind.ARRAY, _array):
            with code.when(kind.equals(wanted)):
                take(code, rule, value, cursor)
    code.give(1)


def _require(code: Function, condition: Word) -> None:
    with code.when(condition.equals(0)):
        code.give(0)


def _append(cursor: Variable, word: Word) -> None:
    cursor[0] = word
    cursor.set(cursor + 8)


def _exact_integer(code: Function, value: Word) -> Word:
    type, overflow = value[_TYPE], code.stack(1)
    with code.when(type.differs(code.address("PyLong_Type"))):
        _require(code, type.equals(code.address("PyBool_Type")))
    number = code.call("PyLong_AsLongLongAndOverflow", value, overflow)
    _require(code, overflow.part(0, 32).equals(0))
    return number


def _integer(code: Function, rule: Word, value: Word, cursor: Variable) -> None:
    number, unused = _exact_integer(code, value), rule[Rule.UNUSED_BITS]
    _require(code, (number >= rule[Rule.LEAST]) & (number <= rule[Rule.GREATEST]))
    _append(cursor, number << unused >> unused)


def _float(code: Function, rule: Word, value: Word, cursor: Variable) -> None:
    is_float = value[_TYPE].equals(code.address("PyFloat_Type"))
    with code.when(is_float):
        _append(cursor, value[_FLOAT_VALUE])
    with code.when(is_float.equals(0)):
        number = code.value(f"sitofp i64 {_exact_integer(code, value)} to double")
        _append(cursor, code.word(f"bitcast double {number} to i64"))


def _array(code: Function, rule: Word, value: Word, cursor: Variable) -> None:
    _require(code, value[_TYPE].equals(rule[Rule.TYPE]))
    dtype, flags = value[_DTYPE], rule[Rule.FLAGS]
    _require(code, (value.part(_FLAGS, 32) & flags).equals(flags))
    _require(code, (dtype.part(_DTYPE_FLAGS, 8) & _NPY_ITEM_REFCOUNT).equals(0))
    _require(code, dtype.part(_BYTE_ORDER, 8).differs(ord(">")))
    length = code.variable(dtype[_ITEM_SIZE])
    with code.each(0, value.part(_RANK, 32)) as axis:
        length.set(length * value[_DIMENSIONS][axis])
    _append(cursor, value[_DATA])
    _append(cursor, length)

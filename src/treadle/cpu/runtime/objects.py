"""Python's and NumPy's objects, as the native runtime reads them.

Arrays are read through NumPy's own structs, several times quicker than the buffer protocol, which
also knows no `bfloat16`. The fields used are those that NumPy's headers compile into every
extension module, so they are fixed for all of NumPy 2 (`ndarraytypes.h`).
"""

from __future__ import annotations

from treadle.codegen.services import STOPPED
from treadle.cpu.runtime.layout import STATUS_WORDS, Foreign, Kind, Rule
from treadle.cpu.runtime.native import Function, Unit, Word

# Indices of words.
_HEAD = object.__basicsize__ // 8
TYPE, _FLOAT_VALUE, TUPLE_ITEMS = _HEAD - 1, _HEAD, tuple.__basicsize__ // 8
DATA, SHAPE, STRIDES, DTYPE, ITEM_SIZE = _HEAD, _HEAD + 2, _HEAD + 3, _HEAD + 5, _HEAD + 3
# Offsets of narrower fields: two of an array, three of its dtype.
RANK, FLAGS, BYTE_ORDER, TYPE_NUMBER, DTYPE_FLAGS = (8 * _HEAD + at for at in (8, 48, 10, 12, 16))
METH_FASTCALL, METH_KEYWORDS = 0x80, 0x2


def define(unit: Unit) -> None:
    unit.record("foreign", len(Foreign))
    for body in (take_number, conclude):
        unit.define(body)


def take_number(code: Function, rule: Word, value: Word, place: Word) -> None:
    """Writes the word of a scalar argument and gives 1, or gives 0 if Python has work to do."""
    type, is_float = value[TYPE], rule[Rule.KIND].equals(Kind.FLOAT)
    with code.when(is_float & type.equals(code.external("PyFloat_Type"))):
        place[0] = value[_FLOAT_VALUE]
        code.give(1)
    is_numpy = type.equals(rule[Rule.TYPE]) | type.equals(rule[Rule.WIDE_TYPE])
    with code.when(is_float & is_numpy):
        code.unit.declare("PyFloat_AsDouble", "declare double @PyFloat_AsDouble(i64)")
        place[0] = _bits(code, f"call double @PyFloat_AsDouble(i64 {value})")
        code.give(1)
    is_int = type.equals(code.external("PyLong_Type")) | type.equals(code.external("PyBool_Type"))
    code.require(is_int | is_numpy)
    overflow = code.stack(1)
    number = code.call("PyLong_AsLongLongAndOverflow", value, overflow)
    with code.when(overflow.part(0, 32)):
        code.require(rule[Rule.IS_U64])
        place[0] = code.call("PyLong_AsUnsignedLongLong", value)
        failed = code.call("PyErr_Occurred")
        code.call("PyErr_Clear")
        code.give(failed.equals(0))
    with code.when(is_float):
        place[0] = _bits(code, f"sitofp i64 {number} to double")
        code.give(1)
    unused = rule[Rule.UNUSED_BITS]
    place[0] = number << unused >> unused
    code.give((number >= rule[Rule.LEAST]) & (number <= rule[Rule.GREATEST]))


def _bits(code: Function, double: str) -> Word:
    return code.word(f"bitcast double {code.value(double)} to i64")


def conclude(code: Function, status: Word, fail: Word) -> None:
    """Gives a new reference to None, or null once the Python function `fail` has raised."""
    with code.when(status[0].equals(0)):
        code.give(none(code))
    with code.when(status[0].equals(STOPPED)):
        code.give(code.call("raise_interrupt"))
    words = code.call("PyBytes_FromStringAndSize", status, 8 * STATUS_WORDS)
    code.require(words)
    code.call("PyObject_CallOneArg", fail, words)
    code.call("Py_DecRef", words)


def none(code: Function) -> Word:
    value = code.external("_Py_NoneStruct")
    code.call("Py_IncRef", value)
    return value

"""The native function behind every Python kernel's builtins: check, choose a variant, call.

Its `self` is a tuple that starts with a NumPy array of two words, the `Signature`'s address and the
`Mode`, and a Python function that takes any call that this code cannot finish by itself.
"""

from __future__ import annotations

from enum import IntEnum

from treadle.codegen.services import SIZE_CLASSES
from treadle.cpu.runtime import objects
from treadle.cpu.runtime.layout import Access, Foreign, Kind, Mode, Pool, Row, Rule, Signature
from treadle.cpu.runtime.native import Function, Unit, Word
from treadle.cpu.runtime.objects import DATA, TUPLE_ITEMS
from treadle.cpu.runtime.views import View

_VIEW = 8 * len(View)


class _Frame(IntEnum):
    """One call."""

    SIGNATURE = 0
    WORDS = 1  # For `main`. The dimensions come first.
    VIEWS = 2  # A `View` for each parameter.
    KEY = 3  # As a `Row`'s, but with every unit that will do.
    OVERLAPS = 4
    SIZE_CLASS = 5
    TENSORS = 6  # Whether any argument is one.
    OUTPUTS = 7  # What `run` has allocated, and how many.
    MADE = 8


def define(unit: Unit) -> None:
    unit.method("dispatcher", "_dispatch", objects.METH_FASTCALL | objects.METH_KEYWORDS)
    for body in (_dispatch, _take, _allocate, _relate, _fits, _mark_written, _results, _discard):
        unit.define(body)


def _dispatch(code: Function, self: Word, values: Word, count: Word, names: Word) -> None:
    state = self[TUPLE_ITEMS][DATA]
    signature, mode, frame = state[0], state[1], code.stack(len(_Frame))
    parameters, runs = signature[Signature.PARAMETERS], mode.equals(Mode.RUN)
    size = signature[Signature.WORDS]
    words = code.stack(size + parameters * (parameters + (len(View) + 2)))
    views = words + size * 8
    outputs = views + parameters * _VIEW
    key = outputs + parameters * 8
    frame[_Frame.SIGNATURE], frame[_Frame.WORDS], frame[_Frame.VIEWS] = signature, words, views
    frame[_Frame.OUTPUTS], frame[_Frame.KEY] = outputs, key
    frame[_Frame.OVERLAPS] = frame[_Frame.TENSORS] = frame[_Frame.MADE] = 0
    threads = words[size - 1] = code.address("pool")[Pool.THREADS]
    with code.loop():  # Leaving it hands the call to Python.
        code.leave_if(names | threads.equals(0))
        code.leave_if(count.differs(code.select(runs, signature[Signature.INPUTS], parameters)))
        code.leave_if(code.call("_take", frame, values, runs).equals(0))
        code.leave_if(code.call("_relate", frame, mode >= Mode.CHECKED).equals(0))
        row = code.variable(signature[Signature.VARIANTS])
        with code.loop():
            code.leave_if(row.equals(0))
            code.leave_if(code.call("_fits", frame, row))
            row.set(row[Row.NEXT])
        with code.when(mode.equals(Mode.PROBE)):
            with code.when(row):
                code.give(objects.none(code))
            length = (parameters + frame[_Frame.OVERLAPS]) * 8
            code.give(code.call("PyBytes_FromStringAndSize", key, length))
        code.leave_if(row.equals(0))
        with (
            code.when(frame[_Frame.TENSORS]),
            code.when(code.call("_mark_written", frame).equals(0)),
        ):
            code.give(code.call("_discard", frame))
        result = code.call("call_main", row, words, frame[_Frame.SIZE_CLASS])
        with code.when(frame[_Frame.MADE]):
            code.give(code.call("_results", frame, result))
        code.give(result)
    code.call("_discard", frame)
    code.give(code.call("PyObject_Vectorcall", self[TUPLE_ITEMS + 1], values, count, names))


def _take(code: Function, frame: Word, values: Word, runs: Word) -> None:
    signature, words, views = frame[_Frame.SIGNATURE], frame[_Frame.WORDS], frame[_Frame.VIEWS]
    with code.each(0, signature[Signature.DIMENSIONS]) as index:
        words[index] = -1
    given, scalars = code.variable(values), code.variable(0)
    with code.each(0, signature[Signature.PARAMETERS]) as index:
        rule, view = signature + (index * len(Rule) + len(Signature)) * 8, views + index * _VIEW
        place, kind = words + rule[Rule.WORD] * 8, rule[Rule.KIND]
        view[View.RULE], view[View.WORDS], view[View.UNITS] = rule, place, 1
        view[View.ELEMENTS] = view[View.TENSOR] = 0
        with code.when(kind.differs(Kind.ARRAY)):
            code.require(code.call("take_number", rule, given[0], place))
            given.set(given + 8)
            with code.when(kind.equals(Kind.INTEGER)):  # It may be a count of steps.
                scalars.set(scalars + place[0].bit_length() * 7)
        with code.when(kind.equals(Kind.ARRAY) > (runs & rule[Rule.ACCESS].equals(Access.OUT))):
            code.require(code.call("take_view", view, given[0], words))
            given.set(given + 8)
            frame[_Frame.TENSORS] = frame[_Frame.TENSORS] | view[View.TENSOR]
    frame[_Frame.SIZE_CLASS] = scalars
    with code.when(runs):
        code.give(code.call("_allocate", frame))
    code.give(1)


def _allocate(code: Function, frame: Word) -> None:
    with code.each(0, frame[_Frame.SIGNATURE][Signature.PARAMETERS]) as index:
        view = frame[_Frame.VIEWS] + index * _VIEW
        with code.when(view[View.RULE][Rule.ACCESS].equals(Access.OUT)):
            made = code.call("new_output", view, frame[_Frame.WORDS], frame[_Frame.TENSORS])
            with code.when(made.equals(0)):
                code.call("PyErr_Clear")
                code.give(0)
            frame[_Frame.OUTPUTS][frame[_Frame.MADE]] = made
            frame[_Frame.MADE] = frame[_Frame.MADE] + 1
    code.give(1)


def _relate(code: Function, frame: Word, trusted: Word) -> None:
    """Writes the key and the size class. Gives 0 if views may alias in a refused way."""
    count, views = frame[_Frame.SIGNATURE][Signature.PARAMETERS], frame[_Frame.VIEWS]
    key, elements = frame[_Frame.KEY], code.variable(0)
    with code.each(0, count) as index:
        view = views + index * _VIEW
        key[index] = view[View.UNITS]
        with code.when(view[View.ELEMENTS]):
            elements.set(elements + view[View.ELEMENTS])
            rule, low, high = view[View.RULE], view[View.LOW], view[View.HIGH]
            with code.when(rule[Rule.ACCESS].differs(Access.IN) > trusted):
                code.require(code.call("is_nested", view))
            with code.each(index + 1, count) as later:
                other = views + later * _VIEW
                with (
                    code.when(other[View.ELEMENTS]),
                    code.when((other[View.LOW] < high) & (low < other[View.HIGH])),
                    code.when(code.call("interleaved", view, other).equals(0)),
                ):
                    promised = rule[Rule.NOALIAS] | other[View.RULE][Rule.NOALIAS]
                    code.require(promised <= trusted)
                    written = rule[Rule.ACCESS] | other[View.RULE][Rule.ACCESS]
                    with code.when(written.differs(Access.IN) > promised):
                        overlap = (index * count + later) * 2 + code.call("same_view", view, other)
                        key[count + frame[_Frame.OVERLAPS]] = overlap
                        frame[_Frame.OVERLAPS] = frame[_Frame.OVERLAPS] + 1
    size_class = frame[_Frame.SIZE_CLASS] + elements.bit_length()
    frame[_Frame.SIZE_CLASS] = size_class & (SIZE_CLASSES - 1)
    code.give(1)


def _fits(code: Function, frame: Word, row: Word) -> None:
    signature, key, overlaps = frame[_Frame.SIGNATURE], frame[_Frame.KEY], frame[_Frame.OVERLAPS]
    count, wanted, ranges = signature[Signature.PARAMETERS], row + 8 * Row.KEY, row[Row.RANGES]
    code.require(row[Row.OVERLAPS].equals(overlaps))
    with code.each(0, count) as index:
        code.require(key[index] & wanted[index])
    with code.each(count, count + overlaps) as index:
        code.require(key[index].equals(wanted[index]))
    with code.when(ranges), code.each(0, signature[Signature.DIMENSIONS]) as index:
        value = frame[_Frame.WORDS][index]
        code.require((value >= ranges[index * 2]) & (value <= ranges[index * 2 + 1]))
    code.give(1)


def _mark_written(code: Function, frame: Word) -> None:
    """Tells autograd which tensors change. Gives 0 with an exception set if that fails."""
    with code.each(0, frame[_Frame.SIGNATURE][Signature.PARAMETERS]) as index:
        view = frame[_Frame.VIEWS] + index * _VIEW
        with code.when(view[View.TENSOR]), code.when(view[View.RULE][Rule.ACCESS]):
            tensors = _tuple(code, view + 8 * View.TENSOR, 1)
            code.require(tensors)
            increment = code.address("foreign")[Foreign.INCREMENT_VERSION]
            result = code.call("PyObject_CallOneArg", increment, tensors)
            code.call("Py_DecRef", tensors)
            code.require(result)
            code.call("Py_DecRef", result)
    code.give(1)


def _tuple(code: Function, items: Word, count: Word | int) -> Word:
    made = code.call("PyTuple_New", count)
    with code.when(made), code.each(0, count) as index:
        code.call("Py_IncRef", items[index])
        made[index + TUPLE_ITEMS] = items[index]
    return made


def _results(code: Function, frame: Word, result: Word) -> None:
    """The one output or a tuple of them, in place of the `result` of a call that succeeded."""
    outputs, made = frame[_Frame.OUTPUTS], frame[_Frame.MADE]
    with code.when(result.equals(0)):
        code.give(code.call("_discard", frame))
    code.call("Py_DecRef", result)
    with code.when(made.equals(1)):
        code.give(outputs[0])
    together = _tuple(code, outputs, made)
    code.call("_discard", frame)
    code.give(together)


def _discard(code: Function, frame: Word) -> None:
    with code.each(0, frame[_Frame.MADE]) as index:
        code.call("Py_DecRef", frame[_Frame.OUTPUTS][index])

"""The native code that takes an array or a tensor as a view, and compares views.

Tensors are read through DLPack's C exchange API. Each function that takes an argument gives 0 if
anything is wrong or unusual, and leaves it to Python to say what.
"""

from __future__ import annotations

from enum import IntEnum

from treadle.cpu.runtime import objects
from treadle.cpu.runtime.layout import ANY_STRIDE, Axis, Foreign, Rule
from treadle.cpu.runtime.native import Function, Unit, Word

DL_CPU = 1


class DLTensor(IntEnum):
    DATA = 0
    DEVICE = 1  # Its type in the low half.
    RANK_AND_TYPE = 2
    SHAPE = 3
    STRIDES = 4
    BYTE_OFFSET = 5


class View(IntEnum):
    """What is known of one argument of a call."""

    RULE = 0
    WORDS = 1  # The address of its address and strides among the words of `main`.
    SHAPE = 2
    ELEMENTS = 3  # Zero for a scalar.
    LOW = 4  # Its bytes lie from LOW up to HIGH.
    HIGH = 5
    UNITS = 6  # Each unit (see `Row`) that will do for it.
    TENSOR = 7  # The argument, if it is a tensor.


def define(unit: Unit) -> None:
    for body in (take_view, _take_tensor, _is_true, measure, is_nested, same_view, interleaved):
        unit.define(body)


def take_view(code: Function, view: Word, value: Word, dimensions: Word) -> None:
    rule, type, foreign = view[View.RULE], value[objects.TYPE], code.address("foreign")
    with code.when(type.differs(foreign[Foreign.NDARRAY])):
        with code.when(
            type.equals(foreign[Foreign.TENSOR]) | type.equals(foreign[Foreign.PARAMETER])
        ):
            code.give(code.call("_take_tensor", view, value, dimensions))
        code.require(code.call("PyType_IsSubtype", type, foreign[Foreign.NDARRAY]) << 32)
    dtype, flags = value[objects.DTYPE], rule[Rule.FLAGS]
    with code.when(dtype.differs(rule[Rule.DTYPE])):
        wanted = rule[Rule.DTYPE].part(objects.TYPE_NUMBER, 32)
        code.require(dtype.part(objects.TYPE_NUMBER, 32).equals(wanted))
        code.require(dtype.part(objects.BYTE_ORDER, 8).differs(ord(">")))
    code.require(value.part(objects.RANK, 32).equals(rule[Rule.RANK]))
    code.require((value.part(objects.FLAGS, 32) & flags).equals(flags))
    view[View.SHAPE] = value[objects.SHAPE]
    code.give(
        code.call("measure", view, value[objects.DATA], value[objects.STRIDES], 1, dimensions)
    )


def _take_tensor(code: Function, view: Word, value: Word, dimensions: Word) -> None:
    rule, foreign, tensor = view[View.RULE], code.address("foreign"), code.stack(len(DLTensor))
    needs = code.call("PyObject_GetAttr", value, foreign[Foreign.REQUIRES_GRAD])
    with code.when(code.call("_is_true", needs)):
        enabled = code.call("PyObject_CallNoArgs", foreign[Foreign.IS_GRAD_ENABLED])
        code.require(code.call("_is_true", enabled).equals(0))
    negated = code.call("PyObject_CallOneArg", foreign[Foreign.IS_NEG], value)
    code.require(code.call("_is_true", negated).equals(0))
    with code.when(foreign[Foreign.READ_TENSOR].invoke(value, tensor) << 32):
        code.call("PyErr_Clear")
        code.give(0)
    code.require(tensor.part(8 * DLTensor.DEVICE, 32).equals(DL_CPU))
    code.require(tensor[DLTensor.RANK_AND_TYPE].equals(rule[Rule.DL_TYPE] << 32 | rule[Rule.RANK]))
    view[View.SHAPE], view[View.TENSOR] = tensor[DLTensor.SHAPE], value
    data, strides = tensor[DLTensor.DATA] + tensor[DLTensor.BYTE_OFFSET], tensor[DLTensor.STRIDES]
    code.require(code.call("measure", view, data, strides, rule[Rule.ITEM], dimensions))
    code.give(tensor[DLTensor.DATA].differs(0) | view[View.ELEMENTS].equals(0))


def _is_true(code: Function, result: Word) -> None:
    """Consumes the result of a call. An exception counts as true."""
    with code.when(result.equals(0)):
        code.call("PyErr_Clear")
        code.give(1)
    code.call("Py_DecRef", result)
    code.give(result.differs(code.external("_Py_FalseStruct")))


def measure(
    code: Function, view: Word, data: Word, strides: Word, scale: Word, dimensions: Word
) -> None:
    """Completes a view that has its shape, and sets or checks its dimensions."""
    rule, words, shape = view[View.RULE], view[View.WORDS], view[View.SHAPE]
    item, axes = rule[Rule.ITEM], rule[Rule.AXES]
    low, high, bits = code.variable(data), code.variable(data + item), code.variable(data)
    elements, units, declared = code.variable(1), code.variable(1), code.variable(1)
    bit = code.variable(2)
    words[0] = data
    with code.each(0, rule[Rule.RANK]) as index:
        axis, extent = axes + index * (8 * len(Axis)), shape[index]
        wanted = code.variable(axis[Axis.EXTENT])
        with code.when(wanted < 0):
            place = dimensions + (wanted ^ -1) * 8
            with code.when(place[0] < 0):
                place[0] = extent
            wanted.set(place[0])
        code.require(extent.equals(wanted))
        elements.set(elements * extent)
        words[index + 1] = item
        units.set(units | bit)
        with code.when(extent > 1):
            stride, demanded = strides[index] * scale, axis[Axis.STRIDE]
            words[index + 1] = stride
            with code.when(demanded.differs(ANY_STRIDE)):
                declared.set(declared & demanded.equals(stride))
            # A later axis that is really contiguous rules out the earlier ones, and having none.
            units.set(code.select(stride.equals(item), bit, units ^ bit))
            span = stride * (extent - 1)
            backward = span & (span >> 63)
            low.set(low + backward)
            high.set(high + span - backward)
            bits.set(bits | stride)
        bit.set(bit << 1)
    view[View.ELEMENTS], view[View.LOW], view[View.HIGH] = elements, low, high
    view[View.UNITS] = code.select(elements, units, -1)
    code.give(elements.equals(0) | (declared & (bits & rule[Rule.ALIGNMENT]).equals(0)))


def _stride(view: Word, axis: Word) -> Word:
    return view[View.WORDS][axis + 1]


def _rank(view: Word) -> Word:
    return view[View.RULE][Rule.RANK]


def is_nested(code: Function, view: Word) -> None:
    """Whether each axis steps over all that the finer ones cover, so that no elements overlap."""
    shape, item, rank = view[View.SHAPE], view[View.RULE][Rule.ITEM], _rank(view)
    with code.each(0, rank) as axis, code.when(shape[axis] > 1):
        step, covered = abs(_stride(view, axis)), code.variable(item)
        with code.each(0, rank) as other, code.when(other.differs(axis)):
            finer = abs(_stride(view, other))
            with code.when(finer <= step):
                covered.set(covered + finer * (shape[other] - 1))
        code.require(step >= covered)
    code.give(1)


def same_view(code: Function, first: Word, second: Word) -> None:
    for field in Rule.RANK, Rule.DL_TYPE:
        code.require(first[View.RULE][field].equals(second[View.RULE][field]))
    code.require(first[View.WORDS][0].equals(second[View.WORDS][0]))
    with code.each(0, _rank(first)) as axis:
        code.require(first[View.SHAPE][axis].equals(second[View.SHAPE][axis]))
        code.require(_stride(first, axis).equals(_stride(second, axis)))
    code.give(1)


def interleaved(code: Function, first: Word, second: Word) -> None:
    """Whether, modulo one of the first view's strides, the two lie in ranges that do not meet."""
    with code.each(0, _rank(first)) as axis, code.when(_stride(first, axis)):
        period, widths = abs(_stride(first, axis)), []
        for view in first, second:
            widths.append(width := code.variable(view[View.RULE][Rule.ITEM]))
            with code.each(0, _rank(view)) as other, code.when(_stride(view, other) % period):
                width.set(width + abs(_stride(view, other)) * (view[View.SHAPE][other] - 1))
        gap = ((second[View.LOW] - first[View.LOW]) % period + period) % period
        with code.when((gap >= widths[0]) & (gap + widths[1] <= period)):
            code.give(1)

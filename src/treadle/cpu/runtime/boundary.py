"""The native function behind every Loom kernel's builtin, driven by that kernel's descriptor.

Its `self` is a tuple that starts with the descriptor (a NumPy array of words), a Python function
that takes any call with an argument that is not in its simplest form, and one that raises the
error for a task's status words.
"""

from __future__ import annotations

from treadle.cpu.runtime import objects, pool
from treadle.cpu.runtime.layout import (
    LINE,
    USER_DTYPE_SHIFT,
    Descriptor,
    Kind,
    Pool,
    Rule,
)
from treadle.cpu.runtime.native import Function, Unit, Word
from treadle.cpu.runtime.objects import DATA, TUPLE_ITEMS
from treadle.cpu.runtime.pool import Job

_NPY_ITEM_REFCOUNT = 1


def define(unit: Unit) -> None:
    unit.method("method", "_enter", objects.METH_FASTCALL | objects.METH_KEYWORDS)
    unit.define(_enter)
    unit.define(_unpack)


def _enter(code: Function, self: Word, values: Word, count: Word, names: Word) -> None:
    descriptor = self[TUPLE_ITEMS][DATA]
    # Workers read these, so they are padded to keep them apart from the rest of the stack.
    arguments = code.stack(descriptor[Descriptor.WORDS] + LINE // 4) + LINE
    with code.when(code.call("_unpack", descriptor, values, count, arguments).equals(0) | names):
        code.give(code.call("PyObject_Vectorcall", self[TUPLE_ITEMS + 1], values, count, names))
    job = pool.begin(code)
    status = job + 8 * Job.STATUS
    pool.clear_status(status, job)
    tasks = descriptor[Descriptor.PLAN].invoke(status, arguments)
    with code.when(status[0].equals(0) & (tasks > 0)):
        job[Job.RUN], job[Job.ARGUMENTS] = descriptor[Descriptor.RUN], arguments
        code.call("launch", descriptor + 8 * Descriptor.COST, job, tasks, job[Job.POLLED])
        pool.finish(code, job)
        code.require(job[Job.LIMIT].differs(pool.INTERRUPTED))
    code.give(code.call("conclude", status, self[TUPLE_ITEMS + 2]))


def _unpack(code: Function, descriptor: Word, values: Word, count: Word, arguments: Word) -> None:
    """Writes the words of a call's arguments and gives 1, or gives 0 if Python has work to do."""
    unstarted = code.address("pool")[Pool.THREADS].equals(0)
    code.require(count.equals(descriptor[Descriptor.PARAMETERS]) > unstarted)
    cursor = code.variable(arguments)
    with code.each(0, count) as index:
        rule = descriptor + (index * len(Rule) + len(Descriptor)) * 8
        is_array, value = rule[Rule.KIND].equals(Kind.ARRAY), values[index]
        with code.when(is_array):
            _array(code, rule, value, cursor)
        with code.when(is_array.equals(0)):
            code.require(code.call("take_number", rule, value, cursor))
        cursor.set(cursor + (is_array + 1) * 8)
    code.give(1)


def _array(code: Function, rule: Word, value: Word, place: Word) -> None:
    code.require(value[objects.TYPE].equals(rule[Rule.TYPE]))
    dtype, flags = value[objects.DTYPE], rule[Rule.FLAGS]
    code.require((value.part(objects.FLAGS, 32) & flags).equals(flags))
    code.require((dtype.part(objects.DTYPE_FLAGS, 8) & _NPY_ITEM_REFCOUNT).equals(0))
    code.require(dtype.part(objects.BYTE_ORDER, 8).differs(ord(">")))
    number = dtype.part(objects.TYPE_NUMBER, 32)
    bit = code.select(number < 32, number, number - USER_DTYPE_SHIFT) & 2**32 - 1
    code.require(rule[Rule.DTYPES] >> bit.min(63) & 1)
    length = code.variable(dtype[objects.ITEM_SIZE])
    with code.each(0, value.part(objects.RANK, 32)) as axis:
        length.set(length * value[objects.SHAPE][axis])
    place[0], place[1] = value[DATA], length

"""Hand-built `main`s that report what the runtime and the call boundary do with them."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from probes import SPAN
from waveform import HOST, Body

from treadle.cpu.program import Site
from treadle.intent.cpu.entry import Entry
from treadle.intent.interface import native
from treadle.intent.interface.compiled import Compiled
from treadle.intent.interface.stages import Stages
from treadle.intent.kir.ops import KERNEL, Parameter
from treadle.ir.core import Module, Op
from treadle.loom.types import BUFFER, I1, I64


def compiled(parameters, dimensions, functions):
    """A kernel whose only variant, for contiguous vectors, is these functions of wave form."""
    attrs = {"parameters": parameters, "dimensions": dimensions}
    op = Op(KERNEL, attrs=attrs, regions=[Body().region])
    kernel = SimpleNamespace(name="probe", op=op, text=repr(attrs), origins=[], spans=[SPAN])
    stages = Stages(kernel, HOST, (None,))
    stages.entry = Entry(Module(functions), [Site("PROBE/001", "task {0} failed", 0)])
    kind = mock.Mock(return_value=stages, symbol=Stages.symbol, compiler=Stages.compiler)
    with mock.patch.object(native, "Stages", kind):
        result = Compiled(kernel, {}, "cpu")
        result.prepare(*[np.zeros((0, 4), np.int64) if p.access else 0 for p in parameters])
    return result


def loop(body, stop, start=0):
    """Gives the block of a loop, to be filled after the call."""
    inner = Body(I64)
    start = body.number(start) if isinstance(start, int) else start
    body.op("scf.for", [], [inner], lower_bound=start, upper_bound=stop, step=body.number(1))
    return inner


def add_at(body, place, offset, amount):
    fields = {"kind": "addi", "ordering": "relaxed"}
    body.op("wave.atomic", [I64], value=amount, buffer=place, offset=offset, **fields)


def scratch_kernel():
    """Takes a log, the bytes of main's and of each task's scratch, and a number of launches.

    Task i takes log[i, 0] steps, or fails if that is negative. It adds what main left in its own
    scratch, a one, to log[i, 1], and writes the addresses of both scratches after that.
    """
    task = Body(BUFFER, BUFFER, I64, I64, I64)
    log, shared, size, first, last = task.args
    own = task.op("wave.scratch", [BUFFER], bytes=size)
    each = loop(task, last, first)
    row = each.apply("scalar.muli", [I64], each.args[0], each.number(32))
    fields = [each.apply("scalar.addi", [I64], row, each.number(at)) for at in (8, 16, 24)]
    steps, failure = each.load(I64, log, row), Body()
    failure.op("wave.fail", details=[each.args[0]], site=0)
    negative = each.apply("scalar.cmpi", [I1], steps, each.number(0), predicate="slt")
    each.op("scf.if", [], [failure.yields()], condition=negative)
    each.store(each.number(7), own)
    step = loop(each, steps)
    add_at(step, own, step.number(0), step.number(1))
    step.yields()
    add_at(each, log, fields[0], each.load(I64, shared))
    for field, buffer in zip(fields[1:], (shared, own), strict=True):
        each.store(each.op("wave.address", [I64], buffer=buffer), log, field)
    each.yields()

    main = Body(I64, BUFFER, I64, I64, I64, I64, I64, I64)
    count, log, _, _, main_size, task_size, launches, _ = main.args
    shared = main.op("wave.scratch", [BUFFER], bytes=main_size)
    main.store(main.number(1), shared)
    turn = loop(main, launches)
    turn.op("wave.parallel", count=count, captures=[log, shared, task_size], callee="task")
    turn.yields()
    scalars = [Parameter(name, "i64") for name in ("main", "task", "launches")]
    functions = [main.function(), task.function(symbol="task", visibility="private")]
    return compiled([Parameter("log", "i64", "inout", ("N", 4)), *scalars], ("N",), functions)


def run_tasks(kernel, steps, main=64, task=64, launches=1):
    """For each task: how often it ran, and the addresses of main's scratch and of its own."""
    log = np.zeros((len(steps), 4), np.int64)
    log[:, 0] = steps
    kernel(log, main, task, launches)
    return log.T[1:]


def is_mapped(address):
    with open("/proc/self/maps") as maps:
        ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
    return any(low <= address < high for low, high in ranges)

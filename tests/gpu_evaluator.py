"""Runs a GPU program on NumPy arrays, one instance after another, and checks what it promises.

Every access must lie within its view, a box must be the same access as its coordinates, instances
must not meet but through atomics, and an instance must pass a barrier between a write and a read.
"""

import numpy as np

from treadle.intent.gpu import ops as gpu
from treadle.intent.gpu.compiler import construct
from treadle.intent.gpu.launch import Plan
from treadle.intent.gpu.text import parse_program, program_text
from treadle.intent.providers.launching.variants import assumptions_of
from treadle.loom.numbers import dtype_of
from treadle.loom.reference.lanewise import function_of, plan_lanewise
from treadle.loom.reference.values import constant
from treadle.loom.types import element_of

POISON = 0x7B
# Blocks so small that most tensors of a test take several tiles, and go to memory.
TINY = {"block": 32, "chunk": 32, "whole": 512, "square": 4, "rows": 16, "columns": 16, "slice": 16}


def scalar(number, type):
    return constant(number, type).reshape(())


class Machine:
    def __init__(self, instances):
        self.instances = instances
        self.instance = self.status = 0
        self.values = {}
        self.touched = []  # The instance, the kind of access and the addresses.
        self.unsettled = []  # The addresses stored to since the last barrier.
        self.executed = []

    def run(self, block, args=()):
        self.values.update(zip(block.args, args, strict=True))
        for op in block.ops[:-1]:
            xs = [self.values[x] for x in op.operands]
            rule = self.lanewise if op.kind.lanewise else getattr(self, op.name.replace(".", "_"))
            found = rule(op, *xs)
            found = found if isinstance(found, list) else [found]
            self.values.update(zip(op.results, found, strict=False))
        return [self.values[x] for x in block.ops[-1].operands]

    def lanewise(self, op, *xs):
        xs = np.broadcast_arrays(*xs)
        flat = [np.ascontiguousarray(x).reshape(1, -1) for x in xs]
        if op.kind.lanewise.startswith(("divs", "divu", "rem", "floordiv")):
            assert flat[1].all(), "a divisor is zero"
            found = function_of(op.kind.lanewise, element_of(op.result.type))(*flat)
        else:
            found = plan_lanewise(op)(dict(zip(op.operands, flat, strict=True)))
        return found.reshape(xs[0].shape)

    def scalar_constant(self, op):
        return scalar(op["value"], op.result.type)

    gpu_parameter = scalar_constant

    def scf_select(self, op, *xs):
        return np.where(*xs)

    def scf_if(self, op, condition):
        return self.run(op.regions[0 if condition else 1].entry)

    def scf_for(self, op, start, stop, step, *state):
        for counter in range(start, stop, step):
            state = self.run(op.regions[0].entry, [np.array(counter, start.dtype), *state])
        return list(state)

    def scf_while(self, op, *state):
        while True:
            going, *state = self.run(op.regions[0].entry, state)
            if not going:
                return state
            state = self.run(op.regions[1].entry, state)

    def gpu_instance(self, op):
        return np.array(self.instance, np.int32)

    def gpu_instances(self, op):
        return np.array(self.instances, np.int32)

    def gpu_iota(self, op):
        return np.arange(*gpu.shape_of(op.result), dtype=np.int32)

    def gpu_expand(self, op, x):
        return x.reshape(gpu.shape_of(op.result))

    def gpu_broadcast(self, op, x):
        return np.broadcast_to(x, gpu.shape_of(op.result))

    def gpu_transpose(self, op, x):
        return x.transpose(op["axes"])

    def gpu_reduce(self, op, *xs):
        xs = [np.moveaxis(x, op["axis"], 0) for x in xs]
        while half := len(xs[0]) // 2:
            halves = [*(x[half:] for x in xs), *(x[:half] for x in xs)]
            xs = [
                np.broadcast_to(x, halves[0].shape) for x in self.run(op.regions[0].entry, halves)
            ]
        return [x[0, ...] for x in xs]

    def gpu_scan(self, op, *xs):
        xs, shift = [np.moveaxis(x, op["axis"], 0).copy() for x in xs], 1
        while shift < len(xs[0]):
            sides = [*(x[:-shift].copy() for x in xs), *(x[shift:].copy() for x in xs)]
            for x, found in zip(xs, self.run(op.regions[0].entry, sides), strict=True):
                x[shift:] = found
            shift *= 2
        return [np.moveaxis(x, 0, op["axis"]) for x in xs]

    def gpu_dot(self, op, lhs, rhs, addend):
        self.executed.append(op)
        return lhs.astype(addend.dtype) @ rhs.astype(addend.dtype) + addend

    def gpu_histogram(self, op, values):
        [bins] = gpu.shape_of(op.result)
        counts = np.bincount(values[self.values.get(op.get("mask"), ...)], minlength=bins)
        return counts.astype(np.int32).reshape(bins)

    def gpu_flat(self, op, view):
        assert view.flags.c_contiguous
        return view.reshape(-1)

    def gpu_barrier(self, op):
        self.unsettled = []

    def gpu_report(self, op, failed):
        self.status = op["site"] + 1 if failed.any() else self.status

    def gpu_failed(self, op):
        return np.array(self.status != 0)

    def reached(self, op, view, shape):
        """The mask of an access, and the coordinates where it is true."""
        mask = np.broadcast_to(self.values.get(op.get("mask"), True), shape)
        whole = [np.broadcast_to(self.values[x], shape) for x in op["coordinates"]]
        at = tuple(x[mask].astype(np.int64) for x in whole)
        assert all(((x >= 0) & (x < n)).all() for x, n in zip(at, view.shape, strict=True))
        if "origin" in op.attrs:
            box = [np.full(shape, self.values[x]) for x in op["origin"]]
            assert all(
                x.flat[0] < view.shape[n] for n, x in enumerate(box) if n not in op["doubtful"]
            )
            for axis, offsets, extent in zip(op["axes"], np.indices(shape), shape, strict=True):
                assert not op["aligned"] or box[axis].flat[0] % extent == 0
                box[axis] = box[axis] + offsets
            assert all((x == y).all() for x, y in zip(box, whole, strict=True))
            assert (mask == np.all([x < n for x, n in zip(box, view.shape, strict=True)], 0)).all()
        addresses = np.full(mask.sum(), view.ctypes.data)
        addresses += sum(x * stride for x, stride in zip(at, view.strides, strict=True))
        assert not any(np.isin(addresses, each).any() for each in self.unsettled), "no barrier"
        self.unsettled += [addresses] * (op.kind is gpu.STORE)
        self.touched.append((self.instance, op.kind, addresses))
        return mask, (np.zeros(mask.sum(), int), *at)

    def gpu_load(self, op, view):
        shape = gpu.shape_of(op.result)
        mask, at = self.reached(op, view, shape)
        found = np.zeros(shape, view.dtype)
        found[...] = self.values.get(op.get("fill"), found)
        found[mask] = view[None][at]
        return found

    def gpu_store(self, op, value, view):
        mask, at = self.reached(op, view, value.shape)
        view[None][at] = value[mask]

    def gpu_atomic(self, op, value, view):
        (mask, at), kind = self.reached(op, view, value.shape), op["kind"]
        expected = self.values.get(op.get("expected"), value)[mask]
        old, memory, given = np.zeros_like(value[mask]), view[None], value[mask]
        if op["ordering"] == "acq_rel":  # What came before is ordered before what others do later.
            self.touched = [each for each in self.touched if each[0] != self.instance]
        for n, place in enumerate(zip(*at, strict=True)):
            old[n], new = memory[place], given[n : n + 1]
            if (kind, new.dtype) == ("addf", np.float32):
                new = flushed(flushed(old[n : n + 1]) + flushed(new))
            elif kind == "cmpxchg":
                new = new if old[n].tobytes() == expected[n].tobytes() else old[n : n + 1]
            elif not kind.startswith("xchg"):
                own = element_of(op.result.type)
                new = (
                    old[n : n + 1]
                    if kind == "load"
                    else function_of(kind, own)(old[n : n + 1], new)
                )
            memory[place] = new[0]
        found = np.zeros(value.shape, view.dtype)
        found[mask] = old
        return found

    def refuse_races(self):
        def pairs(*kinds):
            rows = [np.stack([a, a * 0 + n]) for n, kind, a in self.touched if kind in kinds]
            return np.concatenate([np.zeros((2, 0), int), *rows], axis=1)

        for writing, others in ((gpu.STORE, gpu.ACCESSES), (gpu.ATOMIC, (gpu.LOAD,))):
            written, touched = pairs(writing), pairs(*others)
            if written.size:
                written = written[:, np.argsort(written[0])]
                at = np.searchsorted(written[0], touched[0]).clip(max=written.shape[1] - 1)
                met = (written[0, at] == touched[0]) & (written[1, at] != touched[1])
                assert not met.any(), "two instances meet"


def flushed(x):
    """As NVIDIA's atomic sum takes and gives an f32."""
    return np.where(abs(x) < 2.0**-126, np.copysign(np.float32(0), x), x)


def evaluate(program, given):
    """Runs a program on each dimension and each argument, and gives the machine that did."""
    plan = Plan(program)
    launch, args = plan(given), []
    for arg, x in zip(gpu.host_of(program).args, given, strict=True):
        type = element_of(arg.type)
        args.append(scalar(x, type) if arg.type is type else x.view(dtype_of(type)))
    for buffer, length in zip(gpu.buffers_of(program), launch.lengths, strict=True):
        dtype = np.dtype(dtype_of(buffer.view.type.element))
        filler = 0 if buffer.zeroed else 1 if dtype.kind == "b" else POISON
        args += [np.array(length), np.full(length * dtype.itemsize, filler, np.uint8).view(dtype)]
    machine = Machine(launch.instances)
    with np.errstate(all="ignore"):
        for machine.instance in reversed(range(launch.instances)):
            machine.unsettled = []
            machine.run(gpu.body_of(program), args)
    machine.refuse_races()
    if machine.status:
        raise plan.failure(machine.status)
    return machine


class Evaluator:
    """A stand-in for a GPU. A `general` program is made without a look at the sizes.

    `program` and `machine` are those of the last call.
    """

    name = "the GPU program"

    def __init__(self, config=None, general=False, wide=False, text=False, **capabilities):
        self.config, self.general, self.wide, self.text = config, general, wide, text
        self.capabilities = gpu.Capabilities(**capabilities)
        self.programs = {}

    def __str__(self):
        return self.name

    def execute(self, compiled, bound):
        kernel, given = compiled.kernel.op, [*bound.dimensions, *bound.arguments]
        variant = assumptions_of(compiled.signature, bound)[0]
        variant = variant._replace(wide=variant.wide or self.wide)
        known = self.programs.setdefault((kernel, variant), [])
        serving = [program for program in known if Plan(program)(given) is not None]
        if not serving:
            hints = None if self.general else given
            program = construct(kernel, variant, self.capabilities, self.config, hints)
            if self.text:
                program = parse_program(text := program_text(program))
                assert program_text(program) == text
            known.append(program)
        self.program = (serving or known)[-1]
        self.machine = evaluate(self.program, given)

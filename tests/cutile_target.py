"""cuTile's source as a target of the shared trials, launched by Treadle's own slots."""

import ctypes
import struct
from contextlib import contextmanager
from importlib.util import find_spec

import numpy as np
from cutile_stand_in import DTYPES, POISON, Array, Tile, launcher
from witnesses import require

from treadle.intent.gpu.launch import Plan
from treadle.intent.providers.cutile.backend import CuTile
from treadle.intent.providers.cutile.compiler import export
from treadle.intent.providers.launching.backend import Binary
from treadle.intent.providers.launching.building import Build
from treadle.intent.providers.launching.calls import Call, Executable, Loaded, plan_arguments
from treadle.intent.providers.launching.variants import assumptions_of


def require_cutile():
    require(find_spec("cuda") and find_spec("cuda.tile"), "cuda-tile")


class _Host:
    """A `Gpu` whose binaries hold a printed module. It checks what each array's constraint says."""

    chip, is_emulated = "sm_90", True

    def __init__(self):
        self.spans = []

    def load(self, binary):
        module = binary.image
        run = launcher(module.text, module.entry)

        def launch(grid, block, values, shared, stream):
            pairs = zip(binary.slots, values, strict=True)
            packed = iter((slot.format, struct.pack(slot.format, x)) for slot, x in pairs)
            run(grid[0], [self._argument(each, packed) for each in module.arguments])

        return launch

    def _argument(self, argument, packed):
        dtype, facts = DTYPES[argument.dtype], argument.array
        given = [next(packed) for _ in argument.slots]
        if facts is None:
            return Tile(np.frombuffer(given[0][1], dtype.numpy).reshape(()))
        formats, rank = "".join(format for format, _ in given), len(facts.extents)
        assert formats == "Q" + "iq"[facts.is_wide] * 2 * rank
        address, *numbers = (struct.unpack(*each)[0] for each in given)
        shape, strides = numbers[:rank], numbers[rank:]
        assert address % facts.alignment == 0 and not any(np.mod(shape, facts.extents))
        for axis, stride in enumerate(strides):
            assert stride == 1 if axis == facts.unit else stride >= 0 and stride % facts.step == 0
        holding = [span for span in self.spans if 0 <= address - span.ctypes.data < span.size]
        low = min((each.ctypes.data for each in holding), default=address)
        high = max((each.ctypes.data + each.size for each in holding), default=address)
        size = dtype.numpy.itemsize
        memory = np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8)
        memory = memory[(address - low) % size :]
        memory = memory[: len(memory) // size * size].view(dtype.numpy)
        memory.flags.writeable = facts.is_written
        index = DTYPES["int64" if facts.is_wide else "int32"]
        return Array(memory, (address - low) // size, shape, strides, index)

    @contextmanager
    def allocation(self, size):
        with self.staged([np.full(size + 16, POISON, np.uint8)], False) as (address,):
            yield address + -address % 16

    @contextmanager
    def staged(self, arrays, restore):
        before, self.spans = self.spans, [*self.spans, *arrays]
        try:
            yield [array.ctypes.data for array in arrays]
        finally:
            self.spans = before

    def zero(self, address, size, stream):
        ctypes.memset(address, 0, size)

    def fetch(self, host, address, size, stream):
        ctypes.memmove(host, address, size)

    def synchronize(self, stream):
        """A launch returns when it is done."""


class OnNumpy:
    """A stand-in. `general` code is as `treadle compile` makes it, with no look at the sizes.

    With a `format`, each module also goes through cuTile itself. `source` is the last call's.
    """

    def __init__(self, config=None, general=False, wide=False, format=None):
        self.config, self.general, self.wide, self.format = config or {}, general, wide, format
        self._backend, self._host, self._loaded = CuTile("sm_90"), _Host(), {}

    def __str__(self):
        return "cuTile's source"

    def execute(self, compiled, bound):
        kernel, given = compiled.kernel.op, plan_arguments(bound)
        variant, alignment = assumptions_of(compiled.signature, bound)
        variant = variant._replace(wide=variant.wide or self.wide)
        if self.general:
            alignment = alignment._replace(views=(), multiples=(1,) * len(bound.dimensions))
        known = self._loaded.setdefault((kernel, variant, alignment), [])
        loaded = next((each for each in known if each.executable.plan(given) is not None), None)
        if loaded is None:
            build = Build(
                kernel, self._backend, variant, alignment, None if self.general else given
            )
            known.append(loaded := self._load(build.program(self.config), alignment))
        self.source = loaded.executable.binary.image.text
        Call(loaded, bound, loaded.executable.plan(given)).run(bound)

    def _load(self, program, alignment):
        module = self._backend.module(program, alignment)
        if self.format:
            require_cutile()
            export(module, self._backend.chip, self.format)
        binary = Binary(module, module.entry, module.slots(), 1)
        return Loaded(Executable(program, Plan(program), alignment, binary), self._host)

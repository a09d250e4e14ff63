"""Runs RISC-V objects under qemu, from a C program that calls them as their header says."""

import os
import re
import shutil
import struct
import subprocess
import tempfile
from functools import cache, partial
from itertools import combinations, cycle
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from targets import StandIn
from witnesses import require

from treadle.checks.artifacts import Build
from treadle.codegen.target import target_named
from treadle.cpu.lower import lower, spans_of
from treadle.cpu.runtime.loader import raise_failure
from treadle.intent.cpu.entry import Variant
from treadle.intent.interface.binding import is_written
from treadle.intent.interface.linkable import Linkable
from treadle.loom.arguments import bind

PAGE, CHUNK = 4096, 1 << 18
POOLED, GUARDS, ARGUMENTS = 9, 10, 128  # As in the driver.
DRIVER = Path(__file__).with_name("riscv_driver.c")
_programs = {}
_folder = cache(tempfile.TemporaryDirectory)


def _truncates_vectors(code):
    """Whether some four bytes are a `vfcvt.rtz`, or its widening or narrowing twin."""
    words = np.ndarray([len(code) // 2 - 1], "<u4", code, strides=[2])
    return bool(np.any(words & 0xFC03707F == 0x48031057))


def _for_old_qemu(assembly):
    """qemu 7.2 aborts on those, unless an instruction just before has the dynamic rounding mode.

    The one that is put there writes to the zero register.
    """
    return re.sub(r"\tvf[wn]?cvt\.rtz", r"\t.balign 8\n\tfcvt.w.s zero, ft0, dyn\n\g<0>", assembly)


def linked(code, assembly, header, call):
    """The path of a program. `assembly` gives the text of the code."""
    for tool in "clang-22", "ld.lld-22", "qemu-riscv64":
        require(shutil.which(tool), tool)
    folder = Path(tempfile.mkdtemp(dir=_folder().name))
    kernel = "kernel.o"
    if _truncates_vectors(code):
        kernel, code = "kernel.s", _for_old_qemu(assembly()).encode()
    (folder / kernel).write_bytes(code)
    (folder / "kernel.h").write_text(header)
    options = (
        "--target=riscv64-linux-gnu -march=rv64gc -ffreestanding -nostdlib -static -Werror -I."
    )
    linker = f"--ld-path={shutil.which('ld.lld-22')}"
    command = ["clang-22", *options.split(), linker, f"-DCALL={call}", DRIVER, kernel]
    subprocess.run(command, cwd=folder, check=True)
    return folder / "a.out"


def _spans(arrays):
    """The stretches of memory that the arrays lie in, as bytes, by their first address."""
    spans = []
    for array in sorted((x for x in arrays if x.size), key=byte_bounds):
        low, high = byte_bounds(array)
        if spans and low < spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], high)
        else:
            corner = array[(*(slice(-1, None) if x < 0 else slice(1) for x in array.strides), ...)]
            spans.append([low, high, corner])
    return {
        low: as_strided(corner.reshape(1).view(np.uint8), [high - low], [1])
        for low, high, corner in spans
    }


def execute(program, values, bits):
    """Gives the status words. Each array ends within 16 bytes of a page that cannot be touched."""
    spans = _spans([value for value in values if isinstance(value, np.ndarray)])
    places, guards = {}, [PAGE]
    for low, span in spans.items():
        guards.append(guards[-1] + (len(span) // PAGE + 3) * PAGE)
        places[low] = guards[-1] - len(span) - -(low + len(span)) % 16

    def word(value):
        if not isinstance(value, np.ndarray):
            return struct.pack("d", value) if isinstance(value, float) else word_of(value)
        low = max((low for low in spans if low <= value.ctypes.data), default=None)
        return word_of(places[low] + value.ctypes.data - low if value.size else guards[0])

    def word_of(number):
        return (int(number) % 2**64).to_bytes(8, "little")

    with tempfile.TemporaryFile() as file:
        write = partial(os.pwrite, file.fileno())
        file.truncate(guards[-1] + PAGE)
        write(word(guards[-1] + PAGE), 0)
        write(word(bits > 128), 8 * POOLED)
        write(b"".join(map(word, [len(guards), *guards])), 8 * GUARDS)
        write(b"".join(map(word, values)), 8 * ARGUMENTS)
        # A chunk of zeros is left a hole, so that a lazily mapped array stays small.
        chunks = [
            (span[at : at + CHUNK], places[low] + at)
            for low, span in spans.items()
            for at in range(0, len(span), CHUNK)
        ]
        for chunk, place in chunks:
            if chunk.max():
                write(chunk, place)
        # Lanes that an instruction may leave undefined get all ones.
        chip = f"rv64,v=true,vext_spec=v1.0,vlen={bits},rvv_ta_all_1s=true,rvv_ma_all_1s=true"
        command = ["qemu-riscv64", "-cpu", chip, program]
        subprocess.run(command, stdin=file, stderr=subprocess.PIPE, cwd=program.parent, check=True)
        for chunk, place in chunks:
            if _holds_data(file, place):
                found = np.frombuffer(os.pread(file.fileno(), len(chunk), place), np.uint8)
                if len(changed := np.flatnonzero(found != chunk)):
                    chunk[changed] = found[changed]
        return os.pread(file.fileno(), 64, 8)


def _holds_data(file, place):
    try:
        return os.lseek(file.fileno(), place, os.SEEK_DATA) < place + CHUNK
    except OSError:  # Nothing but a hole is left.
        return False


def _listed(values):
    kinds = {np.ndarray: "ARRAY", float: "FLOAT"}
    return "".join(f", {kinds.get(type(x), 'WORD')}({at})" for at, x in enumerate(values))


def _variant(parameters, arguments):
    def unit(array):
        axes = range(np.ndim(array))
        return max((at for at in axes if array.strides[at] == array.itemsize), default=None)

    def layout(array):
        return array.ctypes.data, array.shape, array.strides, array.dtype

    views = [at for at, parameter in enumerate(parameters) if parameter.access]
    overlaps = [
        (i, j, layout(arguments[i]) == layout(arguments[j]))
        for i, j in combinations(views, 2)
        if (is_written(parameters[i]) or is_written(parameters[j]))
        and np.may_share_memory(arguments[i], arguments[j])
    ]
    return Variant(tuple(map(unit, arguments)), tuple(overlaps))


def _python_program(kernel, target, variant, listed):
    """One program serves every vector length."""
    key = kernel.text, repr(kernel.origins), target, variant
    if key not in _programs:
        stages = Linkable(kernel, target_named(target), variant)
        call = f"{stages.symbol}(status, file[POOLED] ? &pool : 0{listed})"
        program = linked(stages.object, lambda: stages.assembly, stages.header, call)
        _programs[key] = stages.sites, program
    return _programs[key]


def _call(target, bits, compiled, bound):
    kernel, parameters = compiled.kernel, compiled.signature.parameters
    variant, values = _variant(parameters, bound.arguments), [*bound.dimensions]
    for parameter, value, unit in zip(parameters, bound.arguments, variant.unit, strict=True):
        declared = parameter.strides or [None] * len(parameter.shape)
        free = [at for at, stride in enumerate(declared) if stride is None and at != unit]
        values += [value, *(value.strides[at] // value.itemsize for at in free)]
    sites, program = _python_program(kernel, target, variant, _listed(values))
    if any(status := execute(program, values, bits)):
        raise_failure(kernel.name, sites, kernel.spans, status)


def riscv(bits, target="cpu:riscv64"):
    """A target for the trials of Python kernels. Past 128 bits, the call is given a pool."""
    return StandIn(f"{target} on {bits} bits", partial(_call, target, bits))


def loom_launcher(kernel, lengths, target="cpu:riscv64"):
    """As `treadle.cpu.device.compile_kernel`. Calls take turns at the vector lengths."""
    build, program = Build([kernel], target), lower(kernel, target_named(target))
    [name], turns = build.kernels, cycle(lengths)

    @cache
    def built(listed):
        call = f"{name}_run(status{listed}, 0, {name}_plan(status{listed}))"
        code, header = build.stage("object"), build.stage("header").decode()
        return linked(code, lambda: build.stage("asm").decode(), header, call)

    def launch(*given):
        with bind(kernel.name, program.parameters, given) as arguments:
            values = [y for x in arguments for y in ([x, x.size] if np.ndim(x) else [x])]
            if any(status := execute(built(_listed(values)), values, next(turns))):
                raise_failure(kernel.name, program.sites, spans_of(kernel), status)

    return launch

"""The emulator as a `Runner`: finds or compiles a kernel's program, and sees a launch through."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from hashlib import blake2b
from math import prod
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from treadle.amdgpu.emulator import launches
from treadle.amdgpu.emulator.faults import explain
from treadle.amdgpu.emulator.layout import ROW, Launch
from treadle.amdgpu.isa import Isa, isa_for
from treadle.amdgpu.objects import CodeObject, KernelCode
from treadle.amdgpu.runner import Checked, Pointer, Triple
from treadle.codegen.target import Target, host_target
from treadle.cpu.runtime.loader import forget_cost, load
from treadle.support.errors import Error, KernelError
from treadle.support.source import Span

if TYPE_CHECKING:
    from treadle.cpu.program import Program

MAX_STEPS = 10**9
_programs: WeakKeyDictionary[CodeObject, dict[Any, Callable[..., None]]] = WeakKeyDictionary()


class Emulator:
    """`spans` gives the source of the instruction at each address, for errors.

    `trace` is a workgroup's number in launch order and a wave's within it. What that wave does is
    printed on stdout, for one `lane` if that is given. A wave may run `max_steps` instructions.
    """

    def __init__(
        self,
        spans: Mapping[int, Span] | None = None,
        *,
        trace: tuple[int, int] | None = None,
        lane: int | None = None,
        max_steps: int | None = None,
        check_waits: bool = True,
        target: Target | None = None,
    ) -> None:
        self.spans = spans or {}
        self.trace = trace or (None if lane is None else (0, 0))
        self.lane = lane
        self.max_steps = min(max_steps or MAX_STEPS, 2**62)
        self.check_waits = check_waits
        self.target = target or host_target()
        # A code object's variables last from one launch to the next.
        self._images: WeakKeyDictionary[CodeObject, launches.Region] = WeakKeyDictionary()

    def launch(
        self,
        code_object: CodeObject,
        kernel: KernelCode,
        arguments: Sequence[Checked | Pointer],
        grid: Triple,
        block: Triple,
        shared: int = 0,
    ) -> None:
        chip = code_object.chip
        if chip.family not in ("gfx11", "gfx12"):
            raise Error(f"error: the emulator runs gfx11 and gfx12 code, and this is {chip.name}")
        if prod(grid) >= 2**62:
            raise Error(f"error: a grid of {prod(grid)} workgroups is too large")
        if chip.family == "gfx12" and max(grid[1:]) > 2**16:
            raise Error(f"error: {chip.name} allows 65536 workgroups along y and z, not {grid}")
        lds = launches.lds_bytes(code_object, kernel, shared)
        program = self._program(code_object, kernel, block)
        if code_object not in self._images:
            self._images[code_object] = launches.load_image(code_object)
        image, shape = self._images[code_object], (grid, block, shared)
        regions = launches.regions_of(image, kernel, arguments, shape, lds)
        words = launches.launch_words(kernel, regions)
        words[: Launch.STOP] = *grid, prod(block), lds, self.max_steps
        items = launches.work_items(block, kernel.descriptor["system_vgpr_workitem_id"] + 1)
        isa = isa_for(chip.name, kernel.wave_size)
        try:
            if self.trace:
                self._run_traced(program, words, items, code_object.image, isa)
            else:
                _run(program, words, items)
        except KernelError as stop:
            figures = {"lds": lds, "max_steps": self.max_steps}
            raise explain(stop, kernel, isa, self.spans, regions, **figures) from None

    def _program(
        self, code_object: CodeObject, kernel: KernelCode, block: Triple
    ) -> Callable[..., None]:
        options: dict[str, Any] = {
            "whole": prod(block) % kernel.wave_size == 0,
            "width": next(n for n in (kernel.wave_size, ROW, 1) if block[0] % n == 0),
            "traced": bool(self.trace),
            "check_waits": self.check_waits,
        }
        known = _programs.setdefault(code_object, {})
        key = kernel.name, self.target, *options.values()

        def build() -> Program:
            from treadle.amdgpu.emulator.translation import translate

            return translate(code_object, kernel, self.target, self.spans, **options)

        if key not in known:
            name = f"emulated {blake2b(code_object.data).hexdigest()} {kernel.name!r} {options}"
            known[key] = load(name, build, [None], self.target)
        return known[key]

    def _run_traced(
        self, program: Callable[..., None], words: NDArray[Any], items: Any, image: bytes, isa: Isa
    ) -> None:
        from treadle.amdgpu.emulator import tracing

        log = np.zeros(tracing.LIMIT, np.uint8)
        start = log.ctypes.data
        words[Launch.TRACE_GROUP : Launch.TRACE_CURSOR] = self.trace
        words[Launch.TRACE_CURSOR], words[Launch.TRACE_END] = start, start + log.size
        try:
            _run(program, words, items)
        finally:
            size = int(words[Launch.TRACE_CURSOR]) - start
            # A record that did not fit is far shorter than what is left out here.
            kept = size if size <= log.size else log.size - (1 << 16)
            for line in tracing.lines(log[:kept].tobytes(), image, isa, self.lane):
                print(line)
            if kept < size:
                print(f"note: the trace stops after {log.size >> 20} MiB", file=sys.stderr)


def _run(program: Callable[..., None], words: NDArray[Any], items: Any) -> None:
    """The main thread cannot see Ctrl-C from inside a workgroup, so another does the work."""
    if threading.current_thread() is not threading.main_thread():
        return program(words, items)
    raised: list[BaseException] = []
    done = threading.Event()

    def work() -> None:
        try:
            forget_cost(program)
            program(words, items)
        except BaseException as error:
            raised.append(error)
        finally:
            done.set()

    worker = threading.Thread(target=work, name="treadle emulator")
    try:
        worker.start()
        done.wait()
    finally:
        words[Launch.STOP] = 1
        if worker.ident is not None:
            done.wait()
            worker.join()
    if raised:
        raise raised.pop()
    return None

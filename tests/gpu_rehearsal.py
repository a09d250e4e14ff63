"""A machine for `make gpu` with no card: `python tests/gpu_rehearsal.py [PART ...] [--only GLOB]`.

Python kernels run on the emulator, hand-written Triton on Triton's interpreter, and PyTorch on the
CPU. Loom kernels run on the host behind the stand-in driver, and rewritten ones are only loaded.
"""

import os
import signal
import sys
import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from unittest.mock import patch

from benchmarks.gpu.machine import ROOT, Machine

ABSENT = "platformdirs", "zstandard", "lz4", "elftools"
_PROGRAM = """
import sys
from treadle.cuda.driver import card_at
function = card_at().function(open(sys.argv[1], "rb").read(), "window")
function.launch((1, 1, 1), (256, 1, 1), [bytes(size) for size in function.sizes])
print("bits")
"""


class _Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.time = perf_counter()

    def elapsed_time(self, end):
        return (end.time - self.time) * 1e3


class Rehearsal(Machine):
    tensors, is_tiny = "cpu", True
    traces = False  # Whether torch.compile traces, which takes seconds to import.
    patience = 20

    @property
    def program(self):
        from benchmarks.gpu.sass import _built

        return sys.executable, "-c", _PROGRAM, _built(self, "nvcc", "intercepted")

    def target(self, provider):
        return f"{provider}:gfx1201"

    def enter(self, part):
        self._stack = ExitStack()
        getattr(self, f"_enter_{part}")(self._stack.enter_context)

    def _enter_python(self, enter):
        os.environ["TRITON_INTERPRET"] = "1"
        import torch

        from treadle.intent.providers.launching.calls import Call

        calls, run = [], Call.run
        enter(patch.object(Call, "run", lambda *call: calls.append(call) or run(*call)))
        fakes = {"Event": _Event, "Stream": object, "stream": nullcontext, "graph": nullcontext}
        fakes["CUDAGraph"] = lambda: SimpleNamespace(replay=lambda: run(*calls[-1]))
        enter(patch.multiple(torch.cuda, synchronize=lambda: None, _sleep=int, **fakes))
        if self.traces:
            enter(patch.object(torch, "compile", partial(torch.compile, backend="eager")))
        else:
            enter(patch.object(torch, "compile", lambda work, **_: work))
            enter(patch.object(torch.compiler, "reset", lambda: None))

    def _enter_loom(self, enter):
        from cuda_threads import running_card

        enter(running_card())

    def _enter_death(self, enter):
        os._exit(7)

    def _enter_hang(self, enter):
        signal.pause()

    def _enter_sass(self, enter):
        from cuda_stand_in import StandIn

        enter(StandIn())
        enter(patch("benchmarks.gpu.sass.require_written"))

    def _enter_intercept(self, enter):
        from cuda_stand_in import StandIn

        os.environ.update(StandIn().environment)


@contextmanager
def bare_machine(folder):
    """Children cannot import `ABSENT`, find a stray `examples`, and keep their caches in the folder."""
    for name in ABSENT:
        message = f"No module named '{name}'"
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError({message!r}, name={name!r})")
    (folder / "examples.py").touch()
    paths = list(map(str, [folder, ROOT / "src", ROOT / "tests", ROOT]))
    settings = {
        "OUT": str(folder),
        "PYTHONPATH": ":".join(paths),
    }
    settings |= {f"{x}_CACHE_DIR": str(folder / x) for x in ("TREADLE", "TRITON", "TORCHINDUCTOR")}
    with (
        patch.dict(os.environ, settings),
        patch.object(sys, "path", paths + sys.path),
        patch("benchmarks.gpu.python.find_spec", lambda _: None),  # Nor is cuTile there.
    ):
        yield Rehearsal("sm_90", "Rehearsal", 0)


if __name__ == "__main__":
    from benchmarks.gpu.driver import main

    with tempfile.TemporaryDirectory() as scratch, bare_machine(Path(scratch)) as machine:
        machine.traces = True
        sys.exit(main(["--seconds=3000", *sys.argv[1:]], machine))

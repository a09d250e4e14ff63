"""The card that is present, and the software around it."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PACKAGES = "torch", "triton", "cuda-bindings", "cuda-tile", "llvmlite", "numpy", "zstandard"
_JOB_BYTES = 6 << 30  # Of the card's memory, for a large example and its answer in f64.
_AMD_BYTES = 24 << 30  # Assumed.


@dataclass
class Machine:
    """Each job gets one. `scratch` is a folder that lasts for the run."""

    chip: str
    product: str
    memory: int
    scratch: Path = Path()

    tensors = "cuda"  # PyTorch's name for the card, also with ROCm.
    is_tiny = False  # Whether sizes are cut down to what an emulator can do.
    patience = 1  # A factor on the time limit of each job.
    program = sys.executable, "-P", str(ROOT / "benchmarks/gpu/program.py")  # To intercept.

    @property
    def is_nvidia(self) -> bool:
        return self.chip.startswith("sm_")

    def target(self, provider: str) -> str:
        return provider

    def enter(self, part: str) -> None:
        """Readies a new process for the jobs of a part."""

    def lanes(self) -> int:
        """How many checks can run at once."""
        return max(1, min(len(os.sched_getaffinity(0)), self.memory // _JOB_BYTES))

    def facts(self) -> dict:
        facts = {"product": self.product, "chip": self.chip, "python": platform.python_version()}
        for name in _PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                facts[name] = metadata.version(name)
        return facts


def present() -> Machine:
    """Raises `treadle.Error` if there is no card."""
    from treadle.cuda.driver import card_at
    from treadle.intent.providers.launching.gpus import gpu_for

    gpu = gpu_for(None)
    memory = card_at().memory_size if gpu.chip.startswith("sm_") else _AMD_BYTES
    return Machine(gpu.chip, gpu.describe()["product"], memory)

"""Starting the contestants' processes, talking to them, and checking what they compute."""

import hashlib
import os
import subprocess
import sys
from multiprocessing import Pipe
from pathlib import Path

import numpy as np

from benchmarks.problems import Problem
from benchmarks.timing import Turn, settle
from benchmarks.worker import sample
from treadle.cpu.runtime.workers import thread_count

ROOT = Path(__file__).parent.parent
CACHE = ROOT / "build" / "bench-cache"
UPSTREAM_PYTHON = ROOT / "build" / "intentdsl" / "bin" / "python"
OURS, UPSTREAM = "treadle", "intentdsl"
PEERS = {
    "numpy": "with_numpy",
    "torch": "with_torch",
    "torch.compile": "with_inductor",
    "jax": "with_jax",
}
MODULES = {OURS: "with_treadle", **PEERS, UPSTREAM: "with_intentdsl"}

# Freed memory stays mapped, in huge pages as NumPy's arrays are. Otherwise a library that allocates
# its result would be timed on page faults, which a kernel that is handed its output never pays.
_MALLOC = {"mmap_max": 0, "trim_threshold": 1 << 34, "arena_max": 1, "hugetlb": 1}


class Failure(Exception):
    """A contestant raised an error, died, or gave a wrong answer."""


def environment() -> dict[str, str]:
    threads = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TREADLE_NUM_THREADS"]
    unset = "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"
    return {
        **{name: value for name, value in os.environ.items() if name not in unset},
        **dict.fromkeys(threads, str(thread_count())),
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{key}={to}" for key, to in _MALLOC.items()),
        "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
        "JAX_PLATFORMS": "cpu",
        "INTENT_CACHE_DIR": str(CACHE / "intentdsl"),
    }


class Contestant:
    """A worker process, started when first asked for something, and again if it has died."""

    def __init__(self, name: str, target: str) -> None:
        self.name, self.process = name, None
        self.python = UPSTREAM_PYTHON if name == UPSTREAM else sys.executable
        self.settings = [MODULES[name], target] if name == OURS else [MODULES[name]]
        # OpenMP's threads spin at barriers, which takes milliseconds when two land on one core.
        self.environment = environment() | ({"OMP_PROC_BIND": "true"} if "torch" in name else {})

    def prepare(self, problem: Problem) -> None:
        self._ask("prepare", problem.name)

    def check_first_call(self, problem: Problem) -> None:
        example, results = problem.example, self._ask("first_call")
        try:
            for found, wanted in zip(results, _answer(problem), strict=True):
                if example.random and self.name in PEERS:
                    np.testing.assert_allclose((found == 0).mean(), (wanted == 0).mean(), 0.15)
                    kept = (found != 0) & (wanted != 0)
                    found, wanted = found[kept], wanted[kept]
                example.check(found, wanted)
        except AssertionError as error:
            raise Failure(f"wrong answer{error}") from None

    def time(self, seconds: float) -> Turn:
        return self._ask("time", seconds)

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.connection.close()
            self.process = None

    def _ask(self, method: str, *arguments: object):
        if not self.process:
            self.connection, theirs = Pipe()
            with theirs:
                handle = theirs.fileno()
                command = [self.python, "-m", "benchmarks.worker", str(handle), *self.settings]
                self.process = subprocess.Popen(
                    command, cwd=ROOT, env=self.environment, pass_fds=[handle], stdout=sys.stderr
                )
        try:
            self.connection.send((method, *arguments))
            reply = self.connection.recv()
        except (EOFError, ConnectionError):
            status = self.process.wait()
            self.close()
            raise Failure(f"its process ended with status {status}") from None
        if isinstance(reply, str):
            raise Failure(reply)
        return reply


def _answer(problem: Problem) -> list[np.ndarray]:
    """Samples of the f64 answer, kept on disk because it can take seconds."""
    sources = [Path(__file__).with_name(f"{name}.py") for name in ("answers", "problems", "worker")]
    key = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + np.__version__.encode())
    path = CACHE / "answers" / key.hexdigest()[:16] / f"{problem.name}.npy"
    if not path.exists():
        example = problem.example
        samples = list(map(sample, example.answer(example.arguments(problem.size))))
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(partial := path.with_suffix(f".{os.getpid()}.npy"), samples)
        partial.replace(path)
        settle()
    return list(np.load(path))

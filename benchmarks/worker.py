"""One contestant in a process of its own. It imports nothing of Treadle unless it is Treadle."""

import sys
import traceback
from importlib import import_module
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.problems import PROBLEMS
from benchmarks.timing import Turn, settle, take_turn

_SAMPLES = 1 << 17


def sample(result: object) -> np.ndarray:
    """All of a small result, and the same random elements of any large one, in f64."""
    flat = result.reshape(-1)
    if len(flat) > _SAMPLES:
        flat = flat[np.sort(np.random.default_rng(0).integers(0, len(flat), _SAMPLES))]
    return np.array(flat.double().numpy() if hasattr(flat, "double") else flat, float)


def _aligned(argument: object) -> object:
    """An array that starts on a cache line, as PyTorch's and JAX's own do."""
    if not isinstance(argument, np.ndarray):
        return argument
    memory = np.empty(argument.nbytes + 64, np.uint8)
    start = -memory.ctypes.data % 64
    aligned = memory[start : start + argument.nbytes].view(argument.dtype).reshape(argument.shape)
    aligned[...] = argument
    return aligned


class Worker:
    def __init__(self, module: str, *settings: str) -> None:
        self.module, self.settings = f"benchmarks.contestants.{module}", settings

    def prepare(self, name: str) -> None:
        self.work = self.written = None  # Frees the last problem's arrays.
        example, _, size = PROBLEMS[name]
        arguments = [_aligned(argument) for argument in example.arguments(size)]
        self.written = [arguments[at] for at in example.written]
        self.work = import_module(self.module).prepare(example, arguments, *self.settings)

    def first_call(self) -> list[np.ndarray]:
        """Samples of the results. Most contestants compile here."""
        results = self.work()
        if results is None:
            results = self.written
        return list(map(sample, results if isinstance(results, tuple | list) else [results]))

    def time(self, seconds: float) -> Turn:
        return take_turn(self.work, seconds)


def serve(connection: Connection, worker: Worker) -> None:
    """Answers each request with a value, or with the text of its failure."""
    while True:
        try:
            method, *arguments = connection.recv()
        except EOFError:
            return
        try:
            reply = getattr(worker, method)(*arguments)
        except Exception:
            reply = traceback.format_exc(-4)
        settle()
        connection.send(reply)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), Worker(*sys.argv[2:]))

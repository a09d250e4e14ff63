"""LLVM's GPU back ends, in a process of their own: they abort on what they cannot select.

The process stays for later requests, and ends when its input does.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from treadle.codegen.target import Target
from treadle.support.errors import Error

_START = "import sys; sys.path[:] = sys.argv[1:]; from {} import serve; serve()"


class Worker:
    """One such process, started when it is needed and again after it has died.

    It runs the function `serve` of `module`.
    """

    def __init__(self, module: str = "treadle.gpu.worker") -> None:
        self.module = module
        self.lock = threading.RLock()
        self.process: subprocess.Popen[bytes] | None = None
        self.log: IO[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        """Does not wait, so LLVM can load while the caller lowers its kernels."""
        with self.lock:
            if self.process is None or self.process.poll() is not None:
                self.stop()
                self.log = os.fdopen(os.memfd_create("log"), "r+b")  # The disk may be full.
                self.process = subprocess.Popen(
                    [sys.executable, "-S", "-c", _START.format(self.module), *sys.path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self.log,
                    start_new_session=True,  # Ctrl-C is for the caller.
                )
            return self.process

    def stop(self) -> None:
        process, self.process = self.process, None
        if process is not None and self.log is not None:
            with suppress(OSError), self.log, process:
                process.kill()

    def run(self, stage: str, text: str, target: Target) -> bytes:
        """The relocatable `object` for LLVM text, or its optimized `llvm` or its `asm`."""
        return bytes(self.ask((stage, text, target), f"LLVM could not compile for {target.name}"))

    def ask(self, request: tuple[Any, ...], failure: str) -> Any:
        with self.lock:
            process = self.start()
            assert process.stdin and process.stdout and self.log
            try:
                pickle.dump(request, process.stdin)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                status = process.wait()
                self.log.seek(0)
                said = self.log.read().decode(errors="replace").strip().splitlines()
                reason = next(
                    (line for line in said if "error" in line.lower()), f"status {status}"
                )
                self.stop()
                raise Error(f"error: {failure}: {reason}") from None
            except BaseException:
                self.stop()  # Its answer would go to the next request.
                raise


_workers: dict[tuple[int, str], Worker] = {}  # By process: a fork must not share its pipes.


def worker(module: str = "treadle.gpu.worker") -> Worker:
    return _workers.setdefault((os.getpid(), module), Worker(module))


@atexit.register
def _stop() -> None:
    for process, module in list(_workers):
        if process == os.getpid():
            worker(module).stop()


def answer_with(answer: Callable[..., Any]) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # LLVM prints some things there.
    with suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(answer(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


def serve() -> None:
    from llvmlite.binding import set_option

    from treadle.codegen import jit

    # Sinking moves matrix products far from their loads, whose registers are then spilled.
    set_option("treadle", "-disable-machine-sink")
    set_option("treadle", "-nvptx-short-ptr")  # Shared memory has 32-bit addresses.
    stages: dict[str, Any] = {"llvm": jit.optimized_text, "asm": jit.assembly}

    def answer(stage: str, text: str, target: Target) -> Any:
        result = stages.get(stage, jit.compile_object)(text, target)
        return result if stage == "object" else result.encode()

    answer_with(answer)

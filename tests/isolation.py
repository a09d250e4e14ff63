"""Runs trials in another process, so that an exception, a crash or a hang is one more `Fault`."""

import multiprocessing
import os
import traceback
from typing import NamedTuple

import treadle

PATIENCE = 300  # Seconds.


class Fault(NamedTuple):
    kind: str
    text: str
    sizes: dict | None = None


def _serve(trial, pipe):
    while True:
        arguments = pipe.recv()
        try:
            pipe.send(trial(*arguments))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} at {os.path.basename(place.filename)}:{place.lineno}"
            text = str(error) if isinstance(error, treadle.Error) else traceback.format_exc(-4)
            pipe.send(Fault(kind, text))


class Isolated:
    """A trial whose process stays from call to call, until it dies, hangs or is closed."""

    def __init__(self, trial):
        self.trial, self.child = trial, None

    def __call__(self, *arguments):
        if self.child is None:
            self.pipe, theirs = multiprocessing.Pipe()
            context = multiprocessing.get_context("fork")
            self.child = context.Process(target=_serve, args=(self.trial, theirs))
            self.child.start()
            theirs.close()
        self.pipe.send(arguments)
        try:
            if self.pipe.poll(PATIENCE):
                return self.pipe.recv()
            fault = Fault("a hang", "")
        except EOFError:
            fault = Fault("a crash", "")
        self.close()
        return fault

    def close(self):
        if self.child is not None:
            self.child.kill()
            self.child.join()
            self.child = None

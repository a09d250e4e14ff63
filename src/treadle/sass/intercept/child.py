"""Runs a command as if nothing stood between it and its caller."""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

_PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGALRM}
_PASSED_ON |= {signal.SIGUSR1, signal.SIGUSR2}
_AWAITED = {*_PASSED_ON, signal.SIGCHLD}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


@contextmanager
def holding_signals() -> Iterator[Collection[int]]:
    """Gives the mask from before. Threads must start inside this, so that they take no signal."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, the status would be lost.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    try:
        yield mask
    finally:
        while signal.sigtimedwait(_AWAITED, 0):  # Those were meant for the command.
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def run(command: Sequence[str], environment: Mapping[str, str], mask: Collection[int]) -> int:
    """The exit status, or minus the signal that killed it. Raises `OSError` if it cannot start."""
    child = os.posix_spawnp(
        command[0], list(command), environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON
    )
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        # What the terminal sends has a positive code, and reaches the command by itself.
        sent = signal.sigwaitinfo(_AWAITED)
        if sent.si_signo in _PASSED_ON and sent.si_code <= 0 and sent.si_pid != child:
            os.kill(child, sent.si_signo)


def die_of(number: int) -> None:
    """Ends this process as the command ended, leaving no core file of its own."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)

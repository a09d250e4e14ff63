"""How many of the machine's processors Treadle may use."""

from __future__ import annotations

import os
from contextlib import suppress

from treadle.support.errors import Error

_MOST_THREADS = 1024


def thread_count() -> int:
    """How many threads or processes may work at once, the caller's among them."""
    setting = os.environ.get("TREADLE_NUM_THREADS", "").strip()
    if not setting:
        return min(len(os.sched_getaffinity(0)), _quota(), _MOST_THREADS)
    with suppress(ValueError):
        if 1 <= int(setting) <= _MOST_THREADS:
            return int(setting)
    raise Error(
        f"error: TREADLE_NUM_THREADS must be a whole number from 1 to {_MOST_THREADS}, "
        f"but it is {setting!r}"
    )


def _quota() -> int:
    """The container's allowance of processor time, in processors, rounded up."""
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        allowed, period = map(int, file.read().split())
        return -(-allowed // period)
    return _MOST_THREADS

"""Loads the native runtime and starts its threads. Both last as long as the process."""

from __future__ import annotations

import ctypes
import os
import signal
import threading
from importlib import import_module

from treadle.codegen.cache import cached
from treadle.codegen.jit import Library, compile_object
from treadle.codegen.target import host_target
from treadle.cpu.runtime.layout import LINE, Interrupts, Pool
from treadle.support.cores import thread_count as thread_count
from treadle.support.errors import Error

_STACK_BYTES = 16 << 20
_SYMBOLS = (
    "method",
    "dispatcher",
    "pool",
    "worker",
    "foreign",
    "open_arenas",
    "forget_arenas",
    "interrupts",
)
_PROCEDURE = ctypes.PYFUNCTYPE(ctypes.c_int)

_lock = threading.RLock()
_library: Library | None = None


def runtime() -> Library:
    """The native runtime, with its workers running."""
    global _library
    with _lock:
        if _library is None:
            library = Library(cached("runtime", host_target(), _compile), _SYMBOLS)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
            if _PROCEDURE(library["open_arenas"])():
                raise Error("error: the process has no thread-local storage left for Treadle")
            _introduce_signals(library)
            _library = library
        if not _pool(_library)[Pool.THREADS]:
            _start(_library, thread_count())
        return _library


def _compile() -> bytes:
    from treadle.cpu.runtime.assembly import runtime_text

    target = host_target()
    return compile_object(runtime_text(target.architecture), target, _SYMBOLS, quick=True)


def _introduce_signals(library: Library) -> None:
    """`signal.getsignal` is written in Python, where a signal handler could raise."""
    native = import_module("_signal")
    state = (ctypes.c_uint64 * len(Interrupts)).from_address(library["interrupts"])
    state[Interrupts.GETSIGNAL], state[Interrupts.SIGINT] = id(native.getsignal), id(native.SIGINT)
    state[Interrupts.DEFAULT] = id(native.default_int_handler)


def _pool(library: Library) -> ctypes.Array[ctypes.c_uint64]:
    return (ctypes.c_uint64 * len(Pool)).from_address(library["pool"])


def _start(library: Library, threads: int) -> None:
    libc, word, pool = ctypes.CDLL(None), ctypes.c_void_p, _pool(library)
    libc.calloc.restype = word
    slots = libc.calloc(word(threads + 1), word(LINE))
    pool[Pool.SLOTS] = slots + -slots % LINE
    pool[Pool.MAIN_THREAD] = threading.main_thread().ident or 0
    pool[Pool.THREADS] = 1
    attributes, handle = (word * 16)(), word()
    libc.pthread_attr_init(attributes)
    libc.pthread_attr_setstacksize(attributes, word(_STACK_BYTES))
    # A thread inherits its signal mask. Signals must reach a thread that Python knows.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        for index in range(1, threads):
            start = word(library["worker"])
            if libc.pthread_create(ctypes.byref(handle), attributes, start, word(index)):
                break  # The system allows no more, and any number will do.
            libc.pthread_setname_np(handle, b"treadle")
            pool[Pool.THREADS] = index + 1
    finally:
        libc.pthread_attr_destroy(attributes)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _forget_workers() -> None:
    """A forked child has none. Its first call finds the pool empty and starts its own."""
    global _lock
    _lock = threading.RLock()
    if _library is not None:
        _pool(_library)[:] = [0] * len(Pool)
        _PROCEDURE(_library["forget_arenas"])()


os.register_at_fork(after_in_child=_forget_workers)

"""The stop word, through which Ctrl-C ends tasks that are under way.

Python's signal handlers cannot run in the middle of a task, so a native one stands in front of
Python's own and sets the word. A stopped task cannot go on, so ours stands there only while Ctrl-C
is sure to raise `KeyboardInterrupt`. `signal.signal` removes it, and a later call puts it back.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from signal import SIGINT

from treadle.cpu.runtime.layout import Interrupts, Pool
from treadle.cpu.runtime.native import Function, Unit, Word

_GO_ON = 2**63 - 1
_RECHECK = 1_000_000  # Nanoseconds between looks at the handler, each of which is a system call.
_SIGACTION_WORDS, _SIG_IGN = 19, 1  # The handler is the first word.


def define(unit: Unit) -> None:
    unit.record("interrupts", len(Interrupts))
    for body in (_install, _on_interrupt, raise_interrupt):
        unit.define(body)


def is_main(code: Function) -> Word:
    return code.call("pthread_self").equals(code.address("pool")[Pool.MAIN_THREAD])


def stop_word(code: Function, time: Word, own: Word) -> Word:
    """What a call's tasks watch: off the main thread, which alone gets Ctrl-C, the word at `own`.

    The calling function gives null, with an exception set, for a Ctrl-C that Python has yet to see.
    """
    state, main = code.address("interrupts"), is_main(code)
    pressed = state[Interrupts.STOP].differs(_GO_ON)
    with code.when(main & (pressed | (time - state[Interrupts.CHECKED] > _RECHECK))):
        state[Interrupts.STOP], state[Interrupts.CHECKED] = _GO_ON, time
        code.call("_install")
        code.require((code.call("PyErr_CheckSignals") << 32).equals(0))
    own[0] = _GO_ON
    return code.select(main, state + 8 * Interrupts.STOP, own)


@contextmanager
def set_aside(code: Function) -> Iterator[None]:
    """The code within finds that it is not on the main thread."""
    pool = code.address("pool")
    pool[Pool.MAIN_THREAD] = 0
    yield
    pool[Pool.MAIN_THREAD] = code.call("pthread_self")


def stop(code: Function) -> None:
    code.address("interrupts").release(Interrupts.STOP, -1)


def _install(code: Function) -> None:
    state, action = code.address("interrupts"), code.stack(_SIGACTION_WORDS)
    code.call("sigaction", int(SIGINT), 0, action)
    handler, pythons = action[0], state[Interrupts.HANDLER]
    # Any other handler is ours, or may call ours.
    code.require(code.select(pythons, handler.equals(pythons), handler > _SIG_IGN))
    chosen = code.call("PyObject_CallOneArg", state[Interrupts.GETSIGNAL], state[Interrupts.SIGINT])
    code.call("Py_DecRef", chosen)
    code.require(chosen.equals(state[Interrupts.DEFAULT]))
    state[Interrupts.HANDLER], action[0] = handler, code.address("_on_interrupt")
    code.call("sigaction", int(SIGINT), action, 0)


def _on_interrupt(code: Function, number: Word, details: Word, context: Word) -> None:
    code.address("interrupts")[Interrupts.HANDLER].invoke(number, details, context)
    stop(code)


def raise_interrupt(code: Function) -> None:
    """Sets the exception of a call that was stopped, unless a signal handler has raised one."""
    code.require(code.call("PyErr_Occurred").equals(0))
    code.require((code.call("PyErr_CheckSignals") << 32).equals(0))
    code.call("PyErr_SetNone", code.external("PyExc_KeyboardInterrupt")[0])

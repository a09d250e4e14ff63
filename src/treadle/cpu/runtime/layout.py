"""The records that Python and the native runtime share. A field's value is its index in words."""

from enum import IntEnum

ENTRIES = ("treadle.plan", "treadle.run")
STATUS_WORDS = 8
LINE = 128  # Bytes that keep two threads' data apart; processors fetch cache lines in pairs.


class Pool(IntEnum):
    """The one pool of the process. All zero until its workers start, and again after a fork."""

    THREADS = 0  # The workers and the caller.
    SLOTS = 1  # The address of a `LINE` for each of them, the caller's first.
    MAIN_THREAD = 2  # The only thread that runs Python's signal handlers.
    TAKEN = 3  # Whether a launch is using the workers.
    WANTED = 4  # When a launch last had use for them.


class Descriptor(IntEnum):
    """One kernel. A `Rule` for each parameter follows."""

    PLAN = 0
    RUN = 1
    PARAMETERS = 2
    WORDS = 3  # Of the arguments and the plan's extras together.
    COST = 4  # Of one task in the last launch, in nanoseconds times `COST_SCALE`.


class Rule(IntEnum):
    """How the boundary takes one argument. A new kind of parameter is a new `Kind`."""

    KIND = 0
    LEAST = 1
    GREATEST = 2
    UNUSED_BITS = 3  # Above an integer's width.
    TYPE = 4  # The Python type of an array.
    FLAGS = 5  # NumPy flags that an array must have.


class Kind(IntEnum):
    INTEGER = 0
    FLOAT = 1
    ARRAY = 2


COST_SCALE = 256

"""The records that Python and the native runtime share. A field's value is its index in words."""

from enum import IntEnum

ENTRIES = ("treadle.plan", "treadle.run")
STATUS_WORDS = 8
OUT_OF_MEMORY = -1  # As a first status word.
MAIN = "treadle.main"
LINE = 128  # Bytes that keep two threads' data apart; processors fetch cache lines in pairs.


class Pool(IntEnum):
    """The one pool of the process. All zero until its workers start, and again after a fork."""

    THREADS = 0  # The workers and the caller.
    SLOTS = 1  # The address of a `LINE` for each of them, the caller's first.
    MAIN_THREAD = 2  # The only thread that runs Python's signal handlers.
    TAKEN = 3  # Whether a launch is using the workers.
    WANTED = 4  # When a launch last had use for them.


class Interrupts(IntEnum):
    """How Ctrl-C reaches running tasks. It outlasts a fork, as signal handlers do."""

    STOP = 0  # The stop word of the main thread's calls.
    CHECKED = 1  # When a call last saw to the handler.
    HANDLER = 2  # Python's native one, once it is known.
    GETSIGNAL = 3  # The rest are objects of the module `_signal`.
    SIGINT = 4
    DEFAULT = 5


class Descriptor(IntEnum):
    """One Loom kernel. A `Rule` for each parameter follows."""

    PLAN = 0
    RUN = 1
    PARAMETERS = 2
    WORDS = 3  # Of the arguments and the plan's extras together.
    COST = 4  # Of one task in the last launch, in nanoseconds times `COST_SCALE`; or zero.


class Rule(IntEnum):
    """How the boundary takes one argument. A new kind of parameter is a new `Kind`."""

    KIND = 0
    LEAST = 1
    GREATEST = 2
    UNUSED_BITS = 3  # Above an integer's width.
    TYPE = 4  # The Python type of an array, or of a NumPy scalar that will do for a number.
    FLAGS = 5  # NumPy flags that an array must have.
    WIDE_TYPE = 6  # Another NumPy scalar that will do.
    DTYPES = 7  # For a Loom kernel, a bit for each dtype that an array may have.
    # Only a `Signature` has the rest.
    WORD = 8  # Where the argument starts among the words of `main`.
    ACCESS = 9
    RANK = 10
    AXES = 11  # The address of an `Axis` for each.
    ITEM = 12  # The bytes of an element.
    DTYPE = 13  # NumPy's object.
    DL_TYPE = 14  # DLPack's code, bits and lanes.
    NOALIAS = 15
    ALIGNMENT = 16  # Bits that the address and the strides must not have.
    IS_U64 = 17  # Whether an integer may also lie past GREATEST, up to 2**64.


class Kind(IntEnum):
    INTEGER = 0
    FLOAT = 1
    ARRAY = 2


class Access(IntEnum):
    IN = 0
    INOUT = 1
    OUT = 2


class Axis(IntEnum):
    EXTENT = 0  # A number, or the complement of a dimension's position.
    STRIDE = 1  # In bytes, or `ANY_STRIDE`.


class Signature(IntEnum):
    """One Python kernel. A `Rule` for each parameter follows."""

    PARAMETERS = 0
    INPUTS = 1  # How many are not `OUT`; -1 if they do not fix every dimension.
    DIMENSIONS = 2
    WORDS = 3  # That `main` takes.
    VARIANTS = 4  # The address of the first `Row`, or zero.


class Row(IntEnum):
    """One compiled variant of a Python kernel, with the calls that it serves.

    A *unit* is 1 << (1 + axis) for an axis whose stride is one element, or 1 for none. An *overlap*
    of parameters i < j is (i * PARAMETERS + j) * 2, plus 1 if they are the same view.
    """

    NEXT = 0
    MAIN = 1
    FAIL = 2  # The Python function that raises the error for some status words.
    TIMES = 3  # The address of how long the last call of each size class took.
    RANGES = 4  # Zero, or the address of the least and greatest value of each dimension.
    OVERLAPS = 5  # How many.
    KEY = 6  # The first of a unit for each parameter, and then the overlaps.


class Mode(IntEnum):
    """What a builtin of a Python kernel does. The last two trust Python about aliasing."""

    CALL = 0
    RUN = 1  # Allocates and returns the outputs.
    CHECKED = 2
    PROBE = 3  # Gives None if a row fits; else the units that would, and the overlaps, as bytes.


class Foreign(IntEnum):
    """What the runtime uses of NumPy and, once a tensor has been seen, of PyTorch."""

    NDARRAY = 0
    NEW_ARRAY = 1
    SET_BASE = 2
    TENSOR = 3
    PARAMETER = 4
    READ_TENSOR = 5
    NEW_TENSOR = 6
    REQUIRES_GRAD = 7  # The attribute's name.
    IS_NEG = 8
    IS_GRAD_ENABLED = 9
    INCREMENT_VERSION = 10


ANY_STRIDE = -(2**63)
C_CONTIGUOUS, WRITEABLE = 0x1, 0x400  # NumPy's flags.
COST_SCALE = 256
# NumPy numbers its own dtypes from 0 and those of ml_dtypes from 256. Less this, the latter have
# the bits from 32 up, and all that do not fit share the last.
USER_DTYPE_SHIFT = 224

"""What Python and the lifted code agree on: the address space, a wave's state, and faults.

Device addresses are not the host's. Their top bits number a *region* (a buffer, the arguments, the
loaded image), so an access finds its bounds with one look at a table, and runs are repeatable.
"""

from enum import Enum, IntEnum

REGION_BITS = 38
NOTHING, IMAGE, KERNARG, PACKET, FIRST_BUFFER = range(5)
# Buffer descriptors hold 48 bits of address.
MOST_REGIONS = 1 << 48 - REGION_BITS
# The top words of flat addresses that mean LDS and scratch.
SHARED_APERTURE, PRIVATE_APERTURE = 0x10000, 0x20000

ROW = 16  # The fewest lanes that fast paths take together.
VGPR = 256  # Scalar registers keep their own numbers, and v0 follows them.
TEMPORARIES = -1, -2, -3  # VGPRs of our own, below v0.
ENDED = -1  # As a wave's place. Any other is even if it is paused, and odd at a barrier.


class Wave(IntEnum):
    """Bytes into a wave's state. They lie in a gap of the scalar file, and the VGPRs follow it."""

    PLACE = 512
    FUEL = 520  # Instructions until the wave must let the others run.
    STEPS = 528
    LAUNCH = 536
    LDS = 544
    LDS_BYTES = 552
    SCRATCH = 560
    GROUP = 568
    INDEX = 576
    RECORDS = 584  # The size that the descriptor of the current buffer access gives.
    KERNARG = 592
    NOTE = 600  # Sixteen bytes on their way to the trace.


class Launch(IntEnum):
    """Words of a launch's array. Each region then has a `Window` to read and one to write."""

    GRID = 0
    ITEMS = 3
    LDS_BYTES = 4
    MAX_STEPS = 5
    STOP = 6
    TRACE_GROUP = 7
    TRACE_WAVE = 8
    TRACE_CURSOR = 9
    TRACE_END = 10
    REGIONS = 16


class Window(IntEnum):
    HOST = 0
    START = 1
    LENGTH = 2
    ROOMS = 3  # For each of `SPANS`, how many offsets there are at which that many bytes fit.


SPANS = 4, 16, 32, 64, 128
WINDOW_WORDS = Window.ROOMS + len(SPANS)


class Fault(Enum):
    """Why a wave stops. Each comes with the group, wave, instruction, lane and one more number."""

    REFUSED = "refused"
    READ = "read"
    WRITE = "write"
    LDS = "LDS"
    SCRATCH = "scratch"
    MISALIGNED = "misaligned"
    JUMP = "jump"
    INDEX = "index"
    SWIZZLED = "swizzled"
    STEPS = "steps"
    STOPPED = "stopped"

"""What compiled code and the runtime agree on. `tasks` describes the calls."""

SCRATCH, PARALLEL = 8, 9  # Words from the start of the status.
# Two more: the address of the stop word, and the number of the first task in hand. Tasks are to end
# when the stop word falls below that number, and then the first status word is `STOPPED`.
STOP, FIRST = 10, 11
STOPPED = -2
SIZE_CLASSES = 64  # A site has a cost for each, so that calls of unlike sizes can take turns.

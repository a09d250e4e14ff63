"""What compiled code and the runtime agree on. `tasks` describes the calls."""

SCRATCH, PARALLEL = 8, 9  # Words from the start of the status.
STOP = 10  # Another, with the address of a word that stays zero until the tasks are to end.
STOPPED = -2  # As a first status word: they have, and the caller gets Python's exception.
SIZE_CLASSES = 64  # A site has a cost for each, so that calls of unlike sizes can take turns.

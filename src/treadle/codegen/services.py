"""What compiled code and the runtime agree on. `tasks` describes the calls."""

SCRATCH, PARALLEL = 8, 9  # Words from the start of the status.
SIZE_CLASSES = 64  # A site has a cost for each, so that calls of unlike sizes can take turns.

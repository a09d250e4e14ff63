"""The codes of the ways in which a running kernel fails, which every language and device shares."""

OUT_OF_BOUNDS = "RUN/001"
DIVISION = "RUN/002"
ASSERTION = "RUN/003"
LAUNCH = "RUN/004"
MISALIGNED = "RUN/005"
STEP = "RUN/006"

# Only the checking interpreters find these.
RACE = "RUN/010"
UNWRITTEN = "RUN/011"
DIVERGENT = "RUN/012"
FALSE_ASSUME = "RUN/013"
INVALID = "RUN/014"

# Only the emulator finds these.
CANNOT_RUN = "RUN/020"
TOO_LONG = "RUN/021"
MISSING_WAIT = "RUN/022"

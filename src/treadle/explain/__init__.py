"""One compilation on a page: each stage beside the source, what was decided, and how fast it is."""

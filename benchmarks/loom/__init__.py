"""The Loom examples beside PoCL and C. Run `python -m benchmarks.loom`."""

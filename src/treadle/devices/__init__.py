"""Device and target names, and `treadle.load`."""

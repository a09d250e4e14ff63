"""The `reference` device: an interpreter that runs a kernel's own ops and checks all that they do.

It shares no arithmetic with the compilers, so that it can be their witness.
"""

from treadle.loom.reference.launch import launch_config, run

__all__ = ["launch_config", "run"]

"""What can be told of a kernel without running it. Nothing here changes KIR."""

from functools import lru_cache

from treadle.intent.analysis.bounds import Bounds
from treadle.intent.analysis.dependence import refuse_races
from treadle.ir.core import Op

__all__ = ["Bounds", "check"]


@lru_cache(8)  # Each variant of a kernel asks again.
def check(kernel: Op) -> Bounds:
    """Refuses a kernel that is certainly wrong, and says which checks its accesses still need."""
    refuse_races(kernel)
    return Bounds(kernel)

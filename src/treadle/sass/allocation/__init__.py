"""Gives a function's values their registers anew, by Chaitin and Briggs's graph colouring.

    allocation = allocate(function)         # recolours in place; `check.finish` must follow
    allocation = allocate(function, pinned=True)    # the same path, with the input's colours

    spare = Spare(function)                 # before any edit
    spare.take([value], "UR")               # [UR9]: free wherever `value` is live, or None

The function must be settled. What cannot be done raises `Rejected`, and changes nothing.
"""

from treadle.sass.allocation.allocator import Allocation, allocate
from treadle.sass.allocation.spare import Spare

__all__ = ["Allocation", "Spare", "allocate"]

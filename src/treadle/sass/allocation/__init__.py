"""Gives a function's values their registers anew, by Chaitin and Briggs's graph colouring.

    allocation = allocate(function)         # recolours in place; `check.finish` must follow
    allocation = allocate(function, pinned=True)    # the same path, with the input's colours
    lowered, account = reallocate(function)         # allocate, repair and check

    spare = Spare(function)                 # before any edit
    spare.take([value], "UR")               # [UR9]: free wherever `value` is live, or None

The function must be settled. What cannot be done raises `Rejected`.
"""

from treadle.sass.allocation.allocator import Allocation, allocate
from treadle.sass.allocation.checked import Account, reallocate
from treadle.sass.allocation.spare import Spare

__all__ = ["Account", "Allocation", "Spare", "allocate", "reallocate"]

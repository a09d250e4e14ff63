"""Updates that may meet at one address, applied in order and many addresses at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle.loom.reference.values import Array

Update = Callable[[Array, Array], Array]  # From old values and the numbers of their updates.

_CROWD = 32  # Updates of one address beyond this many are made in one call, where NumPy can.


def chain_of(function: Any, values: Array) -> Update | None:
    """Takes one old value and many updates, and gives every value that the address holds."""
    if not isinstance(function, np.ufunc):
        return None
    return lambda old, at: function.accumulate(np.concatenate([old, values[at]]), dtype=old.dtype)


def in_turns(
    order: Array, starts: Array, held: Array, update: Update, chain: Update | None
) -> Array:
    """What each update finds. `held` has each address's value, and is left with its last.

    `order` has the updates' numbers sorted by address, and `starts` where each run begins.
    """
    lengths = np.diff(starts, append=len(order))
    found, busy = np.empty(len(order), held.dtype), np.arange(len(starts))
    if chain:
        for run in busy[lengths > _CROWD].tolist():
            updates = order[starts[run] : starts[run] + lengths[run]]
            history = chain(held[run : run + 1], updates)
            found[updates], held[run] = history[:-1], history[-1]
        busy = busy[lengths <= _CROWD]
    turn = 0
    while len(busy := busy[lengths[busy] > turn]):
        updates = order[starts[busy] + turn]
        found[updates] = held[busy]
        held[busy] = update(held[busy], updates)
        turn += 1
    return found

"""Where copies of host arrays go on a card."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

_GRANTED = 256  # The alignment of what a driver allocates.


class Stretch(NamedTuple):
    """`size` bytes from the host address `start`, to be copied `lead` bytes into an allocation.

    `members` has the offset in the allocation of each range that lies there.
    """

    start: int
    size: int
    lead: int
    members: dict[int, int]


def stretches(ranges: Mapping[int, tuple[int, int]]) -> Iterator[Stretch]:
    """Ranges, each a start and a size, that overlap here do so there too, and lose no alignment."""
    groups: list[tuple[int, int, dict[int, int]]] = []
    for key, (start, size) in sorted(ranges.items(), key=lambda item: item[1]):
        overlaps = groups and start < groups[-1][1]
        first, end, starts = groups.pop() if overlaps else (start, start, {})
        groups.append((first, max(end, start + size), {**starts, key: start}))
    for first, end, starts in groups:
        lead = (first - max(starts.values(), key=lambda start: start & -start)) % _GRANTED
        members = {key: lead + start - first for key, start in starts.items()}
        yield Stretch(first, end - first, lead, members)

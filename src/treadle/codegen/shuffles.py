"""Moving lanes: any permutation as a balanced tree of two-input shuffles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from treadle.codegen.builder import Lanes

Source = tuple[Lanes, int]  # A value and one of its lanes.


def splat(scalar: Lanes, length: int) -> Lanes:
    if scalar.known is not None:
        return scalar.function.constant(scalar.element, length, scalar.known)
    return scalar if length == 1 else scalar.splat(length)


def from_scalars(scalars: Sequence[Lanes]) -> Lanes:
    return scalars[0] if len(scalars) == 1 else scalars[0].followed_by(scalars[1:])


def take(value: Lanes, lanes: Iterable[int], second: Lanes | None = None) -> Lanes:
    """Lanes of `value`, numbered on into `second`, which has the same type."""
    lanes = list(lanes)
    length = len(lanes)
    if length == value.length and lanes == list(range(length)):
        return value
    if value.length == 1:
        return splat(value, length)
    return value.pick(lanes[0]) if length == 1 else value.shuffle(lanes, second)


def window(value: Lanes, first: int, length: int) -> Lanes:
    """Adjacent lanes. Past the end the last lane repeats, so no lane holds anything new."""
    return take(value, (min(lane, value.length - 1) for lane in range(first, first + length)))


def permute(sources: Sequence[Source]) -> Lanes:
    """The value whose lanes are `sources`."""
    inputs = list(dict.fromkeys(value for value, _ in sources))
    if len(inputs) == 1:
        return take(inputs[0], [lane for _, lane in sources])
    scalars = [value for value in inputs if value.length == 1]
    if scalars:
        if len(scalars) == 1:
            joined = splat(scalars[0], max(value.length for value in inputs))
        else:
            joined = from_scalars(scalars)
        places = {scalar: (joined, lane) for lane, scalar in enumerate(scalars)}
        return permute([places.get(source[0], source) for source in sources])
    if len(inputs) == 2:
        length = max(value.length for value in inputs)
        left, right = (_pad(value, length) for value in inputs)
        lanes = [lane if value is inputs[0] else length + lane for value, lane in sources]
        return take(left, lanes, right)
    # Each half of the inputs gives its lanes in the order wanted. The split is at a power of
    # two, so that a concatenation joins whole registers.
    split = 1 << (len(inputs) - 1).bit_length() - 1
    moved: dict[Source, Source] = {}
    for half in set(inputs[:split]), set(inputs[split:]):
        if len(half) > 1:
            wanted = list(dict.fromkeys(source for source in sources if source[0] in half))
            joined = permute(wanted)
            moved.update((source, (joined, lane)) for lane, source in enumerate(wanted))
    return permute([moved.get(source, source) for source in sources])


def _pad(value: Lanes, length: int) -> Lanes:
    if value.length == length:
        return value
    return value.shuffle([*range(value.length), *[None] * (length - value.length)])


def piecewise(apply: Callable[..., Lanes], arguments: Sequence[Lanes], piece: int) -> Lanes:
    """A lanewise function of any length, from one that takes exactly `piece` lanes."""
    length = arguments[0].length
    results = [
        apply(*(window(argument, first, piece) for argument in arguments))
        for first in range(0, length, piece)
    ]
    return permute([(results[lane // piece], lane % piece) for lane in range(length)])


def looped(apply: Callable[..., Lanes], arguments: Sequence[Lanes], piece: int) -> Lanes:
    """Like `piecewise`, in a loop over memory, so that the code does not grow with the length.

    The result's elements must be whole bytes and no wider than 64 bits.
    """
    function, length = arguments[0].function, arguments[0].length
    padded = -(-length // piece) * piece
    slots = []
    for position, argument in enumerate(arguments):
        slots.append(function.scratch(f"argument {position}", padded * argument.width // 8))
        slots[-1].store(window(argument, 0, padded))
    results: list[tuple[Lanes, str]] = []

    def step(first: Lanes) -> None:
        pieces = [
            slot.at(first * (argument.width // 8)).load(argument.element, piece)
            for slot, argument in zip(slots, arguments, strict=True)
        ]
        result = apply(*pieces)
        slot = function.scratch("result", padded * result.width // 8)
        slot.at(first * (result.width // 8)).store(result)
        results.append((slot, result.element))

    function.count(padded, piece, step)
    slot, element = results[0]
    return slot.load(element, length)

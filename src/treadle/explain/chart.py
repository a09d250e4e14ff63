"""A roofline as SVG: operations a second against operations a byte, both on log scales."""

from __future__ import annotations

from math import ceil, floor, log10

from treadle.explain.account import Roofline

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 350, 10, 150


def rate(per_second: float, unit: str) -> str:
    return f"{per_second / 1e9:,.{0 if per_second >= 1e10 else 2}f} G{unit}/s"


def chart(roofline: Roofline) -> str:
    _, seconds, operations, size, peak, bandwidth = roofline
    intensity, speed, ridge = operations / size, operations / seconds, peak / bandwidth
    across = _decades(min(intensity, ridge / 10), max(intensity, ridge * 10))
    least = bandwidth * 10.0 ** across[0]
    up = _decades(min(speed, least), max(speed, peak))

    def x(value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (log10(value) - across[0]) / (len(across) - 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM + (_TOP - _BOTTOM) * (log10(value) - up[0]) / (len(up) - 1), 1)

    parts = [
        f'<path class="grid" d="M{x(n)} {_TOP}V{_BOTTOM}"/>'
        f'<text x="{x(n)}" y="{_BOTTOM + 13}" text-anchor="middle">{n:g}</text>'
        for n in (10.0**power for power in across)
    ]
    parts += [
        f'<path class="grid" d="M{_LEFT} {y(n)}H{_RIGHT}"/>'
        f'<text x="{_LEFT - 5}" y="{y(n) + 3}" text-anchor="end">{n / 1e9:g}</text>'
        for n in (10.0**power for power in up)
    ]
    return (
        '<svg viewBox="0 0 364 182" role="img" aria-label="The roofline">'
        f"{''.join(parts)}"
        f'<path class="roof" d="M{_LEFT} {y(least)}L{x(ridge)} {y(peak)}H{_RIGHT}"/>'
        f'<circle cx="{x(intensity)}" cy="{y(speed)}" r="4"/>'
        '<text x="197" y="178" text-anchor="middle">FLOP per byte</text>'
        '<text transform="translate(9 80) rotate(-90)" text-anchor="middle">GFLOP/s</text></svg>'
    )


def _decades(low: float, high: float) -> range:
    return range(floor(log10(low)), ceil(log10(high)) + 1)

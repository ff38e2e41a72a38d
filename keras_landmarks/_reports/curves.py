"""Draws `Curves` as inline SVG."""

import math
from html import escape

import numpy as np

from keras_landmarks._tasks.findings import Curve

WIDTH, HEIGHT = 440, 220
LEFT, RIGHT, TOP, BOTTOM = 56, 24, 10, 26
#: A curve with at most this many points shows each as a dot.
MOST_DOTS = 20


def curve_figure(curve: Curve) -> str:
    points = np.array([point for point in curve.points if np.isfinite(point).all()], float)
    if not len(points):
        return ""
    steps, values = points.T
    # A loss starts far above the range in which it then moves.
    highest = values[len(values) // MOST_DOTS :].max()
    across, up = _ticks(0, steps.max()), _ticks(values.min(), highest)

    def x(step: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * step / across[-1], 1)

    def y(value: float) -> float:
        share = min((value - up[0]) / (up[-1] - up[0]), 1)
        return round(HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * share, 1)

    parts = [f'<text x="{x(t)}" y="{HEIGHT - 8}" text-anchor="middle">{t:g}</text>' for t in across]
    for tick in up:
        parts.append(f'<path class="rule" d="M{LEFT} {y(tick)}H{WIDTH - RIGHT}"/>')
        parts.append(f'<text x="{LEFT - 6}" y="{y(tick) + 4}" text-anchor="end">{tick:.4g}</text>')
    parts.append(f'<polyline points="{" ".join(f"{x(a)},{y(b)}" for a, b in points)}"/>')
    if len(points) <= MOST_DOTS:
        parts += [f'<circle cx="{x(a)}" cy="{y(b)}" r="3"/>' for a, b in points]
    name = escape(curve.name)
    return (
        f'<figure><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{name}">'
        f"{''.join(parts)}</svg><figcaption>{name}</figcaption></figure>"
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers, of which the first and the last enclose the range."""
    span = (high - low) or abs(high) or 1.0
    power = 10 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if span / (power * factor) <= 5)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]

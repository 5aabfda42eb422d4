"""Lays out the overview's charts, on an SVG canvas of 100 by 100 that the page stretches."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

_BAR_GAP = 0.22


class Bar(NamedTuple):
    series: str
    x: float
    y: float
    width: float
    height: float


class Chart(NamedTuple):
    y_max: int
    """The value at the upper edge."""
    bars: list[Bar]
    lines: dict[str, str]
    """The SVG path of each series."""


def stacked_bar_chart(series: dict[str, Sequence[int]]) -> Chart:
    columns = list(zip(*series.values(), strict=True))
    top, width, bars = _round_up(max(map(sum, columns))), 100 / len(columns), []
    for position, column in enumerate(columns):
        x, y = (position + _BAR_GAP / 2) * width, 100.0
        for name, value in zip(series, column, strict=True):
            if value:
                y -= (height := value / top * 100)
                shape = x, y, width * (1 - _BAR_GAP), height
                bars.append(Bar(name, *(round(one, 2) for one in shape)))
    return Chart(top, bars, {})


def line_chart(series: dict[str, Sequence[int | None]]) -> Chart:
    """Lay out a line for each series. It has a gap wherever a value is None."""
    top = _round_up(max(value or 0 for values in series.values() for value in values))
    return Chart(top, [], {name: _svg_path(values, top) for name, values in series.items()})


def _svg_path(values: Sequence[int | None], top: int) -> str:
    path = ""
    for is_gap, run in groupby(enumerate(values), lambda point: point[1] is None):
        if not is_gap:
            points = (
                f"{(position + 0.5) * 100 / len(values):.2f},{100 - (value or 0) / top * 100:.2f}"
                for position, value in run
            )
            path += f"M{'L'.join(points)}h0"  # `h0` makes a single point visible.
    return path


def _round_up(value: int) -> int:
    """Round up to a number whose half is round too, as both are labels on the axis."""
    power: int = 10 ** int(math.log10(max(value, 1)))
    return next(step * power for step in (2, 4, 6, 8, 10) if step * power >= value)

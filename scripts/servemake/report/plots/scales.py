"""Chooses the range and the ticks of an axis, and places values along it."""

import math
from itertools import pairwise
from typing import NamedTuple

from matplotlib import ticker

from servemake.report.plots.specs import Axis


class Scale(NamedTuple):
    label: str
    is_log: bool
    start: float  # on the sheet
    end: float
    low: float  # the values there
    high: float

    def place(self, value: float) -> float:
        if self.is_log:
            share = math.log(value / self.low) / math.log(self.high / self.low)
        else:
            share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def scale_of(axis: Axis, values: list[float], start: float, end: float) -> Scale:
    """Fits an axis to its values. A linear one starts at zero."""
    low, high = min(values), max(values)
    if axis.ticks:
        low, high = 0.5, len(axis.ticks) + 0.5
    elif axis.scale == "linear":
        low, high = 0, high * 1.08 or 1
    else:
        pad = max((high / low) ** 0.07, 1.1)
        low, high = low / pad, high * pad
    return Scale(axis.label, axis.scale != "linear", start, end, low, high)


def ticks_of(axis: Axis, values: list[float], scale: Scale) -> dict[float, str]:
    """Returns the label of each tick by its place on the sheet."""
    if axis.ticks:
        numbers = range(len(axis.ticks), 0, -math.ceil(len(axis.ticks) / 6))
        return {scale.place(number): axis.ticks[number - 1] for number in numbers}
    thousands = 1000 if max(values) >= 10_000 and axis.scale != "doubling" else math.inf
    return {
        scale.place(at): f"{at / 1000:,g}k" if at >= thousands else f"{at:,g}"
        for at in map(float, _locator(axis, values).tick_values(scale.low, scale.high))
        if scale.low <= at <= scale.high
    }


def _locator(axis: Axis, values: list[float]) -> ticker.Locator:
    if axis.scale == "linear":
        return ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10])
    distinct = sorted(set(values))
    span = distinct[-1] / distinct[0]
    if axis.scale == "doubling" and all(b / a > span**0.08 for a, b in pairwise(distinct)):
        return ticker.FixedLocator(distinct)
    if span < 6:
        return ticker.MaxNLocator(5, steps=[1, 2, 5, 10])
    if axis.scale == "doubling":
        return ticker.LogLocator(2, numticks=9)
    steps = (1, 2, 5) if span < 200 else (1, 3) if span < 3000 else (1,)
    return ticker.LogLocator(10, steps, numticks=20)

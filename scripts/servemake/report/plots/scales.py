"""Chooses the range and the ticks of an axis, and places values along it."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from matplotlib import ticker

from servemake.report.plots.specs import Axis

# A tick within this share of the axis is near a value, and leaves no room for another label.
_NEAR = 0.12


class Scale(NamedTuple):
    label: str
    is_log: bool
    start: float  # on the sheet
    end: float
    low: float  # the values there
    high: float

    @property
    def title(self) -> str:
        return self.label + ", log scale" * self.is_log

    def share(self, value: float) -> float:
        if self.is_log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def place(self, value: float) -> float:
        return round(self.start + self.share(value) * (self.end - self.start), 1)


def scale_of(axis: Axis, values: list[float], start: float, end: float) -> Scale:
    """Fits an axis to its values. A linear one runs from zero to the tick nearest its top."""
    low, high = min(values), max(values)
    if axis.ticks:
        low, high = 0.5, len(axis.ticks) + 0.5
    elif axis.scale == "linear":
        nearest = min(_linear_ticks(high), key=lambda at: abs(at - high))
        low, high = 0, max(high * 1.08, nearest * 1.02) or 1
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
    ticks = _log_ticks(axis, values, scale) if scale.is_log else _linear_ticks(max(values))
    return {
        scale.place(at): f"{at / 1000:,g}k" if at >= thousands else f"{at:,g}"
        for at in ticks
        if at <= scale.high
    }


def _linear_ticks(highest: float) -> list[float]:
    locator = ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10])
    return list(map(float, locator.tick_values(0, highest * 1.08 or 1)))


def _log_ticks(axis: Axis, values: list[float], scale: Scale) -> list[float]:
    """Adds a tick at each end of the data that the regular ticks leave without one."""

    def is_near(first: float, second: float) -> bool:
        return abs(scale.share(first) - scale.share(second)) < _NEAR

    regular = map(float, _log_locator(axis, values).tick_values(scale.low, scale.high))
    ticks = [at for at in regular if scale.low <= at <= scale.high]
    for end in min(values), max(values):
        if not any(is_near(end, tick) for tick in ticks):
            fitting = (
                at
                for at in _round_numbers(end)
                if scale.low <= at <= scale.high and is_near(at, end)
                if not any(is_near(at, tick) for tick in ticks)
            )
            ticks.append(next(fitting, end))
    return sorted(ticks)


def _round_numbers(value: float) -> Iterator[float]:
    """Yields the round numbers on both sides of a value, the roundest and nearest first."""
    for fraction in 1, 0.5, 0.1, 0.01:
        step = fraction * 10 ** math.floor(math.log10(value))
        sides = math.floor(value / step) * step, math.ceil(value / step) * step
        yield from sorted(filter(None, sides), key=lambda at: abs(at - value))


def _log_locator(axis: Axis, values: list[float]) -> ticker.Locator:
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

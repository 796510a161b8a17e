"""Chooses the launches that improve the answer most for each GPU-second.

Each draw of the model is one possible world. A world is open while some point in it beats the best
measured one by more than the tolerance. A launch earns by closing worlds, and by coming nearer.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from servemake.tuning.regression import Floats

NEARING = 0.5  # what coming all the way nearer earns, where closing a world earns 1
MOST_LOADS = 4  # of one launch, for each limit
MOST_CONTENDERS = 100


class Worlds:
    def __init__(
        self,
        worth: Floats,
        best: Floats,
        tolerance: float,
        within: Sequence[NDArray[np.bool_]] | None = None,
    ) -> None:
        """`worth` is [candidate, load, draw]. A frontier has several limits to be `within`, and
        `best` has the measured value under each of them.
        """
        self._worth, self._tolerance = worth, tolerance
        self._within = within or [worth > 0]
        self._held = np.repeat(best[:, None], worth.shape[2], axis=1)  # [limit, draw]
        ceilings = [(worth * is_within).max(axis=1) for is_within in self._within]
        self._ceilings = np.stack(ceilings, axis=1)  # [candidate, limit, draw]
        self._top = np.maximum(self._ceilings.max(axis=0), self._held)
        self._enough = self._top * (1 - tolerance)

    @property
    def open_chance(self) -> float:
        return self.chance_of_gain(self._tolerance)

    def chance_of_gain(self, share: float) -> float:
        """The chance that some point beats the best by over this share, under any limit."""
        return float((self._held < self._top * (1 - share)).any(axis=0).mean())

    @property
    def open_limits(self) -> float:
        """The expected number of limits that are open. With one limit, it is the open chance."""
        return float((self._held < self._enough).sum(axis=0).mean())

    @property
    def expected_gain(self) -> float:
        """The share of the best value that has not been found yet."""
        return float(1 - self._share(self._held).mean())

    def winning_chances(self, share: float) -> Floats:
        """For each candidate, the chance that it beats the best by over this share."""
        return np.asarray((self._ceilings * (1 - share) > self._held).mean(axis=2).max(axis=1))

    def closing_chances(self, row: int) -> Floats:
        """For each load of a candidate, the chance that measuring it closes an open world."""
        closes = (self._by_limit(row) >= self._enough) & (self._held < self._enough)
        return np.asarray(closes.mean(axis=(1, 2)))

    def assume(self, row: int, columns: list[int]) -> None:
        """Counts on a launch, so that the next one is chosen for the worlds that stay open."""
        self._held = np.maximum(self._held, self._by_limit(row)[columns].max(axis=0, initial=0))

    def best_launch(
        self, startups: Floats, seconds: Floats, is_free: NDArray[np.bool_], budget: float
    ) -> tuple[int, list[int]] | None:
        """Returns a row and its columns. The costs and the budget are in GPU-seconds."""
        gains = self._gains(self._ceilings, self._held)
        cheapest = startups + seconds.min(axis=1)
        rows = np.flatnonzero(is_free & (gains > 0) & (cheapest <= budget))
        rows = rows[np.argsort(-gains[rows] / cheapest[rows], kind="stable")][:MOST_CONTENDERS]
        best, best_rate = None, 0.0
        for row in rows.tolist():
            if gains[row] / cheapest[row] <= best_rate:
                break
            columns, rate = self._choose_loads(row, startups[row], seconds[row], budget)
            if rate > best_rate:
                best, best_rate = (row, columns), rate
        return best

    def _choose_loads(
        self, row: int, cost: float, seconds: Floats, budget: float
    ) -> tuple[list[int], float]:
        """Adds loads for as long as each raises what the launch earns for each GPU-second."""
        worth = self._by_limit(row)
        columns: list[int] = []
        held, gain, rate = self._held, 0.0, 0.0
        for _ in range(MOST_LOADS * len(self._within)):
            gains = gain + self._gains(worth, held)
            rates = gains / (cost + seconds) * (cost + seconds <= budget)
            if rates[column := int(rates.argmax())] <= rate:
                break
            columns.append(column)
            held, gain, rate = np.maximum(held, worth[column]), gains[column], rates[column]
            cost += seconds[column]
        return columns, rate

    def _by_limit(self, row: int) -> Floats:
        is_within = np.stack([each[row] for each in self._within], axis=1)
        worth: Floats = self._worth[row, :, None] * is_within
        return worth

    def _gains(self, worth: Floats, held: Floats) -> Floats:
        gains: Floats = np.maximum(self._progress(worth) - self._progress(held), 0).mean(
            axis=(1, 2)
        )
        return gains

    def _progress(self, value: Floats) -> Floats:
        return np.where(value >= self._enough, 1, NEARING * self._share(value))

    def _share(self, value: Floats) -> Floats:
        """Where nothing meets the SLO, nothing is left to find."""
        return np.where(self._top > 0, value / np.maximum(self._top, 1e-300), 1.0)

"""Chooses the launches that improve the answer most for each GPU-second.

Each draw of the model is one possible world. A world is open while some point in it beats the best
measured one by more than the tolerance. A launch earns by closing worlds, and by coming nearer.
"""

import numpy as np
from numpy.typing import NDArray

from servemake.tuning.options import Options
from servemake.tuning.regression import Floats

NEARING = 0.5  # what coming all the way nearer earns, where closing a world earns 1
MOST_LOADS = 4  # of one launch, for each limit
MOST_CONTENDERS = 100


class Worlds:
    def __init__(
        self, options: Options, worth: Floats, limits: Floats, best: Floats, tolerance: float
    ) -> None:
        """`worth` is [candidate, load, draw]. `best` is the measured value under each limit."""
        self._options, self._worth, self._limits = options, worth, np.log(limits)
        self._tolerance = tolerance
        self._held = np.repeat(best[:, None], worth.shape[2], axis=1)  # [limit, draw]
        self.ceilings = np.stack(  # [candidate, limit, draw]
            [(worth * (options.forecast.tpot_ms <= limit)).max(axis=1) for limit in self._limits],
            axis=1,
        )
        self._top = np.maximum(self.ceilings.max(axis=0), self._held)

    @property
    def open_chance(self) -> float:
        """For a frontier, this is the mean over its limits."""
        return float((self._progress(self._held) < 1).mean())

    @property
    def expected_gain(self) -> float:
        """The share of the best value that has not been found yet."""
        return float(1 - self._share(self._held).mean())

    def winning_chances(self) -> Floats:
        """For each candidate, the chance that it beats the best by more than the tolerance."""
        chances: Floats = (
            (self.ceilings * (1 - self._tolerance) > self._held).mean(axis=2).max(axis=1)
        )
        return chances

    def assume(self, row: int, columns: list[int]) -> None:
        """Counts on a launch, so that the next one is chosen for the worlds that stay open."""
        self._held = np.maximum(self._held, self._by_limit(row)[columns].max(axis=0, initial=0))

    def best_launch(
        self, startups: Floats, is_free: NDArray[np.bool_], budget: float
    ) -> tuple[int, list[int]] | None:
        """Returns a row and its columns. `startups` are in GPU-seconds, as the budget is."""
        gains = self._gains(self.ceilings, self._held)
        cheapest = startups + self._options.gpu_seconds.min(axis=1)
        rows = np.flatnonzero(is_free & (gains > 0) & (cheapest <= budget))
        rows = rows[np.argsort(-gains[rows] / cheapest[rows], kind="stable")][:MOST_CONTENDERS]
        best, best_rate = None, 0.0
        for row in rows.tolist():
            if gains[row] / cheapest[row] <= best_rate:
                break
            columns, rate = self._choose_loads(row, startups[row], budget)
            if rate > best_rate:
                best, best_rate = (row, columns), rate
        return best

    def _choose_loads(self, row: int, cost: float, budget: float) -> tuple[list[int], float]:
        """Adds loads for as long as each raises what the launch earns for each GPU-second."""
        worth, seconds = self._by_limit(row), self._options.gpu_seconds[row]
        columns: list[int] = []
        held, gain, rate = self._held, 0.0, 0.0
        for _ in range(MOST_LOADS * len(self._limits)):
            gains = gain + self._gains(worth, held)
            rates = gains / (cost + seconds) * (cost + seconds <= budget)
            if rates[column := int(rates.argmax())] <= rate:
                break
            columns.append(column)
            held, gain, rate = np.maximum(held, worth[column]), gains[column], rates[column]
            cost += seconds[column]
        return columns, rate

    def _by_limit(self, row: int) -> Floats:
        is_within = self._options.forecast.tpot_ms[row, :, None] <= self._limits[:, None]
        worth: Floats = self._worth[row, :, None] * is_within
        return worth

    def _gains(self, worth: Floats, held: Floats) -> Floats:
        gains: Floats = np.maximum(self._progress(worth) - self._progress(held), 0).mean(
            axis=(1, 2)
        )
        return gains

    def _progress(self, value: Floats) -> Floats:
        share = self._share(value)
        return np.where(share >= 1 - self._tolerance, 1, NEARING * share)

    def _share(self, value: Floats) -> Floats:
        """Where nothing meets the SLO, nothing is left to find."""
        return np.where(self._top > 0, value / np.maximum(self._top, 1e-300), 1.0)

"""Models one deployment's latencies against its load: a smooth trend, up to a possible wall.

A wall is a load at which latency jumps, as where the KV cache or the batch is full. A miss far off
the trend is either a stray or lies beyond a wall, and only further points tell which.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from servemake.search.observations import Observation
from servemake.tuning.regression import Floats, condition

DRAWS = 400
# These describe the logarithm of a latency against the logarithm of the load.
SLOPE, SLOPE_DOUBT = 0.6, 0.5
BENDS = ((0.5, 1.3), (0.025, 0.2))  # the size and the width of each
PROBE_BIAS = 0.1  # probes are short and have no warm-up
VAGUE = 0.8  # a prediction that is wider than this is no trend
WALL_CHANCE = 0.1  # in each doubling of the load
STRAY_CHANCE = 0.15  # that a point misses far off the trend although there is no wall
PROBE_PASSES_WALL = 0.05


class Trend:
    """Draws possible worlds that agree with the points. Arrays are [level, draw]."""

    def __init__(
        self, seen: Sequence[Observation], levels: Floats, concurrency: int | None
    ) -> None:
        """`concurrency` is given if it stays the same, and the levels are input lengths."""
        self._concurrency = concurrency
        self._random, self._levels = np.random.default_rng(0), levels
        self.off_trend: list[Observation] = []
        valid = sorted(one for one in seen if one.ratios)
        self.worst = np.full((len(levels), DRAWS), -np.inf)  # the logarithm of the worst ratio
        for limit in range(len(valid[0].ratios) if valid else 0):
            self.worst = np.maximum(self.worst, self._draw(self._on_trend(valid, limit), limit))
        self.is_before_wall = levels[:, None] < self._draw_walls(seen)

    def meets_slo(self) -> NDArray[np.bool_]:
        """Tells whether a typical run passes. A load that only luck could pass is not sought."""
        return np.asarray((self.worst <= 0) & self.is_before_wall)

    def _on_trend(self, valid: list[Observation], limit: int) -> list[Observation]:
        """Judges misses from the lowest up, since those beyond a wall agree with each other."""
        kept = [one for one in valid if one.ratios[limit] <= 1]
        for miss in (one for one in valid if one.ratios[limit] > 1):
            points = _Points([*kept, miss], limit, self._concurrency)
            if points.fit.stray_chance[-1] < 0.5:
                kept.append(miss)
            elif not any(miss is one for one in self.off_trend):
                self.off_trend.append(miss)
        return kept

    def _draw(self, kept: list[Observation], limit: int) -> Floats:
        points, logs = _Points(kept, limit, self._concurrency), np.log(self._levels)
        # The trend is smooth, so it is drawn at fewer loads and interpolated.
        knots = np.linspace(logs[0], logs[-1] + 0.01, int((logs[-1] - logs[0]) / 0.1) + 2)
        across = _covariance(knots, points.logs)
        mean = SLOPE * knots + across @ points.fit.precision @ points.residuals
        spread = _covariance(knots, knots) - across @ points.fit.precision @ across.T
        draws = self._random.multivariate_normal(
            mean, spread, DRAWS, method="eigh", check_valid="ignore"
        )
        # From the point that is nearest to the limit on, more load never lowers a latency.
        start = np.searchsorted(knots, points.logs[np.argmin(np.abs(points.values))])
        draws[:, start:] = np.maximum.accumulate(draws[:, start:], axis=1)
        weights = np.maximum(1 - np.abs(logs[:, None] - knots) / (knots[1] - knots[0]), 0)
        return np.asarray(weights @ draws.T)

    def _draw_walls(self, seen: Sequence[Observation]) -> Floats:
        """A wall is the lowest load that it makes miss."""
        walls = np.append(self._levels, np.inf)
        doublings = np.log2(self._levels / np.append(self._levels[0] / 2, self._levels[:-1]))
        standing = np.exp(-WALL_CHANCE * np.cumsum(doublings))
        weights = np.append(-np.diff(standing, prepend=1), standing[-1])
        best = max((one.level for one in seen if one.is_full and one.passes), default=0)
        weights *= walls > best
        for one in seen:
            if one.passes:
                weights *= np.where(walls <= one.level, PROBE_PASSES_WALL, 1)
            elif not one.throughput and one.level > best:  # it was invalid or crashed
                weights *= walls <= one.level
        for one in self.off_trend:
            weights *= np.where(walls <= one.level, 1, STRAY_CHANCE)
        shares = np.cumsum(weights) / weights.sum()
        return np.asarray(walls[np.searchsorted(shares, (np.arange(DRAWS) + 0.5) / DRAWS)])


class _Points:
    def __init__(self, seen: list[Observation], limit: int, concurrency: int | None) -> None:
        loads = np.array([one.level for one in seen], dtype=float)
        is_probe = np.array([not one.is_full for one in seen])
        is_short = np.array([one.short_rounds > 0 for one in seen])
        self.logs = np.log(loads)
        self.values = np.log([max(one.ratios[limit], 1e-6) for one in seen])
        self.residuals = self.values - SLOPE * self.logs
        covariance = _covariance(self.logs, self.logs)
        covariance += PROBE_BIAS**2 * np.outer(is_probe, is_probe)
        noise = (_noise(loads, concurrency) * (1 + 0.5 * is_short)) ** 2
        self.fit = condition(covariance, self.residuals, noise, np.full(len(seen), VAGUE))


def _noise(levels: Floats, concurrency: int | None) -> Floats:
    """A percentile of few requests varies more from run to run."""
    return 0.018 + 0.03 / np.sqrt(np.full_like(levels, concurrency) if concurrency else levels)


def _covariance(first: Floats, second: Floats) -> Floats:
    distances = first[:, None] - second
    bends = sum(size**2 * np.exp(-((distances / width) ** 2) / 2) for size, width in BENDS)
    return np.asarray(25 + SLOPE_DOUBT**2 * np.outer(first - 3, second - 3) + bends)

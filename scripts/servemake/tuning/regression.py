"""Conditions a Gaussian process on measurements of which a few may be strays.

A real engine is now and then far slower than its trend, as when a stream stalls. It is never far
faster. This module works on logarithms, and needs only numpy, because jobs import it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

STRAY_SHARE = 0.05  # of all measurements
STRAY_SIZE = 0.5  # the scale of a stray's excess
NEGLIGIBLE = 0.01  # a change of a measurement's variance by less than this share


class Conditioned(NamedTuple):
    precision: Floats  # the inverse of the measurements' covariance, with their noise
    noise: Floats  # the variance of each measurement, which is large for a stray
    stray_chance: Floats


def condition(covariance: Floats, residuals: Floats, noise: Floats, vague: Floats) -> Conditioned:
    """Judges each measurement by the trend of all others, and trusts it less if it is far above.

    There is no trend where the others leave a standard deviation of more than `vague`.
    """
    extra = np.zeros_like(noise)
    precision = np.linalg.inv(covariance + np.diag(noise))
    for _ in range(3):
        excess = precision @ residuals / precision.diagonal()
        variance = np.maximum(1 / precision.diagonal() - extra, noise)
        chance = _stray_chance(excess, variance) * (excess > 0) * (variance < vague**2)
        added = (chance * excess) ** 2 - extra
        # Few measurements change by much, so the inverse is updated (Woodbury's identity).
        changed = np.flatnonzero(np.abs(added) > NEGLIGIBLE * noise)
        columns = precision[:, changed]
        inner = np.diag(1 / added[changed]) + columns[changed]
        precision -= columns @ np.linalg.solve(inner, columns.T)
        extra[changed] += added[changed]
    return Conditioned(np.asarray(precision, dtype=float), noise + extra, chance)


def draw_excesses(
    fit: Conditioned, residuals: Floats, draws: int, random: np.random.Generator
) -> Floats:
    """Returns by how much each measurement is too high, as [measurement, draw]. Most are 0.

    A stray goes unnoticed where few others show the trend, so some draws take it for one.
    """
    variance = 1 / fit.precision.diagonal()[:, None]
    excess = (fit.precision @ residuals)[:, None] * variance
    share = STRAY_SIZE**2 / (variance + STRAY_SIZE**2)
    sizes = random.normal(excess * share, np.sqrt(variance * share), (len(residuals), draws))
    is_stray = random.random(sizes.shape) < _stray_chance(excess, variance)
    return np.asarray(np.maximum(sizes, 0) * is_stray)


def _stray_chance(excess: Floats, variance: Floats) -> Floats:
    """`excess` is over the trend of the others, which leave this variance."""
    wide = variance + STRAY_SIZE**2
    log_odds = excess**2 / 2 * (1 / variance - 1 / wide) + np.log(variance / wide) / 2
    odds = 2 * STRAY_SHARE * np.exp(np.minimum(log_odds, 30))
    return np.asarray(odds / (1 + odds))

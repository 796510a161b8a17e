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


class Conditioned(NamedTuple):
    precision: Floats  # the inverse of the measurements' covariance, with their noise
    noise: Floats  # the variance of each measurement, which is large for a stray
    stray_chance: Floats


def condition(covariance: Floats, residuals: Floats, noise: Floats, vague: Floats) -> Conditioned:
    """Judges each measurement by the trend of all others, and trusts it less if it is far above.

    There is no trend where the others leave a standard deviation of more than `vague`.
    """
    extra, chance = np.zeros_like(noise), np.zeros_like(noise)
    for _ in range(3):
        precision = np.linalg.inv(covariance + np.diag(noise + extra))
        excess = precision @ residuals / precision.diagonal()
        variance = np.maximum(1 / precision.diagonal() - extra, noise)
        wide = variance + STRAY_SIZE**2
        log_odds = excess**2 / 2 * (1 / variance - 1 / wide) + np.log(variance / wide) / 2
        odds = 2 * STRAY_SHARE * np.exp(np.minimum(log_odds, 30))
        chance = np.where((excess > 0) & (variance < vague**2), odds / (1 + odds), 0)
        extra = (chance * excess) ** 2
    precision = np.linalg.inv(covariance + np.diag(noise + extra))
    return Conditioned(np.asarray(precision, dtype=float), noise + extra, chance)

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
    extra, chance = np.zeros_like(noise), np.zeros_like(noise)
    precision = np.linalg.inv(covariance + np.diag(noise))
    for _ in range(3):
        excess = precision @ residuals / precision.diagonal()
        variance = np.maximum(1 / precision.diagonal() - extra, noise)
        wide = variance + STRAY_SIZE**2
        log_odds = excess**2 / 2 * (1 / variance - 1 / wide) + np.log(variance / wide) / 2
        odds = 2 * STRAY_SHARE * np.exp(np.minimum(log_odds, 30))
        chance = np.where((excess > 0) & (variance < vague**2), odds / (1 + odds), 0)
        added = (chance * excess) ** 2 - extra
        # Few measurements change by much, so the inverse is updated (Woodbury's identity).
        changed = np.flatnonzero(np.abs(added) > NEGLIGIBLE * noise)
        columns = precision[:, changed]
        inner = np.diag(1 / added[changed]) + columns[changed]
        precision -= columns @ np.linalg.solve(inner, columns.T)
        extra[changed] += added[changed]
    return Conditioned(np.asarray(precision, dtype=float), noise + extra, chance)

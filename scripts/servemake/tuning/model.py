"""Predicts TTFT, TPOT and throughput, with their uncertainty, from the physics and all points.

The parameters are fitted by Gauss-Newton steps, and the physics is linearised around that fit.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import chain, islice, repeat
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servemake.tuning.inputs import Candidate, Measured
from servemake.tuning.physics import FACTORS, closed_loop, describe, prefill_ms
from servemake.tuning.prior import (
    PARAMETERS,
    STEP_BUMPS,
    WAIT_BUMPS,
    Prior,
    bumps,
    doubts,
    effects,
    fitted_prior,
)
from servemake.tuning.regression import Conditioned, Floats, condition, draw_excesses

Indices = NDArray[np.intp]

# These are for the logarithms of TTFT, TPOT and the gap.
NOISE = np.array([0.1, 0.015, 0.01])  # the standard deviation between two runs of a point
VAGUE = np.array([0.7, 0.2, 0.0])  # a prediction that is wider than this is no trend
# A soft limit lets the fit feel a queue that it did not expect, so the limits start soft.
SOFT_STEPS, SHARPNESS = (4, 4, 8, 8), 16
MOST_STEPS = 30
SETTLED = 0.03  # a step that moves no factor by more than this share ends the fit
DRAWS = 400
_NUDGE = 1e-4


class Linearized(NamedTuple):
    values: Floats  # [candidate, load, output]
    slopes: Floats  # [candidate, load, output, parameter]


class Draws(NamedTuple):
    """Logarithms, as [candidate, load, draw]. Draw 0 is the best estimate."""

    ttft_ms: Floats
    tpot_ms: Floats
    requests_per_s: Floats


class Model:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        points: Sequence[Measured],
        prior: Prior | None = None,
    ) -> None:
        """Rows are numbered as `candidates` are. The points' other deployments come after them."""
        named = {c.name: c for c in [*candidates, *(point.candidate for point in points)]}
        self.candidates, self.prior = list(named.values()), prior or fitted_prior()
        self.row_of = {name: row for row, name in enumerate(named)}
        self.effects = list(effects(self.candidates, self.prior))
        self._terms = describe(self.candidates)
        self._doubts = np.array([doubts(candidate) for candidate in self.candidates])
        self._deviations = np.zeros_like(self._doubts)
        self.rows = np.repeat([self.row_of[p.candidate.name] for p in points], 3).astype(np.intp)
        self.slopes, self.residuals = np.zeros((0, len(PARAMETERS))), np.zeros(0)
        self.fit = Conditioned(np.zeros((0, 0)), np.zeros(0), np.zeros(0))
        if points:
            self._fit(points)

    @property
    def stray_chances(self) -> Floats:
        """For each point, the chance that one of its latencies is a stray."""
        chances: Floats = self.fit.stray_chance.reshape(-1, 3).max(axis=1)
        return chances

    def draw(self, rows: Indices, loads: Floats, *, with_doubt: bool = True) -> Draws:
        """`loads` is [row, load]. Each draw is one possible world, the same in every call.

        Without doubt, there is only the best estimate.
        """
        values, slopes = self._linearize(rows, loads, with_slopes=with_doubt)
        ttft, tpot = np.exp(values[..., 0]), np.exp(values[..., 1])
        latency_ms = ttft + tpot * self._terms["osl"][rows, None]
        values[..., 2] += np.log(1000 * loads / latency_ms)
        if not with_doubt:
            return Draws(*np.moveaxis(values[..., None], 2, 0))
        share = (ttft / latency_ms)[..., None]
        slopes[..., 2, :] -= share * slopes[..., 0, :] + (1 - share) * slopes[..., 1, :]
        deviations = self._possible_deviations[rows]
        return Draws(*(values[..., k, None] + slopes[..., k, :] @ deviations for k in range(3)))

    def prefill_rates(self) -> Floats:
        """For each row, the requests a second that one prefill worker takes."""
        factors = np.exp(self.prior.mean + self._doubts * self._deviations).T
        return 1000 / prefill_ms(self._terms, dict(zip(FACTORS, factors, strict=False)))

    def _fit(self, points: Sequence[Measured]) -> None:
        last, share = np.zeros_like(self._deviations), 1.0
        for sharpness in islice(chain(SOFT_STEPS, repeat(SHARPNESS)), MOST_STEPS):
            step = self._next_step(points, sharpness)
            size = np.abs(step).max()
            # Around a limit the steps swing to and fro, so one that turns back is shortened.
            share = share / 2 if np.vdot(step, last) < 0 else min(2 * share, 1)
            self._deviations += step * share / max(1, size)  # far steps overshoot
            if sharpness == SHARPNESS and size < SETTLED:
                return
            last = step

    def _next_step(self, points: Sequence[Measured], sharpness: int) -> Floats:
        rows, loads = self.rows[::3], np.array([[float(point.concurrency)] for point in points])
        values, slopes = self._linearize(rows, loads, sharpness)
        self.slopes = slopes.reshape(len(self.rows), -1)
        errors = (np.array([_outputs(point) for point in points]) - values[:, 0]).ravel()
        self.residuals = errors + (self.slopes * self._deviations[self.rows]).sum(axis=1)
        covariance = np.zeros((len(self.rows),) * 2)
        for members, variances in self._shared_variances.items():
            own = self.slopes[list(members)]
            covariance[np.ix_(members, members)] += own * variances @ own.T
        noise, vague = np.tile(NOISE**2, len(points)), np.tile(VAGUE, len(points))
        self.fit = condition(covariance, self.residuals, noise, vague)
        return self._explain(self.residuals[:, None])[..., 0] - self._deviations

    @cached_property
    def _shared_variances(self) -> dict[tuple[int, ...], Floats]:
        """For each set of measurements, the variance of the deviations that just those share."""
        shared: dict[tuple[int, ...], Floats] = {}
        for effect in self.effects:
            groups = effect.groups[self.rows]
            for group in np.unique(groups):
                members = tuple(np.flatnonzero(groups == group).tolist())
                shared[members] = shared.get(members, 0) + effect.scales**2
        return shared

    def _explain(self, residuals: Floats) -> Floats:
        """Returns the likeliest deviations, as [candidate, parameter, column of the residuals]."""
        weights = self.fit.precision @ residuals
        deviations = np.zeros((*self._deviations.shape, residuals.shape[1]))
        for effect in self.effects:
            groups, used = effect.groups[self.rows], np.flatnonzero(effect.scales)
            scaled = self.slopes[:, used] * effect.scales[used] ** 2
            for group in np.unique(groups):
                own, members = groups == group, np.flatnonzero(effect.groups == group)
                deviations[members[:, None], used] += scaled[own].T @ weights[own]
        return deviations

    @cached_property
    def _possible_deviations(self) -> Floats:
        """Draws from the prior, moved to agree with the points (Matheron's rule), less the mean."""
        random, half = np.random.default_rng(0), DRAWS // 2
        draws = np.zeros((*self._deviations.shape, half))
        for effect in self.effects:
            used = np.flatnonzero(effect.scales)
            normal = random.standard_normal((effect.groups.max() + 1, len(used), half))
            draws[:, used] += (normal * effect.scales[used, None])[effect.groups]
        noise = random.standard_normal((len(self.rows), half)) * np.sqrt(self.fit.noise)[:, None]
        draws -= self._explain(np.einsum("op,opd->od", self.slopes, draws[self.rows]) + noise)
        excesses = draw_excesses(self.fit, self.residuals, DRAWS, random)
        excesses[2::3] = 0  # only latencies stray
        draws = np.concatenate([draws, -draws], axis=2) - self._explain(excesses)
        return np.concatenate([np.zeros_like(draws[..., :1]), draws], axis=2)

    def _linearize(
        self, rows: Indices, loads: Floats, sharpness: int = SHARPNESS, with_slopes: bool = True
    ) -> Linearized:
        """The outputs are the logarithms of TTFT and of TPOT, and the gap."""
        parameters = (self.prior.mean + self._doubts[rows] * self._deviations[rows])[:, None]
        terms = {name: values[rows, None, None] for name, values in self._terms.items()}
        count, step, wait = len(FACTORS), FACTORS.index("step"), FACTORS.index("wait")

        def run(logarithms: Floats) -> tuple[Floats, ...]:
            factors = dict(zip(FACTORS, np.exp(np.moveaxis(logarithms, -1, 0)), strict=True))
            return closed_loop(terms, factors, loads[..., None], sharpness)

        heights = bumps(run(parameters[..., None, :count])[-1][..., 0])
        centre = np.repeat(parameters[..., :count], loads.shape[1], axis=1)
        centre[..., step] += (heights * parameters[..., STEP_BUMPS]).sum(axis=2)
        centre[..., wait] += (heights * parameters[..., WAIT_BUMPS]).sum(axis=2)
        nudges = np.eye(count + 1, count, k=-1)[: count + 1 if with_slopes else 1] * _NUDGE
        ttft, tpot, gap, _ = run(centre[..., None, :] + nudges)
        share = (ttft / (ttft + tpot * terms["osl"]))[..., 0]
        logs = np.log(np.stack([ttft, tpot, gap], axis=2))
        values = logs[..., 0].copy()
        values[..., 2] += parameters[..., -2] + parameters[..., -1] * share
        if not with_slopes:
            return Linearized(values, np.zeros(0))
        slopes = np.zeros((*values.shape, len(PARAMETERS)))
        slopes[..., :count] = (logs[..., 1:] - logs[..., :1]) / _NUDGE
        slopes[..., STEP_BUMPS] = slopes[..., step, None] * heights[:, :, None]
        slopes[..., WAIT_BUMPS] = slopes[..., wait, None] * heights[:, :, None]
        slopes[..., 2, -2], slopes[..., 2, -1] = 1, share
        return Linearized(values, slopes * self._doubts[rows, None, None])


def _outputs(point: Measured) -> Floats:
    ttft_ms, tpot_ms = max(point.ttft_ms, 1e-3), max(point.tpot_ms, 1e-3)
    in_flight = point.requests_per_s * (ttft_ms + tpot_ms * point.candidate.osl) / 1000
    return np.log([ttft_ms, tpot_ms, in_flight / point.concurrency])

"""Turns the model's draws into predictions and reasons that a person can read.

A prediction chooses what to measure. It is never ranked, exported or drawn like a measurement.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from servemake.metrics.wording import odds
from servemake.tuning.inputs import Candidate, Goal, Measured
from servemake.tuning.model import NOISE, Draws, Model
from servemake.tuning.options import Options
from servemake.tuning.prior import Prior
from servemake.tuning.regression import Floats

_DEVIATIONS = 1.645  # on each side of a 90% interval


class Interval(NamedTuple):
    """A measurement is expected between `low` and `high` nine times in ten."""

    low: float
    likely: float
    high: float


class Prediction(NamedTuple):
    concurrency: int
    ttft_ms: Interval
    tpot_ms: Interval
    requests_per_s: Interval
    pass_chance: float | None = None  # under the goal's SLO
    busy_prefill_workers: float | None = None  # how many this load needs, if it is disaggregated


def predict(
    wanted: Sequence[tuple[Candidate, int]], points: Sequence[Measured], prior: Prior | None = None
) -> list[Prediction]:
    """Predicts each pair of a candidate and a concurrency."""
    model = Model([candidate for candidate, _ in wanted], points, prior)
    rows = np.array([model.row_of[candidate.name] for candidate, _ in wanted])
    draws = model.draw(rows, np.array([[float(load)] for _, load in wanted]))
    return [_prediction(draws, row, 0, load) for row, (_, load) in enumerate(wanted)]


def predict_best(model: Model, options: Options, worth: Floats) -> dict[str, Prediction]:
    """Predicts each candidate at its best load, or at its lowest if none is likely to pass."""
    predictions, rates = {}, model.prefill_rates()
    for row in np.flatnonzero(options.is_allowed.any(axis=1)).tolist():
        candidate, column = model.candidates[row], int(worth[row, :, 0].argmax())
        found = _prediction(options.draws, row, column, int(options.loads[row, column]))
        busy = float(found.requests_per_s.likely / rates[row])
        predictions[candidate.name] = found._replace(
            pass_chance=float((worth[row, column] > 0).mean()),
            busy_prefill_workers=busy if len(candidate.roles) > 1 else None,
        )
    return predictions


def why_not(
    prediction: Prediction | None,
    measured: Measured | None,
    to_beat: float,
    chance: float,
    goal: Goal,
) -> str:
    """`measured` is its best point that passed. At `to_beat` requests a second it would win."""
    if prediction is None:
        return "It crashed, or another deployment with the same workers did."
    ending = f"Its chance of winning by more than {goal.tolerance:.0%} is {odds(chance)}."
    if measured and goal.kind != "frontier":
        share = measured.requests_per_s / to_beat
        return (
            f"It reached {share:.0%} of the best, at concurrency {measured.concurrency}. {ending}"
        )
    if not measured and (prediction.pass_chance or 0) < 0.5:
        return (
            f"It is predicted to miss the SLO even at concurrency {prediction.concurrency}, with a "
            f"TTFT of {prediction.ttft_ms.likely:,.0f} ms and a TPOT of "
            f"{prediction.tpot_ms.likely:.1f} ms. {ending}"
        )
    if not to_beat or goal.kind == "frontier":
        return ending
    low, likely, high = (rate / to_beat for rate in prediction.requests_per_s)
    return (
        f"It is predicted to reach {likely:.0%} of the best ({low:.0%} to {high:.0%}), "
        f"at concurrency {prediction.concurrency}. {ending}"
    )


def _prediction(draws: Draws, row: int, column: int, load: int) -> Prediction:
    def interval(logs: Floats, noise: float) -> Interval:
        low, high = np.quantile(logs, [0.05, 0.95])
        spread = np.hypot((high - low) / 2, _DEVIATIONS * noise)
        return Interval(*np.exp(logs[0] + np.array([-spread, 0, spread])).tolist())

    ttft, tpot, rate = (logs[row, column] for logs in draws)
    return Prediction(
        load, interval(ttft, NOISE[0]), interval(tpot, NOISE[1]), interval(rate, NOISE[1])
    )

"""Decides one round of tuning. The same inputs give the same round, so a killed call resumes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from servemake.tuning.choice import Worlds
from servemake.tuning.inputs import Candidate, Crash, Goal, Launch, Measured
from servemake.tuning.model import Model
from servemake.tuning.options import (
    Options,
    divisor,
    highest_loads,
    list_options,
    tpot_limits,
    values,
)
from servemake.tuning.predictions import Prediction, predict_best, why_not
from servemake.tuning.prior import Prior
from servemake.tuning.regression import Floats
from servemake.tuning.scheduler import Scheduler
from servemake.tuning.standings import best_within, merge_runs, runner_up_of, value_of, winners_of

AIM = 0.6  # of the tolerance; the rest is left for what the model misjudges
COST_MARGIN = 1.25  # a launch must fit the budget even if it takes this much longer
UNLIKELY = 0.05  # a candidate whose chance of winning is below this counts as ruled out
MOST_POINTS = 250  # that the model is fitted to; its time grows with their cube

# "waiting" means that the launches in flight may settle the matter.
Stop = Literal["answered", "budget", "waiting"]


class Outlook(NamedTuple):
    """What more GPU time would buy, beyond the points that are measured."""

    chance: float  # that some point beats the best by more than the tolerance
    gain: float  # the expected share of the best value that is still to be found
    next_launch: Launch | None  # the one that the budget does not allow


class Decision(NamedTuple):
    launches: list[Launch]
    stop: Stop | None  # why there is no launch
    best: list[Measured]  # the winner, or the frontier from its fastest point on; may be empty
    runner_up: Measured | None
    outlook: Outlook
    predictions: dict[str, Prediction]  # for each candidate that can run, at its best load
    ruled_out: dict[str, str]  # the reason, for each candidate that is unlikely to win
    grid_gpu_seconds: float  # predicted, for measuring every candidate


def next_round(
    candidates: Sequence[Candidate],
    goal: Goal,
    points: Sequence[Measured] = (),
    crashes: Sequence[Crash] = (),
    in_flight: Sequence[Launch] = (),
    *,
    budget_gpu_s: float = math.inf,
    side_by_side: int = 1,
    running: str | None = None,
    prior: Prior | None = None,
) -> Decision:
    """The candidates compete, so they share a workload. Points are in the order of their dates.

    The budget and `side_by_side` include the launches in flight, and the budget also keeps room
    to confirm a winner. `running` names a candidate that is up and idle, and so needs no start-up.
    """
    candidates = sorted(candidates, key=lambda candidate: candidate.name)
    if not candidates or len({candidate.name for candidate in candidates}) < len(candidates):
        raise ValueError("The tuner needs candidates, each with a name of its own.")
    points = sorted(points, key=lambda point: point.place)
    fitted = _to_fit(points, candidates, goal)
    model = Model(candidates, fitted, prior)
    options = list_options(model, goal, highest_loads(candidates, crashes))
    worth = values(model, goal, options.draws) * options.is_allowed[..., None]
    limits = tpot_limits(goal, options, worth)
    strays = {p for p, chance in zip(fitted, model.stray_chances, strict=True) if chance > 0.5}
    names = {candidate.name for candidate in candidates}
    settled = merge_runs((point for point in points if point.candidate.name in names), strays)
    crashed = {(crash.candidate.name, crash.concurrency) for crash in crashes}
    passed = [point for point in settled if point.passes and point.place not in crashed]
    winners = winners_of(passed, goal)
    held = np.array([best_within(winners, limit, goal) for limit in limits])
    predictions = predict_best(model, options, worth)
    _limit_by_measurements(worth, options, model, settled, strays, goal)
    within = [options.draws.tpot_ms <= math.log(limit) for limit in limits]
    worlds = Worlds(worth, held, AIM * goal.tolerance, within)
    outlook = Outlook(worlds.chance_of_gain(goal.tolerance), worlds.expected_gain, None)
    scheduler = Scheduler(candidates, options, worlds, running)
    ruled_out = _ruled_out(candidates, worlds, predictions, passed, winners, goal)
    # Without any answer, even a small chance of one is worth a launch, though not several at once.
    eager = goal if winners else replace(goal, risk=0, thrift=0)
    usable = _launching_budget(budget_gpu_s / COST_MARGIN, winners, goal)
    launches = scheduler.fill(in_flight, side_by_side, usable, eager, goal)
    stop: Stop | None = None if len(launches) > len(in_flight) else "waiting"
    if not launches:
        outlook = outlook._replace(next_launch=scheduler.choose(math.inf, eager))
        stop = "budget" if outlook.next_launch else "answered"
    return Decision(
        launches=launches[len(in_flight) :],
        stop=stop,
        best=winners,
        runner_up=runner_up_of(winners, passed, goal),
        outlook=outlook,
        predictions=predictions,
        ruled_out=ruled_out,
        grid_gpu_seconds=scheduler.grid_gpu_seconds,
    )


def _to_fit(
    points: Sequence[Measured], candidates: Sequence[Candidate], goal: Goal
) -> list[Measured]:
    """The candidates' own points come first, and then others of the nearest workloads."""
    names, platforms = {c.name for c in candidates}, {c.platform for c in candidates}
    isl, osl = candidates[0].isl, candidates[0].osl
    own = [point for point in points if point.candidate.name in names]
    if len(own) > MOST_POINTS:
        places = _most_telling(own, goal)
        return [point for point in own if point.place in places]
    others = sorted(
        (p for p in points if p.candidate.name not in names and p.candidate.platform in platforms),
        key=lambda p: abs(math.log(p.candidate.isl / isl)) + abs(math.log(p.candidate.osl / osl)),
    )
    return own + others[: MOST_POINTS - len(own)]


def _most_telling(points: Sequence[Measured], goal: Goal) -> set[tuple[str, int]]:
    """Takes the loads nearest to each candidate's best one, and the better candidates first."""
    best = {
        point.candidate.name: point
        for point in sorted(
            points, key=lambda p: (p.passes, p.passes * value_of(p, goal), -p.concurrency)
        )
    }

    def rank(point: Measured) -> tuple[float, float]:
        leader = best[point.candidate.name]
        return round(abs(math.log2(point.concurrency / leader.concurrency))), -value_of(
            leader, goal
        )

    return {p.place for p in sorted(points, key=rank)[:MOST_POINTS]}


def _limit_by_measurements(
    worth: Floats,
    options: Options,
    model: Model,
    settled: Sequence[Measured],
    strays: set[Measured],
    goal: Goal,
) -> None:
    """A lighter load does no more than a measured one, and a heavier one answers no sooner."""
    doubted = {point.place for point in strays}
    for point in settled:
        row = model.row_of[point.candidate.name]
        if point.place not in doubted:
            most = value_of(point, goal) * np.maximum(options.loads[row] / point.concurrency, 1)
            worth[row] = np.minimum(worth[row], most[:, None])
        worth[row, options.loads[row] == point.concurrency] = 0


def _ruled_out(
    candidates: Sequence[Candidate],
    worlds: Worlds,
    predictions: dict[str, Prediction],
    passed: Sequence[Measured],
    winners: Sequence[Measured],
    goal: Goal,
) -> dict[str, str]:
    winning = {point.candidate.name for point in winners}
    best = best_within(winners, goal.tpot_ms, goal)
    measured = {p.candidate.name: p for p in sorted(passed, key=lambda p: p.requests_per_s)}
    return {
        c.name: why_not(
            predictions.get(c.name), measured.get(c.name), best * divisor(c, goal), chance, goal
        )
        for c, chance in zip(candidates, worlds.winning_chances(goal.tolerance), strict=True)
        if chance <= UNLIKELY and c.name not in winning
    }


def _launching_budget(gpu_seconds: float, winners: Sequence[Measured], goal: Goal) -> float:
    """Keeps back what it costs to confirm the winners, or a new one in their place."""
    if not winners:
        return gpu_seconds
    startups = sum(c.held_gpus * c.startup_s for c in {point.candidate for point in winners})
    runs = sum(
        p.candidate.held_gpus * p.candidate.rounds * p.concurrency / p.requests_per_s
        for p in winners
    )
    # To confirm a new winner costs about as much as the launch that found it.
    return min(gpu_seconds - startups - (goal.runs - 1) * runs, gpu_seconds / 2)

"""Sums up where a contest stands, and writes its winners as ordinary recipes."""

import re
from collections import Counter
from datetime import UTC, datetime
from statistics import fmean
from typing import Any

import msgspec

from servemake.dispatch.tuning.contests import Contest, Entrant
from servemake.dispatch.tuning.evidence import Evidence
from servemake.formats.points import Eval, Needle
from servemake.formats.tuning import Forecast, Tuning, Winner
from servemake.masking.published import mask
from servemake.recipes.dumping import as_yaml, recipe_keys
from servemake.study.study import Study
from servemake.tuning.inputs import Measured
from servemake.tuning.options import divisor
from servemake.tuning.tuner import Round

MOST_RULED_OUT = 200


def summarise(
    study: Study,
    contest: Contest,
    evidence: Evidence,
    decided: Round,
    state: Any,
    forecasts: list[Forecast],
    dropped: list[str],
    recipes: dict[str, str],
) -> Tuning:
    """Also adds the text of each winner's recipe to `recipes`, once the contest has ended."""
    entrants = contest.entrants
    winners = [_winner(entrants[p.candidate.name], p, evidence, decided) for p in decided.best]
    if state in ("answered", "budget"):
        winners = [_with_recipe(study, contest, winner, winners, recipes) for winner in winners]
    jobs = [
        (e.state.variant.deployment.held_gpus, job)
        for e in entrants.values()
        for job in e.state.curve.jobs
    ]
    held = (
        gpus * (p.end - p.start).total_seconds()
        for gpus, job in jobs
        for p in job.timeline
        if p.kind != "queue"
    )
    reasons = decided.ruled_out | {
        n: why for n, why in evidence.verdicts.items() if n in decided.ruled_out
    }
    launched = {name for name, entrant in entrants.items() if entrant.state.curve.jobs}

    def promise(name: str) -> float:
        found = decided.predictions.get(name)
        rate = found.requests_per_s.likely * (found.pass_chance or 0) if found else 0
        return rate / divisor(entrants[name].candidate, contest.goal)

    closest = sorted(reasons, key=lambda name: (name not in launched, -promise(name), name))
    outlook = decided.outlook
    return Tuning(
        name=mask(contest.name),
        cluster=study.site.cluster,
        at=datetime.now(UTC),
        goal=contest.words,
        is_frontier=contest.asked.goal == "frontier",
        simulated=next(iter(entrants.values())).state.variant.deployment.simulated,
        state="running" if state == "waiting" else state,
        candidates=len(entrants),
        launched=len(launched),
        dropped=[mask(text) for text in dropped],
        winners=winners,
        runner_up=_runner_up(contest, evidence, decided.best) if len(winners) == 1 else None,
        ruled_out={name: mask(reasons[name]) for name in closest[:MOST_RULED_OUT]},
        forecasts=forecasts,
        gpu_hours=_rounded(sum(held) / 3600),
        grid_gpu_hours=_rounded(decided.grid_gpu_seconds / 3600),
        tolerance=contest.asked.tolerance,
        chance=round(float(outlook.chance), 3),
        gain=round(float(outlook.gain), 3),
        next_gpu_hours=_rounded(outlook.next_launch.gpu_seconds / 3600)
        if outlook.next_launch
        else None,
    )


def _winner(entrant: Entrant, point: Measured, evidence: Evidence, decided: Round) -> Winner:
    candidate, state = point.candidate, entrant.state
    runs = [p for p in evidence.points if p[:2] == point[:2]]
    rate = fmean(run.requests_per_s for run in runs)
    predicted = decided.predictions.get(candidate.name)
    busy = predicted and predicted.busy_prefill_workers
    return Winner(
        name=candidate.name,
        deployment_key=state.key,
        topology=state.variant.deployment.topology,
        gpus=candidate.gpus,
        concurrency=point.concurrency,
        tok_s_per_gpu=_rounded(rate * (candidate.isl + candidate.osl) / candidate.gpus),
        ttft_ms=_rounded(fmean(run.ttft_ms for run in runs)),
        tpot_ms=_rounded(fmean(run.tpot_ms for run in runs)),
        runs=len(runs),
        checks=sum(isinstance(one, Needle | Eval) for one in state.counted),
        last_measured_at=evidence.runs[candidate.name, point.concurrency][-1].measured_at or "",
        workers=tuple(role.workers for role in candidate.roles),
        busy_prefill_workers=_rounded(busy * rate / predicted.requests_per_s.likely)
        if predicted and busy
        else None,
    )


def _runner_up(
    contest: Contest, evidence: Evidence, best: list[Measured]
) -> tuple[str, float] | None:
    """Compares the means over runs, of the points whose every run met the SLO."""
    runs: dict[tuple[str, int], list[Measured]] = {}
    for point in (point for point in evidence.points if point.candidate.name in contest.entrants):
        runs.setdefault((point.candidate.name, point.concurrency), []).append(point)
    values = {
        place: fmean(p.requests_per_s for p in each) / divisor(each[0].candidate, contest.goal)
        for place, each in runs.items()
    }
    winner = best[0].candidate.name, best[0].concurrency
    others = Counter(
        {k: v for k, v in values.items() if k[0] != winner[0] and all(p.passes for p in runs[k])}
    )
    return next(
        ((place[0], round(values[winner] / v - 1, 4)) for place, v in others.most_common(1)), None
    )


def _with_recipe(
    study: Study, contest: Contest, winner: Winner, winners: list[Winner], recipes: dict[str, str]
) -> Winner:
    variant = contest.entrants[winner.name].state.variant
    recipe = study.catalog.recipe(variant, study.settings.filters)
    keys = recipe_keys(recipe)
    keys["name"] = winner.name
    load = keys["benchmark"]
    load.pop("search", None)
    load["concurrencies"] = sorted(one.concurrency for one in winners if one.name == winner.name)
    load |= {key: value for key in ("isl", "osl") if (value := getattr(contest.workload, key))}
    if variant.image_given:
        keys["model"]["container"] = variant.image_given
    text = as_yaml(keys)
    name = re.sub(r"[^\w.+-]+", "-", winner.name)[:150]
    while (file := f"tunings/{name}.yaml") in recipes and not recipes[file].endswith(text):
        name += "_"  # it has won for another workload too
    simulated = ", on the simulator" * variant.deployment.simulated
    recipes[file] = f"# Tuning chose this for {contest.words}{simulated}.\n{text}"
    return msgspec.structs.replace(winner, recipe_file=file)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")

"""Chooses the points of a round for each contest, and confirms a winner before it is named."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from servemake.dispatch.tuning.contests import Contest, Describer, Entrant
from servemake.dispatch.tuning.evidence import Evidence, gather
from servemake.dispatch.tuning.summary import summarise
from servemake.formats.points import Eval, Load, Needle, Point
from servemake.formats.tuning import Forecast, Tuning
from servemake.metrics.collect import collect
from servemake.store.files import write_atomically
from servemake.store.layout import Layout
from servemake.store.tunings import latest_tunings, save_tuning
from servemake.study.cost import Cost
from servemake.study.inventory import take_inventory
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState, needs_retry
from servemake.study.study import Study
from servemake.tuning.inputs import Launch, Measured
from servemake.tuning.predictions import predict
from servemake.tuning.tuner import next_round

CONFIRMING_RUNS = 3
MOST_FAILURES_WITHOUT_A_POINT = 6  # by then the fault lies in what all candidates share


@dataclass
class Choice:
    """The summaries of a round. The points themselves are set in the agenda."""

    tunings: list[Tuning]
    recipes: dict[str, str]  # the winners, by file relative to results/
    has_news: bool

    def save(self, layout: Layout, call_id: str) -> None:
        for name, text in self.recipes.items():
            write_atomically(layout.root / name, text.encode())
        for tuning in self.tunings:
            save_tuning(layout, tuning, call_id)


class Chooser:
    def __init__(self, study: Study, most_jobs: int, dropped: list[str]) -> None:
        self._study, self._most_jobs, self._dropped = study, most_jobs, dropped
        self._describer = Describer(study)

    def choose(
        self,
        agenda: list[RecipeState],
        snapshot: Snapshot,
        given_up: Container[str],
        gpu_hours: float,
    ) -> Choice:
        study = self._study
        inventory = replace(take_inventory(study, snapshot), may_write=False)
        tables = collect(study.layout, inventory, study.settings)
        stored = {
            t.name: t for t in latest_tunings(study.layout) if t.cluster == study.site.cluster
        }
        choice = Choice([], {}, has_news=False)
        contests = self._describer.contests(agenda)
        for contest in contests:
            evidence, last = gather(contest, tables, given_up), stored.get(contest.name)
            tuning = self._play(contest, evidence, gpu_hours / len(contests), last, choice.recipes)
            choice.tunings.append(tuning)
            is_known = last and replace(last, at=tuning.at) == tuning
            is_written = all((study.layout.root / name).exists() for name in choice.recipes)
            choice.has_news |= not (is_known and is_written)
        return choice

    def _play(
        self,
        contest: Contest,
        evidence: Evidence,
        gpu_hours: float,
        last: Tuning | None,
        recipes: dict[str, str],
    ) -> Tuning:
        entrants = contest.entrants
        busy = [e for e in entrants.values() if e.state.live or e.state.wanted]
        decided = next_round(
            [entrant.candidate for entrant in entrants.values()],
            contest.goal,
            evidence.points,
            evidence.crashes,
            [Launch(entrant.candidate, _loads_in_flight(entrant)) for entrant in busy],
            budget_gpu_s=gpu_hours * 3600,
            side_by_side=max(min(contest.asked.side_by_side, self._most_jobs), len(busy)),
        )
        is_broken = not evidence.runs and len(evidence.verdicts) >= MOST_FAILURES_WITHOUT_A_POINT
        launches = [] if is_broken else decided.launches
        for launch in launches:
            entrant = entrants[launch.candidate.name]
            _ask(entrant, [_next_run(entrant, load) for load in launch.loads], "it may be the best")
            if evidence.runs and math.isfinite(gpu_hours):
                held = entrant.state.variant.deployment.held_gpus / launch.candidate.gpus
                entrant.state.cost = Cost(launch.gpu_seconds * held / 3600, from_earlier_runs=True)
        unconfirmed = decided.best if decided.stop in ("answered", "budget") else []
        is_confirming = sum(self._confirm(entrants[p.candidate.name], p) for p in unconfirmed)
        state = (
            "failed"
            if is_broken
            else "running"
            if launches or busy or is_confirming
            else decided.stop
        )
        forecasts = _forecasts(launches, evidence, last)
        return summarise(
            self._study,
            contest,
            evidence,
            decided,
            state or "running",
            forecasts,
            self._dropped,
            recipes,
        )

    def _confirm(self, entrant: Entrant, winner: Measured) -> bool:
        """Asks for the repeats and accuracy checks that a winner still lacks."""
        state = entrant.state
        runs = max(self._study.settings.repeats, CONFIRMING_RUNS)
        loads = [entrant.load(winner.concurrency, repeat) for repeat in range(runs)]
        checks = [point for point in state.variant.points if isinstance(point, Needle | Eval)]
        owed = [
            p
            for p in (*loads, *checks)
            if not (tried := state.curve.attempts(p)) or needs_retry(tried)
        ]
        _ask(entrant, owed, "it has won, and is to be confirmed")
        return bool(owed)


def _ask(entrant: Entrant, points: Sequence[Point], why: str) -> None:
    if points:
        state = entrant.state
        state.wanted, state.launches = [*state.wanted, *points], True
        state.reasons = [why]


def _next_run(entrant: Entrant, concurrency: int) -> Load:
    """The tuner asks for a measured load again when it takes its miss for a stray."""
    runs = (entrant.load(concurrency, repeat) for repeat in count())
    return next(
        p for p in runs if not (tried := entrant.state.curve.attempts(p)) or needs_retry(tried)
    )


def _loads_in_flight(entrant: Entrant) -> tuple[int, ...]:
    asked = (point for job in entrant.state.curve.jobs if job.is_open for point in job.asked)
    return tuple({p.concurrency for p in (*asked, *entrant.state.wanted) if isinstance(p, Load)})


def _forecasts(launches: list[Launch], evidence: Evidence, last: Tuning | None) -> list[Forecast]:
    """Notes what the model expects of each new point, and fills in what the earlier ones gave."""
    measured = {(p.candidate.name, p.concurrency): p.tpot_ms for p in reversed(evidence.points)}
    earlier = [
        replace(forecast, measured_ms=tpot_ms)
        for forecast in (last.forecasts if last else ())
        if (tpot_ms := measured.get((forecast.name, forecast.concurrency)))
    ]
    wanted = [
        (one.candidate, load)
        for one in launches
        for load in one.loads
        if (one.candidate.name, load) not in measured
    ]
    predictions = predict(wanted, evidence.points) if wanted else []
    return earlier + [
        Forecast(name=candidate.name, concurrency=load, predicted_ms=round(found.tpot_ms.likely, 3))
        for (candidate, load), found in zip(wanted, predictions, strict=True)
    ]

"""Chooses the points of a round for each contest, and confirms a winner before it is named."""

import math
from collections.abc import Container, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from servemake.dispatch.tuning.contests import Contest, Describer, Entrant
from servemake.dispatch.tuning.evidence import Evidence, gather
from servemake.dispatch.tuning.summary import summarize
from servemake.dispatch.tuning.winner_recipes import WinnerRecipes
from servemake.formats.points import Eval, Load, Needle, Point
from servemake.formats.tuning import Forecast, Tuning
from servemake.masking.published import mask
from servemake.metrics.collect import collect
from servemake.store.files import write_atomically
from servemake.store.tunings import latest_tunings, save_tuning
from servemake.study.cost import Cost
from servemake.study.inventory import take_inventory
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState, needs_retry
from servemake.study.study import Study
from servemake.tuning.inputs import Goal, Launch, Measured
from servemake.tuning.predictions import predict
from servemake.tuning.tuner import next_round

MOST_FAILURES_WITHOUT_A_POINT = 6  # by then the fault lies in what all candidates share


class Choice:
    """Holds the summaries of a round. The points themselves are set in the agenda."""

    def __init__(self, study: Study) -> None:
        self._layout, self._recipes = study.layout, WinnerRecipes(study)
        self._played: list[tuple[Contest, Tuning]] = []
        stored = latest_tunings(study.layout)
        self.stored = {one.name: one for one in stored if one.cluster == study.site.cluster}

    @property
    def tunings(self) -> list[Tuning]:
        return [tuning for _, tuning in self._played]

    @property
    def has_news(self) -> bool:
        is_known = all(
            (last := self.stored.get(tuning.name)) and replace(last, at=tuning.at) == tuning
            for tuning in self.tunings
        )
        is_written = all((self._layout.root / name).exists() for name in self._recipes.texts)
        return not (is_known and is_written)

    def add(self, contest: Contest, tuning: Tuning) -> None:
        has_ended = tuning.state in ("answered", "budget")
        self._played.append((contest, self._recipes.add(contest, tuning) if has_ended else tuning))

    def end_at_budget(self, deferred_gpu_hours: Mapping[str, float]) -> None:
        """Ends the contests whose jobs got no room. The hours are by deployment key."""
        for index, (contest, tuning) in enumerate(self._played):
            waiting = [e for e in contest.entrants.values() if e.state.key in deferred_gpu_hours]
            if waiting:
                # A job's time limit is in whole minutes.
                least = min(entrant.candidate.held_gpus for entrant in waiting) / 60
                hours = tuning.next_gpu_hours or min(
                    deferred_gpu_hours[e.state.key] for e in waiting
                )
                tuning = replace(tuning, state="budget", next_gpu_hours=round(max(hours, least), 4))
                self._played[index] = contest, self._recipes.add(contest, tuning)

    def save(self, call_id: str) -> None:
        for name, text in self._recipes.texts.items():
            write_atomically(self._layout.root / name, text.encode())
        for tuning in self.tunings:
            save_tuning(self._layout, tuning, call_id)


class Chooser:
    def __init__(self, study: Study, most_jobs: int, dropped: list[str]) -> None:
        self._study, self._most_jobs = study, most_jobs
        self._dropped = [mask(text) for text in dropped]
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
        choice, contests = Choice(study), self._describer.contests(agenda)
        for contest in contests:
            evidence, last = gather(contest, tables, given_up), choice.stored.get(contest.name)
            choice.add(contest, self._play(contest, evidence, gpu_hours / len(contests), last))
        return choice

    def _play(
        self, contest: Contest, evidence: Evidence, gpu_hours: float, last: Tuning | None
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
        tuning = summarize(contest, evidence, decided, self._study.site.cluster)
        has_points = bool(evidence.last_runs)
        if not has_points and len(evidence.verdicts) >= MOST_FAILURES_WITHOUT_A_POINT:
            return replace(tuning, state="failed", dropped=self._dropped)
        for launch in decided.launches:
            entrant = entrants[launch.candidate.name]
            _ask(entrant, [_next_run(entrant, load) for load in launch.loads], "it may be the best")
            if has_points and math.isfinite(gpu_hours):
                entrant.state.cost = Cost(launch.gpu_seconds / 3600, from_earlier_runs=True)
        if decided.stop == "answered" or decided.stop == "budget":
            asked = [_confirm(entrants[p.candidate.name], p, contest.goal) for p in decided.best]
            tuning = tuning if any(asked) else replace(tuning, state=decided.stop)
        forecasts = _forecasts(decided.launches, evidence, last)
        return replace(tuning, dropped=self._dropped, forecasts=forecasts)


def _confirm(entrant: Entrant, winner: Measured, goal: Goal) -> bool:
    """Asks for the runs and accuracy checks that a winner lacks, and tells whether it lacks any."""
    runs = [entrant.load(winner.concurrency, n) for n in range(goal.runs + winner.strays)]
    checks = [point for point in entrant.state.variant.points if isinstance(point, Needle | Eval)]
    owed = [point for point in (*runs, *checks) if _is_owed(entrant, point)]
    _ask(entrant, owed, "it has won, and is to be confirmed")
    return bool(owed)


def _is_owed(entrant: Entrant, point: Point) -> bool:
    attempts = entrant.state.curve.attempts(point)
    return not attempts or needs_retry(attempts)


def _ask(entrant: Entrant, points: Sequence[Point], why: str) -> None:
    if points:
        state = entrant.state
        state.wanted, state.launches = [*state.wanted, *points], True
        state.reasons = [why]


def _next_run(entrant: Entrant, concurrency: int) -> Load:
    """The tuner asks for a measured load again when it takes its miss for a stray."""
    runs = (entrant.load(concurrency, repeat) for repeat in count())
    return next(run for run in runs if _is_owed(entrant, run))


def _loads_in_flight(entrant: Entrant) -> tuple[int, ...]:
    asked = (point for job in entrant.state.curve.jobs if job.is_open for point in job.asked)
    return tuple({p.concurrency for p in (*asked, *entrant.state.wanted) if isinstance(p, Load)})


def _forecasts(launches: list[Launch], evidence: Evidence, last: Tuning | None) -> list[Forecast]:
    """Notes what the model expects of each new point, and fills in what the earlier ones gave."""
    measured = {p.place: p.tpot_ms for p in reversed(evidence.points)}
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

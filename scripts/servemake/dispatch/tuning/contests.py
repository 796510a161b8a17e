"""Groups the candidates into contests: those of one model and workload compete."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from msgspec.structs import replace

from servemake.checks.fitting import Fitter
from servemake.errors import InputError, suggestion
from servemake.formats.deployment import Deployment
from servemake.formats.imports import Setup
from servemake.formats.points import Load, Search
from servemake.metrics.rows import price_of, workload_of
from servemake.metrics.settings import Slo
from servemake.metrics.tables import Workload
from servemake.planning.fit.checkpoint import Checkpoint
from servemake.planning.flags import BATCH_LIMITS, flag
from servemake.recipes.schema.tune import TuneGoal
from servemake.store.durations import overhead_of
from servemake.study.staleness import RecipeState
from servemake.study.study import Study
from servemake.tuning.inputs import Candidate, Goal, Settings

UNKNOWN_ISL, UNKNOWN_OSL = 1024, 256  # for own prompts; the measured points correct the model
UNKNOWN_STARTUP_S, SIMULATED_STARTUP_S = 300, 3
# These are part of a worker's shape, or of how many there are.
_SHAPE = re.compile(
    r" (workers|placement|gpus per worker|\S*(tensor|pipeline|data|expert)[-_]parallel([-_]size)?"
    r"|[tpde]p(-size)?|enable[-_](dp-attention|attention_dp))$"
)


@dataclass
class Entrant:
    """A candidate for one workload, with the recipe that it stands for."""

    state: RecipeState
    candidate: Candidate
    points: list[Load | Search]

    def load(self, concurrency: int, repeat: int = 0) -> Load:
        for point in self.points:
            if isinstance(point, Search):
                return point.at(concurrency, repeat)
            if point.concurrency == concurrency:
                return replace(point, repeat=repeat)
        raise ValueError(f"{self.candidate.name} has no concurrency {concurrency}.")


@dataclass
class Contest:
    name: str
    workload: Workload
    asked: TuneGoal
    slo: Slo | None  # None for a frontier that names none
    repeats: int
    entrants: dict[str, Entrant] = field(default_factory=dict)

    @property
    def goal(self) -> Goal:
        limits = {f"{latency}_ms": ms for latency, _, ms in (self.slo.limits if self.slo else ())}
        runs = max(self.repeats, Goal.runs)
        return Goal(kind=self.asked.goal, tolerance=self.asked.tolerance, runs=runs, **limits)

    def percentile(self, latency: str) -> int:
        """The tuner sees each latency at the percentile that the SLO limits."""
        ranks = {name: rank for name, rank, _ in (self.slo.limits if self.slo else ())}
        return ranks.get(latency) or ranks.get("e2e") or 50

    @property
    def words(self) -> str:
        aim = {"throughput": "the most throughput per GPU", "cost": "the least cost"}
        limit = f" with {self.slo.terms}" if self.slo else ""
        return aim.get(self.asked.goal, "the frontier") + limit


class Describer:
    """Describes recipes to the tuner. It reads each recipe's model only once in a call."""

    def __init__(self, study: Study) -> None:
        self._study, self._fitter = study, Fitter(study.site)
        self._fits: dict[tuple[str, int], tuple[Checkpoint | None, int | None]] = {}
        self._uses: Counter[str] = Counter()  # how many deployments have each name

    def contests(self, agenda: list[RecipeState]) -> list[Contest]:
        states = [state for state in agenda if state.variant.tuning]
        startups = [seconds for state in states if (seconds := overhead_of(state.curve.jobs))]
        self._uses = Counter(name for name, _ in {(s.variant.name, s.key) for s in states})
        contests: dict[object, Contest] = {}
        for state in states:
            variant, deployment = state.variant, state.variant.deployment
            assert variant.tuning
            by_workload = defaultdict(list)
            for point in variant.closed_loops:
                by_workload[workload_of(_load(point))].append(point)
            for workload, points in by_workload.items():
                name = _contest_name(deployment, workload)
                asked, slo = variant.tuning, self._slo(variant.tuning)
                new = Contest(name, workload, asked, slo, self._study.settings.repeats)
                contest = contests.setdefault((name, new.words), new)
                contest.asked = _stricter(contest.asked, asked)
                unknown = SIMULATED_STARTUP_S if deployment.simulated else UNKNOWN_STARTUP_S
                startup_s = overhead_of(state.curve.jobs) or median(startups or [unknown])
                candidate = self._candidate(contest, state, points, startup_s)
                contest.entrants[candidate.name] = Entrant(state, candidate, points)
        goals = Counter(contest.name for contest in contests.values())
        for contest in contests.values():
            if goals[contest.name] > 1:  # its summary is stored under its name
                contest.name += (
                    f" ({contest.asked.goal}{f', {contest.slo.label}' if contest.slo else ''})"
                )
        return list(contests.values())

    def _slo(self, asked: TuneGoal) -> Slo | None:
        slos = self._study.settings.slos
        if asked.goal == "frontier" and not asked.slo:
            return None
        if found := next((slo for slo in slos if asked.slo in ("", slo.name)), None):
            return found
        hint = suggestion(asked.slo, (slo.name for slo in slos))
        raise InputError(f"Tuning needs the SLO `{asked.slo}` among the config's `slos`. {hint}")

    def _candidate(
        self, contest: Contest, state: RecipeState, points: list[Load | Search], startup_s: float
    ) -> Candidate:
        variant, load = state.variant, _load(points[0])
        deployment = variant.deployment
        isl, osl = lengths(contest.workload)
        price = price_of(Setup(gpu_type=deployment.gpu_type), self._study.settings)
        if contest.asked.goal == "cost" and not price:
            raise InputError(
                f"Tuning for cost needs the price of {deployment.gpu_type} in `prices`."
            )
        checkpoint, most_requests = self._fit(state, isl + osl)
        search = next((point for point in points if isinstance(point, Search)), None)
        return Candidate(
            name=variant.suffixed_name if self._uses[variant.name] > 1 else variant.name,
            **platform(deployment),
            isl=isl,
            osl=osl,
            roles=deployment.roles,
            settings=role_settings(deployment),
            checkpoint=checkpoint,
            most_requests=most_requests,
            loads=() if search else tuple(sorted({_load(p).concurrency for p in points})),
            lowest=search.lowest if search else 1,
            highest=search.highest if search else 1_000_000,
            idle_gpus=max(deployment.held_gpus - sum(role.gpus for role in deployment.roles), 0),
            startup_s=startup_s,
            rounds=(load.requests + load.warmup) / load.concurrency,
            ttft_percentile=contest.percentile("ttft"),
            gpu_price=price or 1,
        )

    def _fit(self, state: RecipeState, tokens: int) -> tuple[Checkpoint | None, int | None]:
        """Returns the model's architecture, and the most requests that the deployment holds."""
        if (key := (state.variant.selector, tokens)) not in self._fits:
            recipe = self._study.catalog.recipe(state.variant, self._study.settings.filters)
            shape = state.variant.deployment.roles[-1]
            fit = self._fitter.fit(recipe, [shape]).get(shape.name)
            bounds = [fit.most_requests(tokens) if fit else None]
            if str(limit := flag(recipe.flags_of(shape.name), *BATCH_LIMITS.values())).isdecimal():
                # SGLang's limit is that of a whole worker, and the others' that of each rank.
                ranks = 1 if recipe.engine.type == "sglang" else shape.data_parallel
                bounds.append(int(limit) * shape.workers * ranks)
            checkpoint = self._fitter.checkpoint(recipe)
            self._fits[key] = checkpoint, min(filter(None, bounds), default=None)
        return self._fits[key]


def lengths(workload: Workload) -> tuple[int, int]:
    """Returns the mean lengths of a workload, whose range ratio shortens its requests."""
    share = (1 + (workload.range_ratio or 1)) / 2
    isl, osl = workload.isl or UNKNOWN_ISL, workload.osl or UNKNOWN_OSL
    return round(isl * share), round(osl * share)


def platform(deployment: Deployment) -> dict[str, Any]:
    return {
        name: getattr(deployment, name) for name in ("model", "precision", "gpu_type", "engine")
    }


def role_settings(deployment: Deployment) -> tuple[Settings, ...]:
    """Lists for each role what sets its workers apart, beside their size and parallelism."""
    return tuple(
        tuple(
            (name.removeprefix(f"{role.name} "), value)
            for name, value in deployment.settings.items()
            if name.startswith((f"{role.name} ", "env ")) and not _SHAPE.search(name)
        )
        for role in deployment.roles
    )


def _contest_name(deployment: Deployment, workload: Workload) -> str:
    """Simulated and faked numbers compete only among their kind."""
    kinds = {"simulated": deployment.simulated, "faked work": deployment.faked_work}
    model = deployment.model.rpartition("/")[2]
    return ", ".join((model, workload.label, *(kind for kind, is_so in kinds.items() if is_so)))


def _stricter(first: TuneGoal, second: TuneGoal) -> TuneGoal:
    """Recipes with the same goal compete, whatever else they ask for."""
    tolerance = min(first.tolerance, second.tolerance)
    return replace(
        first, tolerance=tolerance, side_by_side=min(first.side_by_side, second.side_by_side)
    )


def _load(point: Load | Search) -> Load:
    return point.load if isinstance(point, Search) else point

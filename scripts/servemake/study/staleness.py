"""Works out which of a recipe's points are measured, and why the others are not."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from servemake.formats.differences import changes, differences
from servemake.formats.points import Load, Point, Search
from servemake.formats.records import LoadRecords
from servemake.formats.results import JobRecord, Measurement
from servemake.store.attempts import Attempt
from servemake.store.files import load
from servemake.study.catalog import Variant
from servemake.study.cost import Cost
from servemake.study.curve import Curve, in_words
from servemake.study.open_jobs import OpenJob
from servemake.study.snapshot import Snapshot

MOST_ATTEMPTS = 2
MOST_REASONS = 8


@dataclass
class RecipeState:
    """Tells which of a variant's points are measured, and what a call will do about the rest."""

    variant: Variant
    curve: Curve
    counted: dict[Point, list[Attempt]] = field(default_factory=dict)  # measured points only
    searched: dict[Load, list[Attempt]] = field(default_factory=dict)  # what its searches cover
    missing: list[Point] = field(default_factory=list)
    would_fail: list[Point] = field(default_factory=list)  # as they did before
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # of changes that make nothing stale
    failure: JobRecord | None = None

    # The agenda fills in what a call would do about it.
    wanted: list[Point] = field(default_factory=list)
    launches: bool = False
    rerun_at: datetime | None = None
    cost: Cost | None = None  # as the tuner expects it
    live: list[OpenJob] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.variant.deployment.key

    @property
    def is_fresh(self) -> bool:
        return not self.missing and not self.would_fail

    @property
    def has_valid_point(self) -> bool:
        return any(attempts[-1].valid for attempts in self.shown.values())

    @property
    def shown(self) -> dict[Point, list[Attempt]]:
        return dict([*self.searched.items(), *self.counted.items()])

    @property
    def status(self) -> str:
        if self.live:
            return self.live[0].state
        if self.failure:
            return "failed"
        if self.variant.tuning and not self.launches and not self.shown:
            return "candidate"
        return "stale" if self.launches else "fresh"

    def head_start(self, search: Search) -> tuple[tuple[Load, ...], int | None]:
        """Returns the points that a search may reuse, and the least level that crashes."""
        if self.rerun_at:
            return (), None
        stored = (p for p, tried in self.searched.items() if not needs_retry(tried))
        crashed = (job.diagnosis.point for job in self.curve.lasting_failures if job.diagnosis)
        levels = {p: search.level_of(p) for p in crashed if isinstance(p, Load)}
        fatal = [level for p, level in levels.items() if search.at(level).is_as_heavy_as(p)]
        return tuple(filter(search.covers, stored)), min(fatal, default=None)


def assess(variant: Variant, snapshot: Snapshot, *, is_here: bool = True) -> RecipeState:
    """The login node cannot see what another cluster has, so there `is_here` is false."""
    key = variant.deployment.key
    jobs = snapshot.jobs_of(variant.selector, key, variant.partition if is_here else None)
    seen = snapshot.login.since(variant, jobs if is_here else [])
    harness = snapshot.login.harness(variant) if is_here and jobs else {}
    state = RecipeState(variant, curve := Curve(snapshot, key, jobs, seen.conditions, harness))
    state.searched = curve.searched(p for p in variant.points if isinstance(p, Search))
    for point in dict.fromkeys(variant.points):
        if counted := curve.attempts(point):
            state.counted[point] = counted
        if variant.tuning or (counted and not needs_retry(counted)):
            continue
        if isinstance(point, Search) and not counted and _is_answered(point, state, snapshot):
            continue
        if curve.would_fail(point):
            state.would_fail.append(point)
        else:
            state.missing.append(point)
            state.reasons += curve.why_missing(point)

    last = _last_job(curve, jobs)
    if variant.tuning:
        _assess_candidate(state)
    if last and last.state == "failed" and not (state.is_fresh and state.has_valid_point):
        state.failure = last
    elif state.would_fail:
        state.failure = curve.lasting_failures[-1]
    if state.missing and not any(snapshot.attempts(key, point) for point in variant.points if jobs):
        state.reasons = list(_edits(variant, snapshot)) or state.reasons
    if last and last.state == "cancelled" and state.missing:
        state.reasons.insert(0, "its job was cancelled")
    state.reasons = _briefly(state.reasons)
    if jobs:
        moved = changes(jobs[-1].provenance.circumstances, seen.circumstances)
        state.notes = [f"{in_words(change)}, which makes nothing stale" for change in moved]
    return state


def _last_job(curve: Curve, jobs: list[JobRecord]) -> JobRecord | None:
    """A job that failed early saw few conditions. It is past once another has shared them all."""
    if not curve.jobs:
        return None
    last = curve.jobs[-1]
    later = (job.provenance.conditions for job in jobs if job.submitted_at > last.submitted_at)
    return last if all(changes(last.provenance.conditions, seen) for seen in later) else None


def _assess_candidate(state: RecipeState) -> None:
    """A candidate owes no point. It has the repeats that confirmed it, and may have gone stale."""
    curve = state.curve
    for point in [point for point in state.counted if isinstance(point, Load)]:
        state.counted |= curve.further_repeats(point)
    if not state.shown and curve.has_other_conditions():
        state.reasons = ["its conditions have changed"]


def needs_retry(attempts: list[Attempt]) -> bool:
    last = attempts[-MOST_ATTEMPTS:]
    return not last[-1].valid and sum(not attempt.valid for attempt in last) < MOST_ATTEMPTS


def _is_answered(search: Search, state: RecipeState, snapshot: Snapshot) -> bool:
    """Tells whether stored points leave nothing to measure, as after a small change of an SLO."""
    stored = {
        point: attempts[-1]
        for point, attempts in state.searched.items()
        if search.covers(point) and attempts[-1].valid
        if search.lowest <= search.level_of(point) <= search.highest
    }
    if not stored:
        return False
    from servemake.search.observations import observe
    from servemake.search.run import is_answered

    def records(attempt: Attempt) -> LoadRecords | None:
        found = load(snapshot.layout.root / attempt.file, Measurement).records
        return found if isinstance(found, LoadRecords) else None

    return is_answered(search, [observe(search, p, records(one)) for p, one in stored.items()])


def _edits(variant: Variant, snapshot: Snapshot) -> Iterator[str]:
    """Says how the recipe differs from its last measured version."""
    measured = list(filter(snapshot.is_measured, snapshot.records.get(variant.selector, ())))
    here = [r for r in measured if r.deployment.cluster == variant.deployment.cluster]
    if not here:
        clusters = sorted(
            {record.deployment.cluster or "one without a name" for record in measured}
        )
        yield (
            f"measured only on another cluster: {', '.join(clusters)}"
            if clusters
            else "never measured"
        )
        return
    earlier = here[-1]
    yield from map(str, differences(earlier.deployment.settings, variant.deployment.settings))
    if earlier.points and type(was := earlier.points[0]) is type(now := variant.points[0]):
        sized_by_concurrency = {"concurrency", "requests", "warmup", "seed"}
        for name in now.__struct_fields__:
            if name not in sized_by_concurrency and getattr(was, name) != getattr(now, name):
                yield f"{name.replace('_', ' ')} {getattr(was, name)} -> {getattr(now, name)}"


def _briefly(reasons: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(reasons))
    more = len(distinct) - MOST_REASONS
    return distinct[:MOST_REASONS] + ([f"and {more} more"] if more > 0 else [])

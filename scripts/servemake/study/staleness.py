"""Which of a recipe's points are missing, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from servemake.formats.keys import point_key
from servemake.formats.labels import label
from servemake.formats.points import Load, Point, Search
from servemake.formats.results import Diagnosis, JobRecord, Provenance, RecipeRecord
from servemake.store.durations import durations_of
from servemake.study.attempts import Attempt, AttemptIndex, differences, latest_known
from servemake.study.catalog import Variant

MOST_ATTEMPTS = 2
MOST_REASONS = 8


@dataclass
class Staleness:
    variant: Variant
    counted: dict[Point, list[Attempt]] = field(default_factory=dict)  # measured points only
    searched: dict[Load, list[Attempt]] = field(default_factory=dict)  # what its searches cover
    fatal: list[Load] = field(default_factory=list)
    missing: list[Point] = field(default_factory=list)
    hopeless: list[Point] = field(default_factory=list)  # would fail as they did before
    reasons: list[str] = field(default_factory=list)
    failure: JobRecord | None = None

    @property
    def is_fresh(self) -> bool:
        return not self.missing and not self.hopeless

    @property
    def has_valid_point(self) -> bool:
        return any(attempts[-1].valid for attempts in self.shown.values())

    @property
    def shown(self) -> dict[Point, list[Attempt]]:
        return dict([*self.searched.items(), *self.counted.items()])

    def head_start(self, search: Search) -> tuple[tuple[Load, ...], int | None]:
        """The points that it may reuse, and the least concurrency that is known to crash."""
        if search in self.counted or search not in self.missing:  # a rerun
            return (), None
        stored = (p for p, tried in self.searched.items() if not needs_retry(tried))
        sizes = (search.load.isl, search.load.osl)
        fatal = [p.concurrency for p in self.fatal if p.isl <= sizes[0] and p.osl <= sizes[1]]
        return tuple(filter(search.covers, stored)), min(fatal, default=None)


def assess(
    variant: Variant, now: Provenance, earlier: RecipeRecord | None, ledger: AttemptIndex
) -> Staleness:
    """`earlier` is the latest version of the recipe that has measurements."""
    key = variant.deployment.key
    jobs = ledger.histories[key].jobs
    now = latest_known([*(job.provenance for job in jobs), now])
    changes = {job.id: found for job in jobs if (found := differences(job.provenance, now))}
    jobs = [job for job in jobs if job.id not in changes]
    crashes = _lasting_failures(jobs)
    staleness = Staleness(variant, fatal=[c.point for c in crashes if isinstance(c.point, Load)])
    for load in searched_loads(variant.points, jobs):
        attempts = ledger.attempts(key, point_key(key, load))
        if counted := [a for a in attempts if a.job and a.job not in changes]:
            staleness.searched[load] = counted
    for point in dict.fromkeys(variant.points):
        attempts = ledger.attempts(key, point_key(key, point))
        if counted := [a for a in attempts if a.job and a.job not in changes]:
            staleness.counted[point] = counted
        if counted and not needs_retry(counted):
            continue
        if isinstance(point, Search) and not counted and _is_answered(point, staleness, ledger):
            continue
        if any(_dooms(crash, point) for crash in crashes):
            staleness.hopeless.append(point)
            continue
        staleness.missing.append(point)
        staleness.reasons += _reasons(point, attempts, changes)
    staleness.searched = _since_reruns(staleness, jobs)
    if (
        jobs
        and jobs[-1].state == "failed"
        and not (staleness.is_fresh and staleness.has_valid_point)
    ):
        staleness.failure = jobs[-1]
    elif staleness.hopeless:
        staleness.failure = next(job for job in reversed(jobs) if job.diagnosis in crashes)
    if staleness.missing and not staleness.shown and not changes:
        staleness.reasons = list(_edits(variant, earlier)) or staleness.reasons
    staleness.reasons = _briefly(staleness.reasons)
    return staleness


def searched_loads(points: Iterable[Point], jobs: list[JobRecord]) -> list[Load]:
    """The full-length points that have run and that a search covers, whoever asked for them."""
    searches = [point for point in points if isinstance(point, Search)]
    ran = dict.fromkeys(point for point, _ in durations_of(jobs if searches else []))
    return [p for p in ran if isinstance(p, Load) and any(one.covers(p) for one in searches)]


def _since_reruns(staleness: Staleness, jobs: list[JobRecord]) -> dict[Load, list[Attempt]]:
    """A search that has run again need not repeat its earlier points, yet it replaces them."""
    numbers: dict[str | None, int] = {job.id: number for number, job in enumerate(jobs)}
    searches = (point for point in staleness.variant.points if isinstance(point, Search))
    runs = {search: staleness.counted.get(search, []) for search in searches}
    first_job = {s: numbers.get(ran[-1].job, 0) if len(ran) > 1 else 0 for s, ran in runs.items()}
    return {
        load: tried
        for load, tried in staleness.searched.items()
        if any(s.covers(load) and numbers.get(tried[-1].job, 0) >= n for s, n in first_job.items())
    }


def _is_answered(search: Search, staleness: Staleness, ledger: AttemptIndex) -> bool:
    """Whether stored points leave it nothing to measure, as after a small change of an SLO."""
    stored = {
        point: attempts[-1]
        for point, attempts in staleness.searched.items()
        if search.covers(point) and attempts[-1].valid
        if search.lowest <= point.concurrency <= search.highest
    }
    if not stored:
        return False
    from servemake.search.concurrency import is_answered
    from servemake.search.observations import observe

    seen = [observe(search, point, ledger.records(attempt)) for point, attempt in stored.items()]
    return is_answered(search, seen)


def needs_retry(attempts: list[Attempt]) -> bool:
    last = attempts[-MOST_ATTEMPTS:]
    return not last[-1].valid and sum(not attempt.valid for attempt in last) < MOST_ATTEMPTS


def _lasting_failures(jobs: list[JobRecord]) -> list[Diagnosis]:
    """Those that are known to recur, and that no later job has got past."""
    lasting: list[Diagnosis] = []
    for job in jobs:
        passed = [phase.point for phase in job.timeline if phase.point]
        lasting = [crash for crash in lasting if not any(_dooms(crash, p) for p in passed)]
        if job.diagnosis and job.diagnosis.outlook == "recurs":
            lasting.append(job.diagnosis)
    return lasting


def _dooms(crash: Diagnosis, point: Point) -> bool:
    fatal = crash.point
    if isinstance(fatal, Load) and isinstance(point, Load):
        sizes = ("isl", "osl", "concurrency")
        return all(getattr(point, size) >= getattr(fatal, size) for size in sizes)
    return fatal is None or fatal == point


def _reasons(point: Point, attempts: list[Attempt], changes: dict[str, list[str]]) -> list[str]:
    if not attempts:
        return [f"{label(point)} has not been measured"]
    if (last := attempts[-1]).job is None:
        return [f"{last.file} is damaged"]
    return changes.get(last.job) or [f"{label(point)} was invalid once"]


def _edits(variant: Variant, earlier: RecipeRecord | None) -> Iterator[str]:
    if earlier is None:
        yield "never measured"
        return
    old, new = earlier.deployment.settings, variant.deployment.settings
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield f"{name} {old.get(name, '(unset)')} -> {new.get(name, '(unset)')}"
    if earlier.points and type(was := earlier.points[0]) is type(now := variant.points[0]):
        sized_by_concurrency = {"concurrency", "requests", "warmup", "seed"}
        for name in now.__struct_fields__:
            if name not in sized_by_concurrency and getattr(was, name) != getattr(now, name):
                yield f"{name.replace('_', ' ')} {getattr(was, name)} -> {getattr(now, name)}"


def _briefly(reasons: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(reasons))
    more = len(distinct) - MOST_REASONS
    return distinct[:MOST_REASONS] + ([f"and {more} more"] if more > 0 else [])

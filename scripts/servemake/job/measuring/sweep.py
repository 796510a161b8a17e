"""Measures a job's points, one after another, on a deployment that is up."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from servemake.client.http.target import Target
from servemake.cluster.job_spec import Task
from servemake.errors import EndpointError, InputError
from servemake.formats.differences import changes
from servemake.formats.keys import point_key
from servemake.formats.labels import answer, ending, label
from servemake.formats.points import Limits, Load, Point, Profile, Search
from servemake.formats.records import LoadRecords
from servemake.formats.results import Conditions, Diagnosis, Measurement, known_at
from servemake.job.diagnosis.watch import Failure
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.job.measuring.attempt import Attempt, attempt
from servemake.job.measuring.profiler import take_profile
from servemake.metrics.kinds import reasons_against
from servemake.planning.fit.checkpoint import read_checkpoint
from servemake.recipes.schema.goals import DEFAULT_MAX_ISL
from servemake.search.observations import Observation, observe, verdict
from servemake.search.run import run_search
from servemake.store import history
from servemake.store.durations import durations_of, expected_seconds

TEARDOWN_S = 5


class Sweep:
    def __init__(self, live: LiveDeployment, journal: Journal, deadline: float) -> None:
        self._live, self._journal, self._deadline = live, journal, deadline
        self._spec, self._watch = live.spec, live.watch
        self.current: Point | None = None
        self._waiting: deque[Task] = deque()
        self._causes: list[Diagnosis] = []  # of the points that stayed invalid
        # Each runner returns whether its point is valid. Other kinds take one attempt.
        self._runners: dict[type, Callable[[Task, Any], bool]] = {
            Search: self._search,
            Profile: self._profile,
        }

    def run(self, tasks: list[Task]) -> None:
        self._waiting.extend(tasks)
        late, valid = [], 0
        while self._waiting:
            task = self._waiting.popleft()
            if self._can_finish(task.point):
                valid += self._runners.get(type(task.point), self._measure)(task, task.point)
            else:
                late.append(label(task.point))
        if lasting := next((one for one in self._causes if one.outlook == "recurs"), None):
            self.current = lasting.point
            raise Failure(lasting)
        if late:
            raise _too_late(late)
        if tasks and not valid:
            first = next(iter(self._causes), Diagnosis(cause=""))
            advice = first.advice or "The report gives the reason for each point."
            cause = f"No point was valid. {first.cause}".strip()
            raise Failure(replace(first, cause=cause, advice=advice))

    def _measure(self, task: Task, point: Point) -> bool:
        made = self._attempt(task)
        if made.reasons and task.may_retry and not made.will_recur:
            # The deployment is up now; in a later job it would have to queue and load again.
            self._waiting.append(replace(task, may_retry=False))
        elif made.cause:
            self._causes.append(replace(made.cause, point=point))
        return not made.reasons

    def _can_finish(self, point: Point) -> bool:
        known = [*self._live.measuring.known_durations, *durations_of([self._journal.record])]
        needed_s = (expected_seconds(point, known) or 0) + TEARDOWN_S
        return time.monotonic() + needed_s < self._deadline

    def _judge(self, measurement: Measurement) -> list[str]:
        return reasons_against(measurement, self._live.measuring.max_failed_fraction)

    def _search(self, task: Task, search: Search) -> bool:
        def seen(point: Load, measurement: Measurement) -> Observation:
            assert isinstance(measurement.records, LoadRecords)
            return observe(search, point, None if self._judge(measurement) else measurement.records)

        def take(point: Load, limits: Limits) -> Observation:
            if not self._can_finish(point):
                raise _too_late([f"the rest of the {label(search)}"])
            step = replace(task, point=point)
            measure = partial(self._attempt, step, is_probe=not search.covers(point), limits=limits)
            made = measure()
            if made.reasons and not made.will_recur:
                made = measure()
            told = seen(point, made.measurement)
            if told.ratios:
                self._journal.say(f"  {verdict(search, told)}{simulated}")
            return told

        simulated = " (simulated)" * self._journal.is_simulated

        known = [seen(point, measurement) for point, measurement in self._reusable(task, search)]
        is_unchanged = self._has_present_conditions(search, self._live.measuring.fresh_conditions)
        crash = Observation(task.fatal if task.fatal and is_unchanged else 0, True)
        bounded = search.within(self._context(search)) if search.axis == "isl" else search
        records = run_search(bounded, [*known, crash], take)
        self._journal.store(self._journal.measurement(search, records, []))
        found = f"{answer(search, records.found)}, {ending(search, records.ended_by)}"
        self._journal.say(f"{label(search)}: {found}{simulated}")
        return bool(records.found) or records.ended_by != "invalid"

    def _reusable(self, task: Task, search: Search) -> Iterator[tuple[Load, Measurement]]:
        """Yields the stored points of a search that had the conditions which this job has."""
        key, layout = self._spec.key, self._live.layout
        # Another task, or this job before a requeue, may have measured some since it was submitted.
        done = [point for point, _ in durations_of([self._journal.record]) if search.covers(point)]
        for point in dict.fromkeys(one for one in (*task.stored, *done) if isinstance(one, Load)):
            if stored := history.latest(layout, key, point_key(key, point)):
                own = stored.provenance and stored.provenance.conditions
                if self._has_present_conditions(
                    point, own or self._live.measuring.fresh_conditions
                ):
                    yield point, stored

    def _has_present_conditions(self, point: Point, recorded: Conditions) -> bool:
        return not changes(known_at(point, recorded), self._journal.record.provenance.conditions)

    def _context(self, search: Search) -> int | None:
        """A router may not tell the context, so a worker is asked too, and then the model."""
        live = self._live
        workers = [live.nodes.url(one.control) for one in live.plan.workers[-1:] if one.control]
        for url in (live.endpoint.url, *workers):
            with suppress(EndpointError):
                if tokens := Target(url).context_length(live.endpoint.model):
                    return tokens
        if search.highest != DEFAULT_MAX_ISL:  # the recipe may have extended the model's context
            return None
        with suppress(InputError, OSError):
            checkpoint = read_checkpoint(Path(self._spec.launch.assets.model))
            return checkpoint.architecture.context if checkpoint else None
        return None

    def _profile(self, _: Task, point: Profile) -> bool:
        self._journal.begin("point", label(point))
        records = take_profile(self._live, point, self._live.nodes.values["RANDOM_HEX"])
        self._journal.begin("idle", ended=point)
        if records.error:
            raise self._watch.explain(Diagnosis(cause=f"No profile was taken: {records.error}."))
        self._journal.store(self._journal.measurement(point, records, []))
        for file in records.files:
            self._journal.say(f"trace: {self._live.layout.root / file}")
        return True

    def _attempt(self, task: Task, *, is_probe: bool = False, limits: Limits = ()) -> Attempt:
        live, timeout_s = self._live, self._live.measuring.timeouts.token_s
        live.readiness.wait_for_return(f"Before {label(task.point)}")
        self._watch.during(lambda: live.sampler.wait_until_quiet(timeout_s))
        self.current = task.point
        made = attempt(live, self._journal, task, is_probe=is_probe, limits=limits)
        self.current = None
        return made


def _too_late(labels: list[str]) -> Failure:
    return Failure(
        Diagnosis(
            cause=f"The time limit left no room for {'; '.join(labels)}.",
            advice="The next call measures what is missing. Raise the time limit if one "
            "point alone does not fit.",
        )
    )

"""A call measures in rounds. Each round's jobs follow from what the earlier rounds have found."""

import secrets
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median_low
from typing import TYPE_CHECKING

from msgspec.structs import replace

from servemake.cluster.endings import CALL_ENDED
from servemake.cluster.launchers.choice import AnyLauncher
from servemake.dispatch.budget import Budget
from servemake.dispatch.new_jobs import NewJob, plan_jobs
from servemake.dispatch.preflight import Retry, check_before_queue
from servemake.dispatch.records import close_job, record_recipe, record_refusal
from servemake.formats.results import Diagnosis, JobRecord
from servemake.store.files import load
from servemake.study.agenda import make_agenda
from servemake.study.catalog import Variant
from servemake.study.open_jobs import OpenJob, is_kept_alive, open_jobs, record_of
from servemake.study.selection import Selection
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState
from servemake.study.study import Study

if TYPE_CHECKING:
    from servemake.dispatch.tuning.choosing import Choice, Chooser

MOST_REFUSED_ROUNDS = 3


@dataclass
class Round:
    agenda: list[RecipeState]
    jobs: dict[str, NewJob]  # by name
    refused: list[NewJob]
    deferred: list[NewJob]  # the budget has no room for them yet
    adopted: dict[str, OpenJob]  # the jobs of other calls that measure a selected recipe
    ended: list[OpenJob]  # jobs that nobody has closed
    tuning: "Choice | None"
    unrecorded: list[Variant]  # recipes that have points, though they were never launched

    @property
    def has_work(self) -> bool:
        has_news = self.tuning and self.tuning.has_news
        return any((has_news, self.jobs, self.refused, self.adopted, self.ended, self.unrecorded))


@dataclass
class Rounds:
    study: Study
    selection: Selection
    launcher: AnyLauncher
    retry: Retry | None  # how the preflight meets an outage of Slurm; None skips the preflight
    directives: dict[str, str] = field(default_factory=dict)  # from Snakemake's options
    budget: Budget | None = None
    so_far: list[Round] = field(default_factory=list)
    _chooser: "Chooser | None" = None
    _id: str = field(default_factory=lambda: secrets.token_hex(4))
    # The keys of the points that have had a job, by partition. A call launches a point only once.
    _tried: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _given_up: set[str] = field(default_factory=set)  # deployments whose job did not finish

    def plan_next(self, snapshot: Snapshot, jobs: list[OpenJob]) -> Round:
        """Decides the next round, and changes nothing."""
        selection = self.selection
        began = {s.variant.selector: s.rerun_at for one in self.so_far[:1] for s in one.agenda}
        rerun = {selector: began.get(selector) for selector in selection.rerun}
        agenda = make_agenda(selection.variants, snapshot, jobs, rerun)
        choice = self._choose_candidates(agenda, snapshot)
        if self.so_far:
            self._drop_what_was_tried(agenda, snapshot)
        claims = [job.claim for job in jobs if job.is_live or job.claim.is_submitted]
        # Snakemake runs a name once, even if another call overtook that job and then died.
        used = [name for one in self.so_far for name in one.jobs]
        planned = plan_jobs(self.study, snapshot, agenda, self.launcher, claims, used)
        if self.retry:
            for job in planned:
                _add_directives(job, self.directives)
                check_before_queue(job, self.retry)
        runnable = [job for job in planned if not job.refusal]
        runnable, deferred = self.budget.admit(runnable) if self.budget else (runnable, [])
        if choice and not runnable and not any(state.live for state in agenda):
            choice.end_at_budget({job.spec.key: job.cost.gpu_hours for job in deferred})
        self.so_far.append(
            Round(
                agenda=agenda,
                jobs={job.name: job for job in runnable},
                deferred=deferred,
                tuning=choice,
                refused=[job for job in planned if job.refusal],
                adopted={
                    job.claim.job: job
                    for state in agenda
                    for job in state.live
                    if not is_kept_alive(snapshot.layout, job.claim)
                },
                ended=[job for job in jobs if not job.is_live],
                unrecorded=[s.variant for s in agenda if _is_unrecorded(s, snapshot)],
            )
        )
        return self.so_far[-1]

    def goes_on_after(self, ended: Round) -> bool:
        """Tuning goes on past a candidate that was refused, unless it meets only refusals."""
        last = self.so_far[-MOST_REFUSED_ROUNDS:]
        is_stuck = len(last) == MOST_REFUSED_ROUNDS and not any(one.jobs for one in last)
        return bool(
            ended.jobs or ended.adopted or (ended.tuning and ended.refused and not is_stuck)
        )

    def _drop_what_was_tried(self, agenda: list[RecipeState], snapshot: Snapshot) -> None:
        deferred = {s.variant.selector for job in self.so_far[-1].deferred for s in job.states}
        for state in agenda:
            variant, tried = state.variant, self._tried[state.variant.partition]
            has_waited = variant.selector in deferred
            # The tuner knows of a candidate's failure, and asks only for what is still worth it.
            may_win = (
                variant.tuning
                and state.has_valid_point
                and state.curve.jobs[-1].state != "cancelled"
            )
            if state.key in self._given_up and not (has_waited or may_win):
                state.wanted = []
            state.wanted = [
                point for point in state.wanted if snapshot.point_key(state.key, point) not in tried
            ]
            is_manual = state.launches and not variant.points
            state.launches = bool(state.wanted) or (is_manual and has_waited)

    def _choose_candidates(self, agenda: list[RecipeState], snapshot: Snapshot) -> "Choice | None":
        candidates = [state.variant.deployment for state in agenda if state.variant.tuning]
        if not candidates:
            return None
        if not self._chooser:
            from servemake.dispatch.tuning.choosing import Chooser

            site, launcher = self.study.site, self.launcher
            room = len(site.hosts) if not launcher.shares_files else site.max_nodes or sys.maxsize
            at_once = max(room // median_low(deployment.nodes for deployment in candidates), 1)
            if launcher.is_local:
                at_once = at_once if candidates[0].simulated else 1
            dropped = [e.cause for e in self.selection.skipped if "combinations" in e.cause]
            self._chooser = Chooser(self.study, at_once, dropped)
        left = self.budget.left if self.budget else float("inf")
        return self._chooser.choose(agenda, snapshot, self._given_up, left)

    def close(self, ended: Round) -> None:
        """Stores what a round leaves to record, once its jobs have ended."""
        study, layout = self.study, self.study.layout
        for job in open_jobs(layout):
            if not job.is_live:
                close_job(layout, job)
        for refused in ended.refused:
            record_refusal(study, refused, Diagnosis(cause=str(refused.refusal)))
            self._given_up.add(refused.spec.key)
        if ended.tuning and ended.tuning.has_news:
            ended.tuning.save(self._id)
        for variant in ended.unrecorded:
            record_recipe(study, variant)
        for new in (job for job in ended.jobs.values() if not job.is_overtaken):
            self._tried[new.partition] |= {task.key for task in new.spec.measuring.tasks}
            path = layout.job_record(new.spec.key, new.spec.id)
            record = load(path, JobRecord) if path.exists() else None
            if not record or record.state != "finished":
                self._given_up.add(new.spec.key)
            if self.budget:
                self.budget.charge(new, record)
        for job in ended.adopted.values():
            found = record_of(layout, job.claim)
            # A job that died with its call, or was already ending, leaves its points to this call.
            was_ending = job.queued and job.queued.state == "COMPLETING"
            is_lost = not found or (found.diagnosis and found.diagnosis.cause == CALL_ENDED.cause)
            if not (was_ending or is_lost or not job.is_certain):
                self._tried[job.claim.partition or ""] |= set(job.claim.point_keys)


def _add_directives(job: NewJob, directives: dict[str, str]) -> None:
    """An option of this call wins over the recipe's and the site's."""
    if directives:
        plan = job.spec.launch.plan
        allocation = replace(plan.allocation, directives=plan.allocation.directives | directives)
        launch = replace(job.spec.launch, plan=replace(plan, allocation=allocation))
        job.spec = replace(job.spec, launch=launch)


def _is_unrecorded(state: RecipeState, snapshot: Snapshot) -> bool:
    """A recipe has points without a launch after a rename or an undo, or if it copies another."""
    if not state.shown or state.launches:
        return False
    variant = state.variant
    records = snapshot.records_on(variant.selector, variant.deployment.cluster)
    return (
        not records
        or records[-1].deployment.key != state.key
        or not any(
            (record.deployment.key, record.points) == (state.key, variant.points)
            and record.partition in (None, variant.partition)
            for record in records
        )
    )

"""Tells the user what a call will do, and how its jobs have ended."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from servemake.dispatch.budget import Budget
from servemake.dispatch.new_jobs import NewJob
from servemake.dispatch.records import NOT_SUBMITTED
from servemake.dispatch.rounds import Round
from servemake.errors import InputError
from servemake.formats.labels import label
from servemake.formats.points import Needle, Point
from servemake.metrics.wording import listed
from servemake.study.cost import Cost, hours_text
from servemake.study.staleness import RecipeState
from servemake.study.study import Study

MOST_NAMED = 3
MOST_IN_FULL = 12  # with more jobs than this, each gets one line and equal messages are grouped
MOST_LINES = 60


def print_agenda(planned: Round, number: int = 1) -> None:
    lines = [f"Round {number}:"] * (number > 1)
    print("\n".join([*lines, *_agenda_lines(planned, is_first=number == 1)]), flush=True)


def contest_lines(planned: Round, study: Study, *, lists_candidates: bool) -> Iterator[str]:
    candidates = [state.variant for state in planned.agenda if state.variant.tuning]
    catalog, unchecked = study.catalog, dict[str, str]()
    for one in candidates:
        if (model := one.deployment.model.rpartition("/")[2]) in unchecked:
            continue
        if why := catalog.fitter.why_unchecked(catalog.recipe(one, study.settings.filters)):
            unchecked[model] = why
    for tuning in planned.tuning.tunings if planned.tuning else ():
        yield f"tuning {tuning.name}: {tuning.candidates} candidates, for {tuning.goal}"
        if why := unchecked.get(tuning.name.partition(", ")[0]):  # its name starts with the model's
            yield f"  note: Fit was not checked, so some candidates may not start. {why}"
    lines = [f"  {one.name}: {one.deployment.gpus} GPUs" for one in candidates]
    yield from _shortened(lines, "candidates") if lists_candidates else ()


def _agenda_lines(planned: Round, *, is_first: bool) -> Iterator[str]:
    jobs = list(planned.jobs.values())
    if len(jobs) + len(planned.refused) <= MOST_IN_FULL:
        for job in (*jobs, *planned.refused):
            yield from _in_full(job)
    else:
        yield from _shortened([f"{_heading(job)}; {_why(job)}" for job in jobs], "jobs")
        yield from grouped("note", [(job.spec.name, note) for job in jobs for note in job.notes])
        yield from grouped("cannot run", [(j.spec.name, str(j.refusal)) for j in planned.refused])
    for state in planned.agenda:
        name = state.variant.name
        for live in state.live:
            slurm_id = live.slurm_id
            yield f"{name} is {live.state}" + (f" as Slurm job {slurm_id}" if slurm_id else "")
        if state.status == "failed" and not state.launches and is_first:
            yield f"{name} is not tried again: {'; '.join(state.reasons)}"
    yield from grouped("note", [(s.variant.name, note) for s in planned.agenda for note in s.notes])
    if not is_first:
        return
    statuses = [state.status for state in planned.agenda if not state.variant.tuning]
    fresh = f"{statuses.count('fresh')} of {len(statuses)} recipes are fresh. " * bool(statuses)
    total = hours_text(sum(job.cost.gpu_hours for job in jobs))
    yield (
        f"{fresh}New jobs: {len(jobs)}, {total}"
        + ", none of them on a real GPU" * (bool(jobs) and not any(map(_holds_gpus, jobs)))
        + "."
        + f" {len(planned.refused)} cannot run." * bool(planned.refused)
        + f" {len(planned.deferred)} more wait for room in the budget." * bool(planned.deferred)
    )


def grouped(kind: str, messages: Iterable[tuple[str, str]]) -> Iterator[str]:
    """Gives one line for the messages that differ only in their names, paths and numbers."""
    alike = defaultdict(list)
    for name, text in messages:
        alike[re.sub(r"\S*[\d/_]\S*", "", text)].append((name, text))
    lines = []
    for found in sorted(alike.values(), key=len, reverse=True):
        (name, text), more = found[0], len(found) - 1
        like = " like it" if any(other != text for _, other in found) else ""
        lines.append(f"{kind} ({name}{f' and {more} more{like}' * bool(more)}): {text}")
    return _shortened(lines, "such messages")


def _shortened(lines: list[str], what: str) -> Iterator[str]:
    yield from lines[:MOST_LINES]
    if len(lines) > MOST_LINES:
        yield f"... and {len(lines) - MOST_LINES} more {what}. Narrow the selection with only=."


def _in_full(job: NewJob) -> Iterator[str]:
    yield _heading(job)
    if job.refusal:
        yield f"  {job.recipes[0].path}: {job.refusal}"
    yield f"  {_why(job)}"
    yield from (f"  note: {note}" for note in job.notes)
    if tasks := job.spec.measuring.tasks:
        yield f"  points: {_points([task.point for task in tasks])}"


def _heading(job: NewJob) -> str:
    deployment = job.spec.launch.plan.deployment
    names = ", ".join(dict.fromkeys(state.variant.name for state in job.states))
    size = f"{deployment.nodes} node{'s' * (deployment.nodes > 1)}, {deployment.gpus} GPU"
    size += "s" * (deployment.gpus > 1)
    simulated = ", simulated" if deployment.simulated else ""
    verb = "cannot run" if job.refusal else "measure"
    if deployment.is_endpoint:
        return f"{verb} {names}: an endpoint"
    if job.host and not job.refusal:
        return f"{verb} {names} on the deployment that {job.host.job} keeps alive"
    return f"{verb} {names} ({deployment.topology}): {size}, {job.cost}{simulated}"


def _why(job: NewJob) -> str:
    reasons = dict.fromkeys(reason for state in job.states for reason in state.reasons)
    return f"why: {'; '.join(r for r in reasons if not r.startswith(NOT_SUBMITTED))}"


def _points(points: Sequence[Point]) -> str:
    cells = sum(isinstance(point, Needle) for point in points)
    labels = [label(point) for point in points if not isinstance(point, Needle)]
    return "; ".join(labels + [f"{cells} needle cell{'s' * (cells > 1)}"] * bool(cells))


def _holds_gpus(job: NewJob) -> bool:
    """Under Slurm, a rehearsal makes the recipe's real request."""
    launch = job.spec.launch
    is_real = launch.launcher.has_scheduler or not launch.plan.deployment.simulated
    return bool(launch.plan.remote or (launch.plan.gpu_vendor and is_real))


def error_lines(kind: str, errors: Sequence[InputError]) -> Iterator[str]:
    if len(distinct := dict.fromkeys(map(str, errors))) <= MOST_IN_FULL:
        return (f"{kind}: {text}" for text in distinct)
    return grouped(
        kind, [(f"{e.path}:{e.line}" if e.line else str(e.path), e.cause) for e in errors]
    )


def refusal_lines(jobs: Sequence[NewJob]) -> Iterator[str]:
    if len(jobs) <= MOST_IN_FULL:
        return (f"{job.spec.name} was not submitted: {job.refusal}" for job in jobs)
    return grouped("not submitted", [(job.spec.name, str(job.refusal)) for job in jobs])


def budget_lines(budget: Budget | None, deferred: Sequence[NewJob]) -> Iterator[str]:
    if budget:
        yield f"The call has used {budget.spent:.3g} of its {hours_text(budget.gpu_hours)}."
    if deferred:
        costs = [job.cost for job in deferred]
        more = Cost(sum(cost.gpu_hours for cost in costs), all(c.from_earlier_runs for c in costs))
        names = listed([job.spec.name for job in deferred], MOST_NAMED, ", ")
        yield f"The budget left no room for {names}. That would take {more}."


def outcome_lines(agenda: list[RecipeState]) -> Iterator[str]:
    cancelled = []
    for state in agenda:
        name, failure = state.variant.name, state.failure and state.failure.diagnosis
        if failure and not failure.cause.startswith(NOT_SUBMITTED):
            yield f"{name} failed: {failure.cause}"
        elif state.missing and state.curve.jobs and state.curve.jobs[-1].state == "cancelled":
            cancelled.append(name)
        if invalid := [p for p, attempts in state.counted.items() if not attempts[-1].valid]:
            yield f"{name} has invalid points: {_points(invalid)}"
    if cancelled:
        verb = "was" if len(cancelled) == 1 else "were"
        names = listed(cancelled, MOST_NAMED, ", ")
        yield f"{names} {verb} cancelled. The next call measures only what is missing."

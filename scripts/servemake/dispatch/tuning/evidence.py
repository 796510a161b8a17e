"""Gathers a contest's points and crashes, and the points of other deployments of its model."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from dataclasses import replace as replace_candidate
from typing import Any, get_args

from servemake.dispatch.records import NOT_SUBMITTED
from servemake.dispatch.tuning.contests import Contest, Entrant, lengths, platform, role_settings
from servemake.formats.deployment import RoleName, RoleShape
from servemake.formats.points import Load
from servemake.metrics.tables import STEADY, THROUGHPUT, Row, Series, Tables
from servemake.study.staleness import needs_retry
from servemake.tuning.inputs import Candidate, Crash, Measured

MOST_NEIGHBOURS = 300  # points of other deployments; more would only slow a round down


@dataclass
class Evidence:
    points: list[Measured] = field(default_factory=list)
    crashes: list[Crash] = field(default_factory=list)
    # The last valid run of each candidate, by its name and concurrency.
    last_runs: dict[tuple[str, int], Row] = field(default_factory=dict)
    verdicts: dict[str, str] = field(default_factory=dict)  # why a candidate is out, as measured


def gather(contest: Contest, tables: Tables, given_up: Container[str]) -> Evidence:
    """`given_up` has the keys of the deployments that this call will not launch again."""
    found = Evidence()
    by_key = {s.key: s for s in tables.series if not s.stale}
    for name, entrant in contest.entrants.items():
        series = by_key.get(entrant.state.key)
        rows = [row for row in series.rows if row.workload == contest.workload] if series else []
        if series and series.disqualified:
            found.verdicts[name] = f"It failed an accuracy check: {series.disqualified}."
            found.crashes.append(Crash(entrant.candidate))
            continue
        listed = entrant.candidate.loads
        for row in sorted(rows, key=lambda row: row.measured_at or ""):
            is_own = not listed or row.concurrency in listed
            if is_own and (point := _measured(contest, entrant.candidate, row)):
                found.points.append(point)
                found.last_runs[point.place] = row
        if _is_unusable(entrant, found):
            found.crashes.append(Crash(entrant.candidate, is_own=True))
            found.verdicts[name] = "Its points cannot be ranked: they lack a TTFT, TPOT or rate."
        for crash, why in _crashes(entrant, entrant.state.key in given_up):
            found.crashes.append(crash)
            found.verdicts[name] = why
    keys = {entrant.state.key for entrant in contest.entrants.values()}
    others = (s for s in tables.series if s.key not in keys)
    neighbours = [point for series in others for point in _neighbours(contest, series)]
    found.points += neighbours[-MOST_NEIGHBOURS:]
    return found


def ranked_figure(row: Row, column: str) -> float:
    return row.values.get(STEADY + column) or row.values.get(column, 0)


def _is_unusable(entrant: Entrant, found: Evidence) -> bool:
    """The tuner would ask for ever for a valid point that teaches it nothing."""
    name, listed = entrant.candidate.name, entrant.candidate.loads
    valid = (
        p for p, tried in entrant.state.shown.items() if isinstance(p, Load) and tried[-1].valid
    )
    levels = {p.concurrency for p in valid if p == entrant.load(p.concurrency, p.repeat)}
    levels &= set(listed or levels)
    return bool(levels) and not any((name, level) in found.last_runs for level in levels)


def _measured(contest: Contest, candidate: Candidate, row: Row) -> Measured | None:
    values = row.values
    ttft, tpot = (
        values.get(f"{name}_p{contest.percentile(name)}_ms") or values.get(f"{name}_p50_ms")
        for name in ("ttft", "tpot")
    )
    rate = ranked_figure(row, THROUGHPUT)
    if not (row.is_usable and row.concurrency and not row.rate and ttft and tpot and rate):
        return None
    # The winner is then the one that the report ranks first.
    requests_per_s = rate * candidate.gpus / (candidate.isl + candidate.osl)
    passes = not contest.slo or row.slos.get(contest.slo.label, False)
    return Measured(candidate, row.concurrency, ttft, tpot, requests_per_s, passes)


def _crashes(entrant: Entrant, is_given_up: bool) -> Iterator[tuple[Crash, str]]:
    """`is_given_up` tells that one of its jobs failed or was cancelled in this call."""
    state, candidate = entrant.state, entrant.candidate
    failures, invalid = list(_failures(entrant)), list(_invalid_loads(entrant))
    yield from (*failures, *invalid)
    # In both cases below, the other candidates that have its workers stay in the race.
    if len(failures) > state.has_valid_point:  # only a valid point earns it a second launch
        yield Crash(candidate, is_own=True), failures[-1][1]
    elif is_given_up and not failures:
        last = state.curve.jobs[-1].diagnosis if state.curve.jobs else None
        cause = last.cause if last else "It was cancelled."
        yield Crash(candidate, is_own=True), cause.replace(NOT_SUBMITTED, "It was not submitted.")


def _failures(entrant: Entrant) -> Iterator[tuple[Crash, str]]:
    """A failure of one of its own processes, or one that would recur, counts in every call."""
    state, candidate = entrant.state, entrant.candidate
    for job in state.curve.jobs:
        failure = job.diagnosis if job.state == "failed" else None
        if not failure or not (failure.process or failure.outlook == "recurs"):
            continue
        if isinstance(point := failure.point, Load) and not state.curve.attempts(point):
            why = f"At concurrency {point.concurrency}, {failure.cause}"
            yield Crash(candidate, point.concurrency), why
        elif not point and not state.has_valid_point:
            roles = (
                role for role in get_args(RoleName) if (failure.process or "").startswith(role)
            )
            yield Crash(candidate, 0, next(roles, None)), f"It did not start: {failure.cause}"


def _invalid_loads(entrant: Entrant) -> Iterator[tuple[Crash, str]]:
    for load, tried in entrant.state.shown.items():
        if isinstance(load, Load) and not tried[-1].valid and not needs_retry(tried):
            why = f"It was invalid at concurrency {load.concurrency}."
            yield Crash(entrant.candidate, load.concurrency), why


def _neighbours(contest: Contest, series: Series) -> Iterator[Measured]:
    """Other deployments and imports of the same model inform the predictions, and cannot win."""
    like = next(iter(contest.entrants.values()))
    ours, setup = like.state.variant.deployment, series.setup
    is_alike = series.model_key == ours.model.rpartition("/")[2].casefold()
    if not (is_alike and setup.gpus and not series.stale):
        return
    if (setup.simulated, series.faked) != (ours.simulated, bool(ours.faked_work)):
        return
    described: dict[str, Any]
    if deployment := series.deployment:
        described = platform(deployment) | {
            "roles": deployment.roles,
            "settings": role_settings(deployment),
        }
    else:
        told = {"precision": setup.precision, "gpu_type": setup.gpu_type, "engine": setup.engine}
        described = {name: value or "unknown" for name, value in told.items()}
        described |= {"roles": _imported_roles(series), "settings": ()}
    for row in (row for row in series.rows if row.workload.isl and row.workload.osl):
        isl, osl = lengths(row.workload)
        own: dict[str, Any] = {
            "name": f"{series.name} {isl}/{osl} (not a candidate)",
            "most_requests": None,
        }
        candidate = replace_candidate(like.candidate, isl=isl, osl=osl, **own, **described)
        yield from filter(None, [_measured(contest, candidate, row)])


def _imported_roles(series: Series) -> tuple[RoleShape, ...]:
    """An import tells only its GPUs, so each role is taken for one worker."""
    setup = series.setup
    sizes: dict[RoleName, int] = {"agg": setup.gpus or 1}
    if setup.prefill_gpus and setup.decode_gpus:
        sizes = {"prefill": setup.prefill_gpus, "decode": setup.decode_gpus}
    return tuple(
        RoleShape(name=name, workers=1, gpus_per_worker=gpus, tensor_parallel=gpus)
        for name, gpus in sizes.items()
    )

"""The agenda says which points of each selected recipe a call would launch a job for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from servemake.study.catalog import Variant
from servemake.study.open_jobs import OpenJob
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState, assess


def make_agenda(
    variants: Iterable[Variant],
    snapshot: Snapshot,
    jobs: list[OpenJob],
    rerun: Mapping[str, datetime | None] | None = None,
) -> list[RecipeState]:
    """`rerun` tells by selector how new a recipe's points must be. None starts or resumes one."""
    live = defaultdict(list)
    for job in jobs:
        if job.is_live:
            live[job.claim.deployment_key].append(job)
    agenda = []
    for variant in variants:
        state = assess(variant, snapshot)
        state.wanted = state.missing
        state.live = [j for j in live[state.key] if j.claim.partition in (None, variant.partition)]
        if rerun and variant.selector in rerun:
            _ask_again(state, rerun[variant.selector])
        taken = {key for job in state.live for key in job.claim.point_keys}
        if taken:
            state.wanted = [
                p for p in state.wanted if snapshot.point_key(state.key, p) not in taken
            ]
        is_manual = not variant.points and not state.live
        state.launches = bool(state.wanted) or is_manual
        if is_manual:
            state.reasons = ["it is started for manual use"]
        if state.failure and (diagnosis := state.failure.diagnosis):
            state.reasons.insert(0, diagnosis.cause.rstrip("."))
        if set(state.would_fail) - set(state.wanted):
            state.reasons.append(f"it would fail again; to try it anyway, use rerun={variant.name}")
        agenda.append(state)
    return agenda


def _ask_again(state: RecipeState, asked_at: datetime | None) -> None:
    """A rerun that was interrupted goes on where it stopped."""
    points = dict.fromkeys(state.shown if state.variant.tuning else state.variant.points)
    since = asked_at or state.curve.unfinished_rerun(points) or datetime.now(UTC)
    state.rerun_at = since
    state.wanted = [p for p in points if p in state.missing or not state.curve.attempts(p, since)]
    state.reasons = ["rerun was asked for", *state.reasons]

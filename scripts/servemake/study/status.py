"""Makes the rows of `servemake status`: where each recipe stands, and what it would cost."""

from collections import Counter, defaultdict

from msgspec import Struct
from msgspec.structs import replace

from servemake.errors import InputError
from servemake.formats.results import Diagnosis
from servemake.recipes.loading import split_selector
from servemake.study.agenda import make_agenda
from servemake.study.cost import cost_of
from servemake.study.inventory import launched_variants
from servemake.study.open_jobs import open_jobs
from servemake.study.selection import select
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState
from servemake.study.study import Study


class StatusRow(Struct, frozen=True, kw_only=True):
    recipe: str
    path: str
    topology: str
    state: str
    reasons: list[str]
    notes: list[str]
    points: int
    measured: int
    missing: int
    nodes: int
    gpus: int
    gpu_hours: float | None
    cost: str | None
    slurm_job: str | None
    simulated: bool
    diagnosis: Diagnosis | None
    logs: str | None


def status_rows(study: Study, *, with_measured: bool) -> tuple[list[StatusRow], list[InputError]]:
    selection, snapshot = select(study.settings, study.catalog), study.snapshot()
    variants = {variant.selector: variant for variant in selection.variants}
    if with_measured:
        variants |= launched_variants(study.catalog, snapshot)
    agenda = make_agenda(variants.values(), snapshot, open_jobs(study.layout, timeout_s=5))
    agenda, untried = _without_untried_candidates(agenda)
    uses = Counter(variant.name for variant in variants.values())
    rows = [_row(state, snapshot, uses[state.variant.name] > 1) for state in agenda]
    for state, count in untried:
        name = state.variant.name.removesuffix(f"_{split_selector(state.variant.selector)[1]}")
        reasons = [f"{count} more, each measured only if it may win"]
        row = _row(state, snapshot, shares_name=False)
        rows.append(replace(row, recipe=name, topology="", reasons=reasons, points=0))
    return rows, selection.errors


def _without_untried_candidates(
    agenda: list[RecipeState],
) -> tuple[list[RecipeState], list[tuple[RecipeState, int]]]:
    """Hundreds of candidates get one row for their file."""
    untried = defaultdict(list)
    for state in (state for state in agenda if state.status == "candidate"):
        untried[split_selector(state.variant.selector)[0]].append(state)
    others = [state for state in agenda if state.status != "candidate"]
    return others, [(states[0], len(states)) for states in untried.values()]


def _row(state: RecipeState, snapshot: Snapshot, shares_name: bool) -> StatusRow:
    variant = state.variant
    cost = cost_of(variant, state.wanted, snapshot) if state.launches else None
    failure = state.failure if state.status == "failed" else None
    logs = snapshot.layout.job(failure.id).logs if failure else None
    is_unsure = any(not job.is_certain for job in state.live)
    return StatusRow(
        recipe=variant.suffixed_name if shares_name else variant.name,
        path=variant.selector,
        topology=variant.deployment.topology,
        state=state.status,
        reasons=state.reasons,
        notes=state.notes + ["Slurm does not answer, so this is the last known state"] * is_unsure,
        points=len(state.shown if variant.tuning else variant.points),
        measured=len(state.shown if variant.tuning else state.counted),
        missing=len(state.missing),
        nodes=variant.deployment.nodes,
        gpus=variant.deployment.gpus,
        gpu_hours=cost.gpu_hours if cost else None,
        cost=str(cost) if cost else None,
        slurm_job=next((job.slurm_id for job in state.live), None),
        simulated=variant.deployment.simulated
        or any(j.provenance.simulated for j in state.curve.jobs[-1:]),
        diagnosis=failure.diagnosis if failure else None,
        logs=str(logs) if logs and logs.exists() else None,
    )

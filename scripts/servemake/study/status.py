"""One row for each recipe variant: where it stands, and what measuring it would cost."""

from collections import Counter

from msgspec import Struct

from servemake.errors import InputError
from servemake.formats.results import Diagnosis
from servemake.study.agenda import Item, cost_of, make_agenda
from servemake.study.inventory import launched_variants
from servemake.study.open_jobs import open_jobs
from servemake.study.reruns import Reruns
from servemake.study.selection import Selection, select
from servemake.study.study import Study


class StatusRow(Struct, frozen=True, kw_only=True):
    recipe: str
    path: str
    topology: str
    state: str
    reasons: list[str]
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


def survey(study: Study, *, with_measured: bool) -> tuple[list[StatusRow], list[InputError]]:
    selection = select(study)
    variants = {variant.selector: variant for variant in selection.variants}
    if with_measured:
        variants |= launched_variants(study)
    shown = Selection(list(variants.values()), set(), [], [])
    agenda = make_agenda(study, shown, Reruns(study), open_jobs(study.layout))
    uses = Counter(variant.name for variant in shown.variants)
    rows = [_row(study, item, uses[item.staleness.variant.name] > 1) for item in agenda]
    return rows, selection.errors


def _row(study: Study, item: Item, shares_name: bool) -> StatusRow:
    variant = item.staleness.variant
    cost = cost_of(study, [item]) if item.launches else None
    failure = item.staleness.failure if item.state == "failed" else None
    logs = study.layout.job(failure.id).logs if failure else None
    return StatusRow(
        recipe=variant.suffixed_name if shares_name else variant.name,
        path=variant.selector,
        topology=variant.deployment.topology,
        state=item.state,
        reasons=item.reasons,
        points=len(variant.points),
        measured=len(item.staleness.counted),
        missing=len(item.staleness.missing),
        nodes=variant.deployment.nodes,
        gpus=variant.deployment.gpus,
        gpu_hours=cost.gpu_hours if cost else None,
        cost=str(cost) if cost else None,
        slurm_job=next((job.queued.slurm_id for job in item.live if job.queued), None),
        simulated=variant.deployment.simulated,
        diagnosis=failure.diagnosis if failure else None,
        logs=str(logs) if logs and logs.exists() else None,
    )

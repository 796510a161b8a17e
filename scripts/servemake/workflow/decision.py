"""The jobs that one call launches, adopts or refuses."""

from dataclasses import dataclass, field

from servemake.errors import InputError
from servemake.messages import print_message
from servemake.study.agenda import Item, make_agenda
from servemake.study.evaluation import provide_lm_eval
from servemake.study.launches import NewJob, plan_launches
from servemake.study.open_jobs import OpenJob, open_jobs, settle_ended
from servemake.study.preflight import check_before_queue
from servemake.study.reruns import Reruns
from servemake.study.selection import Selection, select
from servemake.study.study import Study
from servemake.study.submission import record_launch, record_recipe
from servemake.workflow.console import agenda_lines
from servemake.workflow.invocation import Call


@dataclass(frozen=True)
class Decision:
    agenda: list[Item] = field(default_factory=list)
    launches: dict[str, NewJob] = field(default_factory=dict)
    adopted: dict[str, OpenJob] = field(default_factory=dict)
    refused: list[NewJob] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)  # of recipes that have no plan

    @property
    def leaves_undone(self) -> bool:
        """Whether a recipe has no result, and no job of this call is to give it one."""
        idle = (item.staleness for item in self.agenda if not item.launches and not item.live)
        has_failed = any(s.failure and not s.has_valid_point for s in idle)
        return bool(self.refused or self.errors) or has_failed


def decide(study: Study, invocation: Call) -> Decision:
    selection, reruns = _selection(study), Reruns(study)
    if invocation.draws_graph:  # of a study that is fresh, too
        selection.rerun.update(variant.selector for variant in selection.variants)
    jobs = settle_ended(study.layout) if invocation.acts else open_jobs(study.layout)
    agenda = make_agenda(study, selection, reruns, jobs)
    planned = plan_launches(study, agenda)
    if not invocation.draws_graph:
        for launch in planned:
            check_before_queue(launch)
            if invocation.acts:
                provide_lm_eval(launch)
        print("\n".join(agenda_lines(study, agenda, planned)), flush=True)
    decision = Decision(
        agenda=agenda,
        launches={launch.spec.id: launch for launch in planned if not launch.refusal},
        adopted={job.spec.id: job for item in agenda for job in item.live},
        refused=[launch for launch in planned if launch.refusal],
        errors=selection.errors,
    )
    if invocation.acts:
        _record(study, decision, reruns)
    elif selection.errors:  # a dry run is there to find them
        raise InputError("Not every recipe can be planned. A real run measures the others.")
    return decision


def _selection(study: Study) -> Selection:
    if study.unused_site_keys:
        print_message(
            f"note: {study.site_file}: no effect here: {', '.join(study.unused_site_keys)}"
        )
    selection = select(study)
    for skipped in dict.fromkeys(map(str, selection.skipped)):
        print_message(f"skipped: {skipped}")
    errors = "\nerror: ".join(dict.fromkeys(map(str, selection.errors)))
    if not selection.variants:
        raise InputError(errors)
    if errors:
        print_message(f"error: {errors}")
    return selection


def _record(study: Study, decision: Decision, reruns: Reruns) -> None:
    if decision.launches or decision.adopted:
        reruns.save()
    else:
        reruns.forget_finished()
    for launch in decision.refused:
        record_launch(study, launch)
    # A renamed recipe, or one whose twin was measured, has points but has never been launched.
    measured = (item.staleness.variant for item in decision.agenda if item.staleness.counted)
    unrecorded = [
        variant
        for variant in measured
        if not any(
            (record.deployment.key, record.points) == (variant.deployment.key, variant.points)
            for record in study.records.get(variant.selector, ())
        )
    ]
    for variant in unrecorded:
        record_recipe(study, variant)
    if unrecorded or decision.refused:
        study.save_caches()
        study.read_store_again()

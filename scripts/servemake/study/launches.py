"""Stale recipes to orders: one for each deployment."""

import re
import sys
from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from servemake.checks.checker import check_before_submission
from servemake.checks.finding import Finding
from servemake.cluster.assets.disks import Disk
from servemake.cluster.job_spec import JobSpec, Measuring, Task
from servemake.cluster.launch import Assets, Launch
from servemake.formats.keys import point_key
from servemake.formats.points import Command, Search
from servemake.planning.plan import Plan
from servemake.recipes.recipe import Recipe
from servemake.store.durations import durations_of, expected_seconds, overhead_of
from servemake.study.agenda import Item
from servemake.study.catalog import Variant
from servemake.study.site_secrets import without_site_secrets
from servemake.study.study import Study

PYTHON = sys.executable
REHEARSED_KEEP_ALIVE_S = 60
SPOIL_ONLY_NUMBERS = ("idle-gpus",)  # of which a rehearsal has none that count


@dataclass
class NewJob:
    spec: JobSpec
    items: list[Item]
    recipes: list[Recipe]
    secrets: dict[str, str] = field(repr=False)
    refusal: str | None = None
    notes: list[str] = field(default_factory=list)
    sbatch_arguments: str = ""
    disk: Disk = field(default_factory=Disk)


def plan_launches(study: Study, agenda: list[Item]) -> list[NewJob]:
    """Recipes that differ only in workload share a launch, unless a finding blocks one."""
    settings = study.settings
    due = [
        (i, study.catalog.recipe(i.staleness.variant, settings.filters))
        for i in agenda
        if i.launches
    ]
    findings = check_before_submission([recipe for _, recipe in due], study.site, settings.checks)
    excused = SPOIL_ONLY_NUMBERS if settings.rehearse else ()

    def blocks(finding: Finding) -> bool:
        return finding.blocks and finding.rule not in excused

    groups = defaultdict(list)
    for item, recipe in due:
        blockers = {found.message: found for found in filter(blocks, findings[recipe.selector])}
        blocking = " ".join(map(str, blockers.values()))
        groups[item.key, blocking].append((item, recipe))
    launches: dict[str, NewJob] = {}
    for (_, blocking), members in groups.items():
        items, recipes = [item for item, _ in members], [recipe for _, recipe in members]
        job_id = _job_id(study, items[0].staleness.variant, taken=launches)
        notes = {str(f): None for r in recipes for f in findings[r.selector] if not blocks(f)}
        secrets = {k: v for recipe in reversed(recipes) for k, v in recipe.secrets.items()}
        spec = without_site_secrets(_spec(study, job_id, items, recipes), secrets)
        refusal = blocking or _lack_of_time(study, spec)
        launches[job_id] = NewJob(spec, items, recipes, secrets, refusal, list(notes))
    return list(launches.values())


def _lack_of_time(study: Study, spec: JobSpec) -> str | None:
    """The job would load its model, find no point that fits, and end."""
    expected = (
        expected_seconds(task.point, spec.measuring.known_durations) or 0
        for task in spec.measuring.tasks
    )
    shortest_s, limit = min(expected, default=0), spec.launch.plan.allocation.time_limit_minutes
    minutes = (overhead_of(study.ledger.histories[spec.key].jobs) + shortest_s) / 60
    if not spec.launch.launcher.has_scheduler or not shortest_s or minutes <= limit:
        return None
    return (
        f"By its earlier jobs, starting and measuring one more point takes {minutes:.1f} minutes, "
        f"but the time limit is {limit}. Raise slurm.time_limit."
    )


def _spec(study: Study, job_id: str, items: list[Item], recipes: list[Recipe]) -> JobSpec:
    assert study.launcher
    variants = [item.staleness.variant for item in items]
    plans = [study.catalog.plan(recipe, study.settings.filters) for recipe in recipes]
    minutes = max(plan.allocation.time_limit_minutes for plan in plans)
    plan = replace(
        plans[0],
        allocation=replace(plans[0].allocation, time_limit_minutes=minutes),
        mounts=tuple(dict.fromkeys(mount for plan in plans for mount in plan.mounts)),
    )
    keep_alive_s = REHEARSED_KEEP_ALIVE_S if study.settings.rehearse else minutes * 60
    tasks = _tasks(study, items, plans)
    launch = Launch(
        plan=plan,
        launcher=study.launcher,
        runtime=study.runtime,
        site=study.site,
        python=(not study.launcher.is_local and study.site.compute_python) or PYTHON,
        clients=tuple(task.client for task in tasks if task.client),
        assets=Assets(image_digest=study.provenance(variants[0]).image_digest),
    )
    measuring = Measuring(
        tasks=tasks,
        timeouts=study.settings.patience,
        max_failed_fraction=study.settings.max_failed_fraction,
        known_durations=tuple(durations_of(study.ledger.histories[plan.deployment.key].jobs)),
        probes_coherence=study.settings.accuracy.coherence
        and all(recipe.spec.benchmark.accuracy.coherence for recipe in recipes),
        telemetry=max((recipe.spec.telemetry for recipe in recipes), key=lambda t: t.required),
        keep_alive_s=keep_alive_s * any(plan.keep_alive for plan in plans),
    )
    return JobSpec(id=job_id, name=variants[0].name, launch=launch, measuring=measuring)


def _job_id(study: Study, variant: Variant, taken: Container[str]) -> str:
    key, layout = variant.deployment.key, study.layout
    stem = f"{re.sub('[^A-Za-z0-9]+', '-', variant.name)[:48].strip('-') or 'job'}-{key[:6]}"
    names = (f"{stem}-{n}" for n in count(len(study.ledger.histories[key].jobs) + 1))
    return next(
        name
        for name in names
        if not (
            name in taken or layout.job(name).root.exists() or layout.job_record(key, name).exists()
        )
    )


def _tasks(study: Study, items: list[Item], plans: list[Plan]) -> tuple[Task, ...]:
    tasks: dict[str, Task] = {}
    for item, plan in zip(items, plans, strict=True):
        for point in item.wanted:
            key, tried = point_key(item.key, point), item.staleness.counted.get(point)
            client = plan.client if isinstance(point, Command) else None
            tasks[key] = Task(
                point=point,
                key=key,
                last_attempt=study.ledger.histories[item.key].last_attempt(key),
                may_retry=not tried or tried[-1].valid,
                client=client and replace(client, name=f"client-{key[:6]}"),
            )
            if isinstance(point, Search):
                stored, fatal = item.staleness.head_start(point)
                tasks[key] = replace(tasks[key], stored=stored, fatal=fatal)
    # Light loads first: a crash under a heavy one then costs no other point.
    return tuple(sorted(tasks.values(), key=lambda t: getattr(t.point, "concurrency", sys.maxsize)))

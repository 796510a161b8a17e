"""Stale recipes to orders: one for each deployment, checked before anything is queued."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from servemake.checks.engine import check_before_submission
from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.launch import slurm
from servemake.launch.assets import provide, resolve_assets
from servemake.launch.deployment import secret_variable
from servemake.launch.disks import Disk, SshDisk
from servemake.launch.estimates import durations_of
from servemake.launch.folders import expand
from servemake.launch.journal import now
from servemake.launch.launchers import run_program
from servemake.launch.order import Order, Task
from servemake.launch.privacy import publishable
from servemake.launch.scripts import render_scripts, write_scripts
from servemake.measure.evals import check_files
from servemake.planning.deployment import content_key, point_key
from servemake.planning.plan import Plan
from servemake.planning.points import Command, Eval, Load, Search
from servemake.recipes.recipe import Recipe
from servemake.recipes.site import Site
from servemake.store.files import save, write_atomically
from servemake.store.formats import Diagnosis, JobRecord, RecipeRecord
from servemake.study.agenda import Item
from servemake.study.catalog import Catalog, Variant
from servemake.study.current import Study
from servemake.study.evaluation import with_lm_eval

PYTHON = sys.executable
REHEARSED_KEEP_ALIVE_S = 60
NOT_SUBMITTED = "Not submitted."


@dataclass
class Launch:
    order: Order
    items: list[Item]
    recipes: list[Recipe]
    refusal: str | None = None
    notes: list[str] = field(default_factory=list)
    sbatch_arguments: str = ""
    disk: Disk = field(default_factory=Disk)


def plan_launches(study: Study, agenda: list[Item]) -> list[Launch]:
    """Recipes that differ only in workload share a launch, unless a finding blocks one."""
    settings = study.settings
    due = [
        (i, study.catalog.recipe(i.standing.variant, settings.filters))
        for i in agenda
        if i.launches
    ]
    findings = check_before_submission([recipe for _, recipe in due], study.site, settings.checks)
    groups = defaultdict(list)
    for item, recipe in due:
        blocking = " ".join(str(found) for found in findings[recipe.selector] if found.blocks)
        groups[item.key, blocking].append((item, recipe))
    launches: dict[str, Launch] = {}
    for (_, blocking), members in groups.items():
        items, recipes = [item for item, _ in members], [recipe for _, recipe in members]
        job_id = _job_id(study, items[0].standing.variant, taken=launches)
        notes = {str(f): None for r in recipes for f in findings[r.selector] if not f.blocks}
        order = _order(study, job_id, items, recipes)
        launches[job_id] = Launch(order, items, recipes, blocking or None, list(notes))
    return list(launches.values())


def _order(study: Study, job_id: str, items: list[Item], recipes: list[Recipe]) -> Order:
    assert study.launcher
    variants = [item.standing.variant for item in items]
    plans = [study.catalog.plan(recipe) for recipe in recipes]
    minutes = max(plan.allocation.time_limit_minutes for plan in plans)
    plan = replace(
        plans[0],
        allocation=replace(plans[0].allocation, time_limit_minutes=minutes),
        mounts=tuple(dict.fromkeys(mount for plan in plans for mount in plan.mounts)),
    )
    keep_alive_s = REHEARSED_KEEP_ALIVE_S if study.settings.rehearse else minutes * 60
    return Order(
        id=job_id,
        name=variants[0].name,
        plan=plan,
        tasks=_tasks(study, items, plans),
        launcher=study.launcher,
        runtime=study.runtime,
        site=study.site,
        python=(study.launcher != "local" and study.site.compute_python) or PYTHON,
        provenance=study.provenance(variants[0]),
        patience=study.settings.patience,
        max_failed_fraction=study.settings.max_failed_fraction,
        known_durations=tuple(durations_of(study.ledger.histories[plan.deployment.key].jobs)),
        slurm_environment={k: v for k, v in os.environ.items() if k.startswith("SLURM_CONF")},
        probes_coherence=study.settings.accuracy.coherence
        and all(recipe.spec.benchmark.accuracy.coherence for recipe in recipes),
        telemetry=max((recipe.spec.telemetry for recipe in recipes), key=lambda t: t.required),
        keep_alive_s=keep_alive_s * any(plan.keep_alive for plan in plans),
    )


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
            key, tried = point_key(item.key, point), item.standing.counted.get(point)
            client = plan.client if isinstance(point, Command) else None
            tasks[key] = Task(
                point=point,
                key=key,
                last_attempt=study.ledger.histories[item.key].last_attempt(key),
                may_retry=not tried or tried[-1].valid,
                client=client and replace(client, name=f"client-{key[:6]}"),
            )
            if isinstance(point, Search):
                stored, fatal = item.standing.head_start(point)
                tasks[key] = replace(tasks[key], stored=stored, fatal=fatal)
    # Light loads first: a crash under a heavy one then costs no other point.
    return tuple(sorted(tasks.values(), key=lambda t: getattr(t.point, "concurrency", sys.maxsize)))


def check_before_queue(launch: Launch) -> None:
    order = launch.order
    if order.launcher == "srun":
        reserved = sorted(slurm.RESERVED_DIRECTIVES & order.plan.allocation.directives.keys())
        launch.notes += [
            f"sbatch's --{name} has no effect: the executor sets it" for name in reserved
        ]
    try:
        _check_size(order)
        _check_workload(order)
        if order.launcher == "ssh":
            launch.disk = SshDisk(order.site)
        launch.order = order = replace(order, assets=resolve_assets(order, launch.disk))
        render_scripts(order)
        if order.launcher == "srun":
            _ask_slurm(launch)
    except ServemakeError as error:
        launch.refusal = str(error).strip()


def _ask_slurm(launch: Launch) -> None:
    try:
        slurm.test_submission(launch.order)
    except LaunchError as refusal:
        if not launch.order.plan.deployment.simulated:
            raise
        launch.order = slurm.without_hardware(launch.order)
        slurm.test_submission(launch.order)
        launch.notes.append(
            f"Slurm would refuse the real job, so the simulator asks for plain nodes: {refusal}"
        )
    launch.sbatch_arguments = slurm.executor_arguments(launch.order)


def _check_size(order: Order) -> None:
    deployment, site = order.plan.deployment, order.site
    needs = f"It needs {deployment.nodes} nodes"
    if order.launcher == "ssh" and deployment.nodes > len(set(site.hosts)):
        raise InputError(f"{needs}, but the site file lists {len(set(site.hosts))} hosts.")
    if order.launcher != "local" and deployment.nodes > (site.max_nodes or deployment.nodes):
        raise InputError(f"{needs}, but the site's max_nodes is {site.max_nodes}.")
    uses_gpus = order.plan.gpu_vendor and not deployment.simulated
    if order.launcher == "local" and uses_gpus and deployment.nodes > 1:
        raise InputError(f"{needs}. Use --profile slurm or ssh, or --config rehearse=true.")
    if order.launcher != "srun" and not deployment.simulated:
        if any(len(process.mpi_nodes) > 1 for process in order.plan.processes):
            raise InputError("A TensorRT-LLM worker on several nodes needs Slurm.")
        if order.runtime == "pyxis" and any(process.image for process in order.plan.processes):
            raise InputError("pyxis needs --profile slurm. Set another runtime in the site file.")


def _check_workload(order: Order) -> None:
    for point in (task.point for task in order.tasks):
        if isinstance(point, Eval) and not point.rehearsed:
            check_files(point)
        point = point.load if isinstance(point, Search) else point
        if (
            isinstance(point, Load)
            and (file := point.dataset or point.trace)
            and not point.data_digest
        ):
            raise InputError(f"The prompts in {expand(file)} cannot be read.")


def render(study: Study, launch: Launch) -> None:
    """From here on the job no longer depends on the recipes."""
    layout, folder = study.layout, study.layout.job(launch.order.id)
    order = provide(with_lm_eval(launch.order), folder, launch.disk)
    write_scripts(order, folder)
    save(folder.order, order)
    write_atomically(layout.open_jobs / order.id, b"")
    record_launch(study, launch)
    for recipe in reversed(launch.recipes):
        for name, value in recipe.secrets.items():
            os.environ[secret_variable(order.id, name)] = value


def record_launch(study: Study, launch: Launch) -> None:
    order = launch.order
    for item in launch.items:
        record_recipe(study, item.standing.variant)
    record = JobRecord(id=order.id, deployment_key=order.key, state="queued", submitted_at=now())
    if launch.refusal:
        private = dict.fromkeys(order.site.hosts, "<host>")
        cause = publishable(
            launch.refusal, private | {order.plan.allocation.account or "": "<account>"}
        )
        record.state, record.diagnosis = "failed", Diagnosis(cause=f"{NOT_SUBMITTED} {cause}")
        earlier = study.ledger.histories[order.key].jobs
        if earlier and earlier[-1].diagnosis == record.diagnosis:
            return
    else:
        record.provenance = replace(
            order.provenance, git_commit=_git_commit(), servemake_version=version("servemake")
        )
    save(study.layout.job_record(order.key, order.id), record)


def record_recipe(study: Study, variant: Variant) -> None:
    record_key = content_key((variant.selector, variant.points))
    path = study.layout.recipe_record(variant.deployment.key, record_key)
    record = RecipeRecord(
        selector=variant.selector,
        name=variant.name,
        deployment=variant.deployment,
        points=variant.points,
        recorded_at=now(),
        key_without_site=_key_without_site(study, variant),
    )
    save(path, record)


def _key_without_site(study: Study, variant: Variant) -> str | None:
    if study.site_file is None:
        return None
    bare = Catalog(Path(os.devnull), Site(), rehearse=study.settings.rehearse)
    with suppress(InputError, KeyError):
        return bare.plan(bare.recipe(variant, study.settings.filters)).deployment.key
    return None


def _git_commit() -> str | None:
    with suppress(LaunchError):
        return run_program(["git", "describe", "--always", "--dirty", "--exclude=*"]).strip()
    return None

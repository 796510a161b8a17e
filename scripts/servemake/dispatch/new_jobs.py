"""Plans one job for each deployment that has stale points."""

import sys
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from servemake.checks.finding import Finding
from servemake.cluster.job_spec import JobSpec, Measuring, Task
from servemake.cluster.launch import Assets, Launch
from servemake.cluster.launchers.choice import AnyLauncher
from servemake.cluster.launchers.local import Local
from servemake.dispatch.site_secrets import without_site_secrets
from servemake.errors import InputError
from servemake.formats.differences import changes
from servemake.formats.points import Command, Eval, Point, Profile, Search
from servemake.formats.results import Provenance
from servemake.planning.plan import Plan
from servemake.recipes.recipe import Recipe
from servemake.store.claims import Claim
from servemake.store.durations import durations_of, expected_seconds, overhead_of
from servemake.store.history import History
from servemake.store.layout import job_name, numbered_job, unique
from servemake.study.cost import Cost, cost_of
from servemake.study.settings import Settings
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState
from servemake.study.study import Study

REHEARSED_KEEP_ALIVE_S = 60
EXCUSED_IN_REHEARSAL = ("idle-gpus",)  # these rules protect only the numbers


@dataclass
class NewJob:
    spec: JobSpec
    states: list[RecipeState]
    recipes: list[Recipe]
    expected: Provenance  # as the login node sees it
    cost: Cost
    known_jobs: frozenset[str]  # the deployment's other jobs, when this one was planned
    secrets: dict[str, str] = field(repr=False)
    refusal: str | None = None
    notes: list[str] = field(default_factory=list)
    host: Claim | None = None  # a job that keeps this deployment alive, and will run the points
    is_overtaken: bool = False  # another call has claimed its deployment since

    @property
    def name(self) -> str:
        return job_name(self.spec.id)

    @property
    def partition(self) -> str:
        return self.states[0].variant.partition

    @property
    def time_limit_minutes(self) -> int:
        return self.spec.launch.plan.allocation.time_limit_minutes


def plan_jobs(
    study: Study,
    snapshot: Snapshot,
    agenda: list[RecipeState],
    launcher: AnyLauncher,
    claims: list[Claim],
    used_names: Iterable[str] = (),
) -> list[NewJob]:
    """Recipes that differ only in workload share a job, unless a finding blocks one."""
    settings, catalog = study.settings, study.catalog
    due = [(s, catalog.recipe(s.variant, settings.filters)) for s in agenda if s.launches]
    if not due:
        return []
    from servemake.checks.checker import check_before_submission

    as_launched = [catalog.additions.with_image(recipe) for _, recipe in due]
    findings = check_before_submission(as_launched, study.site, settings.checks, are_planned=True)
    excused = EXCUSED_IN_REHEARSAL if settings.rehearse else ()

    def blocks(finding: Finding) -> bool:
        return finding.blocks and finding.rule not in excused

    groups = defaultdict(list)
    for state, recipe in due:
        blockers = {found.message: found for found in filter(blocks, findings[recipe.selector])}
        blocking = " ".join(map(str, blockers.values()))
        groups[state.key, state.variant.partition, blocking].append((state, recipe))
    sharing = defaultdict(list)
    for state in agenda:
        sharing[state.key, state.variant.partition].append(state)
    jobs: dict[str, NewJob] = {}
    taken = set(used_names)
    for (key, partition, blocking), members in groups.items():
        states, recipes = [state for state, _ in members], [recipe for _, recipe in members]
        variant, history = states[0].variant, snapshot.histories[key]
        plans = [catalog.plan(recipe, settings.filters) for recipe in recipes]
        if any(plan.deployment.key != key for plan in plans):
            raise InputError("was edited during this call. Run the call again.", variant.selector)
        known = known_jobs(key, history, claims)
        expected = snapshot.login.for_new_job(variant, launcher.name)
        measuring = _measuring(settings, snapshot, states, recipes, plans)
        measuring = _with_fresh_tasks(measuring, snapshot, sharing[key, partition])
        taken.update(map(job_name, known))
        taken.add(name := _free_name(snapshot, states[0], taken))
        spec = JobSpec(
            id=unique(name),
            name=variant.name,
            launch=_launch(study, launcher, plans, measuring.tasks, expected),
            measuring=measuring,
            references=variant.references,
        )
        secrets = {k: v for recipe in reversed(recipes) for k, v in recipe.secrets.items()}
        minutes = spec.launch.plan.allocation.time_limit_minutes
        job = NewJob(
            spec=without_site_secrets(spec, secrets),
            states=states,
            recipes=recipes,
            expected=expected,
            cost=states[0].cost
            or cost_of(variant, (task.point for task in measuring.tasks), snapshot, minutes),
            known_jobs=known,
            secrets=secrets,
            host=_host(states[0], spec, history, expected),
            refusal=blocking or _lack_of_time(spec, history),
            notes=list({str(f): 0 for r in recipes for f in findings[r.selector] if not blocks(f)}),
        )
        jobs[job.name] = job
    return list(jobs.values())


def _host(state: RecipeState, spec: JobSpec, history: History, now: Provenance) -> Claim | None:
    """Finds a job that keeps this deployment alive, and can measure the new points on it."""
    # A harness and a profile need scripts that only their own launch has.
    if any(isinstance(task.point, Command | Profile) for task in spec.measuring.tasks):
        return None
    outdated = {j.id for j in history.jobs if changes(j.provenance.conditions, now.conditions)}
    claims = (job.claim for job in state.live if job.claim.keeps_alive and job.claim.is_submitted)
    return next((claim for claim in claims if claim.job_id not in outdated), None)


def known_jobs(key: str, history: History, claims: Iterable[Claim]) -> frozenset[str]:
    claimed = (claim.job_id for claim in claims if claim.deployment_key == key)
    return frozenset((*claimed, *(job.id for job in history.jobs)))


def _lack_of_time(spec: JobSpec, history: History) -> str | None:
    """Refuses a job that would load its model, find no point that fits, and end."""
    measuring, limit = spec.measuring, spec.launch.plan.allocation.time_limit_minutes
    expected = (expected_seconds(t.point, measuring.known_durations) or 0 for t in measuring.tasks)
    shortest_s = min(expected, default=0)
    minutes = (overhead_of(history.jobs) + shortest_s) / 60
    if not spec.launch.launcher.has_scheduler or not shortest_s or minutes <= limit:
        return None
    return (
        f"By its earlier jobs, starting and measuring one more point takes {minutes:.1f} minutes, "
        f"but the time limit is {limit}. Raise slurm.time_limit."
    )


def _launch(
    study: Study,
    launcher: AnyLauncher,
    plans: list[Plan],
    tasks: tuple[Task, ...],
    expected: Provenance,
) -> Launch:
    launcher = Local() if plans[0].remote else launcher  # an endpoint needs no nodes
    minutes = max(plan.allocation.time_limit_minutes for plan in plans)
    plan = replace(
        plans[0],
        allocation=replace(plans[0].allocation, time_limit_minutes=minutes),
        mounts=tuple(dict.fromkeys(mount for plan in plans for mount in plan.mounts)),
    )
    return Launch(
        plan=plan,
        launcher=launcher,
        runtime=study.site.runtime or launcher.default_runtime,
        site=study.site,
        python=(not launcher.is_local and study.site.compute_python) or sys.executable,
        clients=tuple(task.client for task in tasks if task.client),
        assets=Assets(image_digest=expected.image_digest),
    )


def _measuring(
    settings: Settings,
    snapshot: Snapshot,
    states: list[RecipeState],
    recipes: list[Recipe],
    plans: list[Plan],
) -> Measuring:
    tasks = []
    for state, plan in zip(states, plans, strict=True):
        for point in state.wanted:
            task, tried = _task(snapshot, state.key, point), state.counted.get(point)
            task = replace(task, may_retry=not tried or tried[-1].valid or bool(state.rerun_at))
            if isinstance(point, Command) and plan.client:
                task = replace(task, client=plan.client_of(point, f"client-{task.key[:6]}"))
            if isinstance(point, Search):
                stored, fatal = state.head_start(point)
                task = replace(task, stored=stored, fatal=fatal)
            tasks.append(task)
    minutes = max(plan.allocation.time_limit_minutes for plan in plans)
    keep_alive_s = REHEARSED_KEEP_ALIVE_S if settings.rehearse else minutes * 60
    return Measuring(
        tasks=_light_first(tasks),
        timeouts=settings.patience,
        max_failed_fraction=settings.max_failed_fraction,
        known_durations=tuple(durations_of(snapshot.histories[states[0].key].jobs)),
        probes_coherence=settings.accuracy.coherence
        and all(recipe.spec.benchmark.accuracy.coherence for recipe in recipes),
        telemetry=max((recipe.spec.telemetry for recipe in recipes), key=lambda t: t.required),
        keep_alive_s=keep_alive_s * any(plan.keep_alive for plan in plans),
    )


def _with_fresh_tasks(
    measuring: Measuring, snapshot: Snapshot, states: list[RecipeState]
) -> Measuring:
    """Adds the measured points, which the job repeats if it finds that a condition has changed.

    Harnesses and lm-eval need preparing before the queue, so they wait for the next round.
    """
    asked = {task.point for task in measuring.tasks}
    fresh = (point for state in states for point in state.counted if point not in asked)
    tasks = [_task(snapshot, states[0].key, p) for p in fresh if not isinstance(p, Command | Eval)]
    conditions = states[0].curve.conditions
    return replace(measuring, fresh_tasks=_light_first(tasks), fresh_conditions=conditions)


def _task(snapshot: Snapshot, deployment_key: str, point: Point) -> Task:
    key = snapshot.point_key(deployment_key, point)
    return Task(
        point=point, key=key, last_attempt=snapshot.histories[deployment_key].last_attempt(key)
    )


def _light_first(tasks: list[Task]) -> tuple[Task, ...]:
    """A crash under a heavy load then costs no other point."""
    distinct = {task.key: task for task in tasks}.values()
    return tuple(sorted(distinct, key=lambda t: getattr(t.point, "concurrency", sys.maxsize)))


def _free_name(snapshot: Snapshot, state: RecipeState, taken: Container[str]) -> str:
    """The name is the same in every call until the job is submitted, so it can be a target."""
    for number in count(snapshot.histories[state.key].last_job + 1):
        folder = snapshot.layout.job(name := numbered_job(state.variant.name, state.key, number))
        if name not in taken and not folder.output.exists() and not folder.progress.exists():
            break
    return name

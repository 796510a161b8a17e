"""All that a job needs, fixed at submission: later edits of recipes or settings do not reach it."""

from typing import Annotated, Literal

from msgspec import Struct

from servemake.formats.points import Load, Point
from servemake.formats.results import Provenance
from servemake.planning.plan import Mount, Plan, Process
from servemake.recipes.schema.benchmark import TelemetrySpec
from servemake.recipes.schema.site import Runtime, Site, doc

Launcher = Literal["local", "srun", "ssh"]


class Timeouts(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    start_s: Annotated[
        float, doc("A start that logs nothing new and loads nothing for this long has hung.", gt=0)
    ] = 600
    token_s: Annotated[
        float, doc("A server that yields no token on any stream for this long has hung.", gt=0)
    ] = 180


class Task(Struct, frozen=True, kw_only=True):
    point: Point
    key: str
    last_attempt: int  # a later one means that this job, before a requeue, has done the task
    may_retry: bool = True
    client: Process | None = None  # of a Command point
    stored: tuple[Load, ...] = ()  # what a search need not measure again
    fatal: int | None = None  # the concurrency at which its load is known to crash


class Assets(Struct, frozen=True, kw_only=True):
    """What the plan's references came to on this site."""

    model: str = ""  # a path on the nodes, or a hub id
    tokenizer: str | None = None
    images: dict[str, str] = {}  # the plan's name to what the runtime is given
    mounts: tuple[Mount, ...] = ()
    setup_script: str | None = None  # relative to /configs
    uploads: dict[str, str] = {}  # ssh: a name in the job's folder to the folder copied there
    cache: str = ""  # the folder of imported images, builds and kernels
    dynamo_build: str | None = None  # tells its build from others
    needed_paths: tuple[str, ...] = ()  # readable on every node


class JobSpec(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    plan: Plan
    tasks: tuple[Task, ...]
    launcher: Launcher
    runtime: Runtime
    site: Site
    python: str  # on the nodes
    assets: Assets = Assets()
    provenance: Provenance = Provenance()
    patience: Timeouts = Timeouts()
    max_failed_fraction: float = 0.001
    known_durations: tuple[tuple[Point, float], ...] = ()
    keep_alive_s: float = 0
    probes_coherence: bool = True
    telemetry: TelemetrySpec = TelemetrySpec()
    lm_eval: str | None = None  # its Python
    preparation: dict[str, str] = {}  # salloc's options, where a node prepares ahead of the queue
    slurm_environment: dict[str, str] = {}  # finds the cluster; the executor drops it

    @property
    def key(self) -> str:
        return self.plan.deployment.key

    @property
    def clients(self) -> list[Process]:
        return [task.client for task in self.tasks if task.client]

    def runtime_of(self, process: Process) -> Runtime:
        return self.runtime if process.image else "none"

"""The job spec holds all that a job needs. Later edits of recipes or settings do not reach it."""

from typing import Annotated, Any

import msgspec
from msgspec import Struct

from servemake.cluster.conditions.references import References
from servemake.cluster.launch import Launch
from servemake.formats.points import Load, Point
from servemake.formats.results import Conditions
from servemake.formats.version import FORMAT
from servemake.planning.plan import Process
from servemake.recipes.schema.benchmark import TelemetrySpec
from servemake.recipes.schema.site import doc
from servemake.store.files import load
from servemake.store.layout import JobFolder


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
    last_attempt: int  # if a later one is stored, this job did the task before a requeue
    may_retry: bool = True
    client: Process | None = None  # of a Command point
    stored: tuple[Load, ...] = ()  # what a search need not measure again
    fatal: int | None = None  # the concurrency at which its load is known to crash


class Measuring(Struct, frozen=True, kw_only=True):
    """The points of a job, and how they are measured."""

    tasks: tuple[Task, ...] = ()
    # These are measured too if the job finds other conditions than the current points had.
    fresh_tasks: tuple[Task, ...] = ()
    fresh_conditions: Conditions = {}
    timeouts: Timeouts = Timeouts()
    max_failed_fraction: float = 0.001
    known_durations: tuple[tuple[Point, float], ...] = ()
    keep_alive_s: float = 0
    limit_s: float | None = None  # set by a budget; without a scheduler, nothing else ends a job
    probes_coherence: bool = True
    telemetry: TelemetrySpec = TelemetrySpec()
    lm_eval: str | None = None  # the Python of its environment
    aiperf: str | None = None  # likewise


class JobSpec(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    id: str
    name: str
    launch: Launch
    measuring: Measuring
    references: References = References()

    @property
    def key(self) -> str:
        return self.launch.plan.deployment.key


def read_job_spec(folder: JobFolder) -> JobSpec:
    if folder.spec.exists() or not folder.format_1_spec.exists():
        return load(folder.spec, JobSpec)
    return msgspec.convert(_from_format_1(load(folder.format_1_spec, dict[str, Any])), JobSpec)


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the fields of the launch and of the measuring side by side."""
    site = old["site"]
    launcher = {"kind": {"srun": "slurm"}.get(old["launcher"], old["launcher"])}
    if old["launcher"] == "ssh":
        launcher |= {"hosts": site["hosts"], "options": site.get("ssh_options", [])}
    launch = {
        "launcher": launcher,
        "clients": [task["client"] for task in old["tasks"] if task["client"]],
        "assets": old["assets"] | {"image_digest": old["provenance"]["image_digest"]},
    }
    return old | {
        "format": 1,
        "launch": old | launch,
        "measuring": old | {"timeouts": old["patience"]},
    }

"""All that a job needs, fixed at submission: later edits of recipes or settings do not reach it."""

from typing import Annotated

from msgspec import Struct

from servemake.cluster.launch import Launch
from servemake.formats.points import Load, Point
from servemake.planning.plan import Process
from servemake.recipes.schema.benchmark import TelemetrySpec
from servemake.recipes.schema.site import doc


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


class Measuring(Struct, frozen=True, kw_only=True):
    """The points of a job, and how they are measured."""

    tasks: tuple[Task, ...] = ()
    timeouts: Timeouts = Timeouts()
    max_failed_fraction: float = 0.001
    known_durations: tuple[tuple[Point, float], ...] = ()
    keep_alive_s: float = 0
    probes_coherence: bool = True
    telemetry: TelemetrySpec = TelemetrySpec()
    lm_eval: str | None = None  # its Python


class JobSpec(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    launch: Launch
    measuring: Measuring

    @property
    def key(self) -> str:
        return self.launch.plan.deployment.key

"""A recipe is one deployment and its workload, whichever layout it was written in."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from servemake.errors import InputError
from servemake.formats.deployment import RoleName
from servemake.recipes.datasets import Dataset
from servemake.recipes.schema import v2
from servemake.recipes.schema.benchmark import (
    Benchmark,
    Identity,
    Observability,
    Profiling,
    TelemetrySpec,
)
from servemake.recipes.schema.endpoint import EndpointSpec
from servemake.recipes.schema.site import doc
from servemake.recipes.schema.tune import Tune
from servemake.recipes.schema.v2 import EngineOptions, Free, Role, Section, Text
from servemake.recipes.yaml.blocks import Block, Key, Place, error_at, find_place
from servemake.recipes.yaml.reader import Duplicate

ROLE_NAMES: tuple[RoleName, ...] = get_args(RoleName)


class Common(Section, frozen=True, kw_only=True):
    """Both of srt-slurm's layouts share these keys."""

    name: str
    schema: Literal[1, 2] = 1
    model: v2.Model
    slurm: v2.Slurm = v2.Slurm()
    environment: Text = {}
    setup_script: str | None = None
    sbatch_directives: Text = {}
    srun_options: Text = {}
    extra_mount: list[str] = []
    container_mounts: Text = {}
    health_check: v2.HealthCheck = v2.HealthCheck()
    services: list[v2.Service] = []
    profiling: Profiling = Profiling()
    telemetry: TelemetrySpec = TelemetrySpec()
    observability: Observability = Observability()
    identity: Identity = Identity()
    enable_config_dump: bool = True
    host_setup: Free = {}
    post_eval: Free = {}
    output: Free = {}
    reporting: Free = {}
    lock: Any = None
    tune: (
        Annotated[Tune, doc("Generates candidates, and measures those that may be best.")] | None
    ) = None


class Spec(Common, frozen=True, kw_only=True):
    resources: v2.Resources = v2.Resources()
    engine: str | EngineOptions = EngineOptions()
    roles: v2.Roles
    frontend: v2.FrontendSpec = v2.FrontendSpec()
    dynamo: v2.Dynamo = v2.Dynamo()
    benchmark: Benchmark = Benchmark()
    endpoint: (
        Annotated[EndpointSpec, doc("A server that is already up, in place of roles to launch.")]
        | None
    ) = None


class UnusedKey(NamedTuple):
    key: str
    reason: str
    place: Place | None


@dataclass(frozen=True, kw_only=True)
class Recipe:
    path: Path
    variant: str | None
    spec: Spec
    written: Block = field(repr=False)  # the keys that were set, in schema 2
    source_files: tuple[Path, ...]
    concurrencies: tuple[int, ...]
    secrets: dict[str, str] = field(repr=False)  # the spec holds them as {secret:NAME}
    dataset: Dataset | None = None
    duplicates: tuple[Duplicate, ...] = ()
    unused_keys: tuple[UnusedKey, ...] = ()
    is_from_master: bool = False  # the filters of master configs apply to it
    is_combination: bool = False  # a sweep or `tune` made it, so it may be one that cannot run

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def selector(self) -> str:
        return str(self.path) if self.variant is None else f"{self.path}:{self.variant}"

    @cached_property
    def roles(self) -> dict[RoleName, Role]:
        """The roles that have workers, in the order in which they are placed."""
        named = ((name, getattr(self.spec.roles, name)) for name in ROLE_NAMES)
        return {name: role for name, role in named if role and role.workers}

    @cached_property
    def engine(self) -> EngineOptions:
        return self.engine_of(next(iter(self.roles)))

    def engine_of(self, role: RoleName) -> EngineOptions:
        engine = self.roles[role].engine or self.spec.engine
        return EngineOptions(type=engine) if isinstance(engine, str) else engine

    def flags_of(self, role: RoleName) -> Free:
        """Returns the flags of the role's engine, from `args` and from `extra_args`."""
        flags: Free = self.written["roles"][role].get("args", {})
        return flags

    def place(self, *keys: Key) -> Place | None:
        """Returns where a key of schema 2 was written, as in place("roles", "agg", "nodes")."""
        return find_place(self.written, *keys)

    def error(self, cause: str, *keys: Key) -> InputError:
        cause = cause if self.variant is None else f"variant {self.variant}: {cause}"
        return error_at(cause, self.place(*keys), self.path)

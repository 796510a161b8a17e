"""The files that results/ keeps for ever. A change that old files do not fit needs a migration."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from servemake.formats.deployment import Deployment
from servemake.formats.points import Point
from servemake.formats.records import Records, Telemetry
from servemake.formats.version import FORMAT

PhaseKind = Literal["queue", "start-up", "load", "point", "idle", "teardown"]


class Provenance(Struct, frozen=True, kw_only=True):
    """What the references resolved to. None is unknown."""

    image_digest: str | None = None
    model_revision: str | None = None
    observed_gpu: str | None = None
    engine_versions: dict[str, str] = {}
    git_commit: str | None = None
    servemake_version: str | None = None


class Measurement(Struct, kw_only=True):
    """One attempt at one point."""

    format: int = FORMAT
    deployment_key: str
    point: Point
    job: str
    measured_at: datetime
    records: Records
    faults: list[str] = []  # how the deployment differed from its recipe; any makes it invalid
    telemetry: Telemetry | None = None


class Phase(Struct, frozen=True, kw_only=True):
    kind: PhaseKind
    label: str = ""
    start: datetime
    end: datetime
    point: Point | None = None  # set once it has run to its end


class Diagnosis(Struct, frozen=True, kw_only=True):
    cause: str
    process: str | None = None
    log_lines: list[str] = []
    advice: str | None = None
    outlook: Literal["transient", "unknown", "recurs"] = "unknown"
    point: Point | None = None  # the one that was running


class JobRecord(Struct, kw_only=True):
    """What became of one launch. Host names, addresses, home paths and secrets are masked."""

    format: int = FORMAT
    id: str
    deployment_key: str
    state: Literal["queued", "running", "finished", "failed"]
    submitted_at: datetime
    timeline: list[Phase] = []
    diagnosis: Diagnosis | None = None
    provenance: Provenance = Provenance()


class RecipeRecord(Struct, frozen=True, kw_only=True):
    """A recipe variant as it was when it was launched."""

    format: int = FORMAT
    selector: str  # path[:variant], as recipes= takes it
    name: str
    deployment: Deployment
    points: tuple[Point, ...]
    recorded_at: datetime
    key_without_site: str | None = None  # lets a reader with no site file tell that it is current

"""Defines the files of results/measurements/: attempts, job records and recipe records."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from servemake.formats.deployment import Deployment
from servemake.formats.points import Point
from servemake.formats.records import Records, Telemetry
from servemake.formats.version import FORMAT

Conditions = dict[str, str]
# By role and then by quantity, the means over equal parts of a point's time.
RoleSeries = dict[str, dict[str, list[float]]]

# The kind of prompt text is a condition. Attempts that do not record it sent three-letter words.
PROMPTS, FEW_WORDS = "prompts", "three-letter words"

PhaseKind = Literal["queue", "start-up", "load", "point", "idle", "teardown"]


def known_at(point: Point, recorded: Conditions) -> Conditions:
    """Returns the conditions of an attempt, with the kind of prompts if it sent a load."""
    return {PROMPTS: FEW_WORDS} | recorded if point.sent_load else recorded


class Provenance(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Provenance is what a job really ran with. A value that is None or absent is unknown."""

    image_digest: str | None = None
    model_revision: str | None = None
    observed_gpu: str | None = None
    engine_versions: dict[str, str] = {}
    simulated: bool = False  # the endpoint answered as the simulator does
    inputs: dict[str, str] = {}  # the other conditions: files, driver, site settings
    circumstances: dict[str, str] = {}  # such as the partition; these make nothing stale
    git_commit: str | None = None
    servemake_version: str | None = None

    @property
    def conditions(self) -> Conditions:
        named = {"model": self.model_revision, "GPU": self.observed_gpu}
        if self.image_digest:
            # Each runtime has its own kind of digest for one image, and only like kinds compare.
            kind, _, digest = self.image_digest.rpartition(":")
            named[f"image {kind}".strip()] = digest
        named |= {f"{engine} version": text for engine, text in self.engine_versions.items()}
        return {name: value for name, value in named.items() if value} | self.inputs


class Measurement(Struct, kw_only=True):
    """A measurement is one attempt at one point."""

    format: int = FORMAT
    deployment_key: str
    point: Point
    job: str
    measured_at: datetime
    records: Records
    faults: list[str] = []  # how the deployment differed from its recipe; any makes it invalid
    telemetry: Telemetry | None = None
    role_series: RoleSeries = {}
    provenance: Provenance | None = None  # format 1 has it only in the job's record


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
    """Tells how one launch went. Host names, addresses, home paths and secrets are masked."""

    format: int = FORMAT
    id: str
    deployment_key: str
    state: Literal["queued", "running", "finished", "failed", "cancelled"]
    submitted_at: datetime
    timeline: list[Phase] = []
    diagnosis: Diagnosis | None = None
    provenance: Provenance = Provenance()
    asked: tuple[Point, ...] = ()
    partition: str | None = None  # as requested: "" is the default one, and None is unknown
    rerun_at: datetime | None = None  # when the rerun that it serves was first asked for

    @property
    def is_open(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def held_s(self) -> float:
        """For how long it has held its nodes."""
        return sum((p.end - p.start).total_seconds() for p in self.timeline if p.kind != "queue")


class Reproduction(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Holds all that a reader needs to run a recipe again. Private values are masked."""

    recipe: str  # as YAML, with the site's defaults and with what the config and the call added
    masked: tuple[str, ...] = ()  # the keys that the reader has to fill in
    files: tuple[str, ...] = ()  # the names of its setup script and its dataset
    config: dict[str, str] = {}  # the values for --config that no recipe can hold
    commands: dict[str, str] = {}  # by process


class RecipeRecord(Struct, frozen=True, kw_only=True):
    """Records a recipe variant as it was when it was launched."""

    format: int = FORMAT
    selector: str  # path[:variant], as recipes= takes it
    name: str
    deployment: Deployment
    points: tuple[Point, ...]
    recorded_at: datetime
    key_without_site: str | None = None  # lets a reader with no site file tell that it is current
    partition: str | None = None
    is_candidate: bool = False  # a tuning chose its points, so no others count as missing
    image_given: str | None = None  # by image=, in place of the recipe's own
    reproduction: Reproduction | None = None

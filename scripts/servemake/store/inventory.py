"""Lists what a study has to show. The tables, plots and report are made from it."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from servemake.formats.deployment import Deployment
from servemake.formats.points import Point
from servemake.formats.results import Conditions, Diagnosis, JobRecord, Reproduction
from servemake.formats.tuning import Tuning


class StoredPoint(Struct, frozen=True, kw_only=True):
    key: str
    file: str  # of the attempt that counts, relative to results/
    attempts: int


class Crash(Struct, frozen=True, kw_only=True):
    """A point has no numbers, because its latest attempt ended the job."""

    point: Point
    diagnosis: Diagnosis
    at: datetime


class Version(Struct, frozen=True, kw_only=True):
    """A version is one run of a recipe: a deployment and its points, under equal conditions."""

    deployment: Deployment
    asked: tuple[Point, ...]
    points: list[StoredPoint]
    jobs: list[JobRecord]  # oldest first
    conditions: Conditions = {}
    crashes: list[Crash] = []
    reproductions: tuple[Reproduction, ...] = ()  # one for each of its recipes


class Entry(Struct, frozen=True, kw_only=True):
    """An entry is one recipe on one cluster."""

    name: str  # recipes share it only if they are one deployment, or one recipe on two clusters
    selector: str
    state: Literal["fresh", "stale", "incomplete", "failed"]
    reasons: list[str]  # why it is not fresh, such as "decode max-num-seqs 256 -> 512"
    outdated: bool  # the points shown describe an earlier version of the recipe
    shown: Version
    history: list[Version]  # the other measured versions, oldest first
    failure: JobRecord | None = None
    cluster: str = ""


class PastAttempt(Struct, frozen=True, kw_only=True):
    """A past attempt is one try at one point. It has either a file or a failure."""

    recipe: str
    deployment_key: str
    job: str
    at: datetime
    conditions: Conditions  # with the circumstances, such as the partition
    file: str | None = None
    point: Point | None = None  # of a failure; None if the job was asked for no point
    failure: str | None = None
    is_current: bool = False


class Inventory(Struct, frozen=True, kw_only=True):
    entries: list[Entry]
    imports: list[str] = []  # files relative to results/
    rehearsal: bool = False
    attempts: list[PastAttempt] = []  # every one that was ever made, oldest first
    deployments: dict[str, Deployment] = {}  # those of the attempts, by key
    metrics: dict[str, list[str]] = {}  # the attempts' files, by the name of their metrics file
    tunings: list[Tuning] = []
    may_write: bool = True  # false while the graph is built, which changes no file

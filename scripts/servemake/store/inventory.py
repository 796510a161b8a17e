"""What a study has to show: the input of metrics, plots and report."""

from typing import Literal

from msgspec import Struct

from servemake.formats.deployment import Deployment
from servemake.formats.points import Point
from servemake.formats.results import JobRecord


class StoredPoint(Struct, frozen=True, kw_only=True):
    key: str
    file: str  # of the attempt that counts, relative to results/
    attempts: int


class Version(Struct, frozen=True, kw_only=True):
    """One deployment that a recipe has described, with what was measured on it."""

    deployment: Deployment
    asked: tuple[Point, ...]
    points: list[StoredPoint]
    jobs: list[JobRecord]  # oldest first


class Entry(Struct, frozen=True, kw_only=True):
    name: str  # unique in the study
    selector: str
    state: Literal["fresh", "stale", "incomplete", "failed"]
    reasons: list[str]  # why it is not fresh, such as "decode max-num-seqs 256 -> 512"
    outdated: bool  # the points shown describe an earlier version of the recipe
    shown: Version
    history: list[Version]  # other measured versions, oldest first
    failure: JobRecord | None = None


class Inventory(Struct, frozen=True, kw_only=True):
    entries: list[Entry]
    imports: list[str] = []  # files relative to results/
    rehearsal: bool = False

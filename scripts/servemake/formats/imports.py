"""Defines the files of results/imports/. None means that the source lacks a value."""

from datetime import datetime

from msgspec import Struct

from servemake.formats.version import FORMAT


class Setup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A setup describes the measured deployment, as far as any tool's files tell of one."""

    model: str | None = None
    gpus: int | None = None
    prefill_gpus: int | None = None
    decode_gpus: int | None = None
    topology: str | None = None
    gpu_type: str | None = None
    engine: str | None = None
    precision: str | None = None
    speculative: str | None = None
    image: str | None = None
    simulated: bool = False


class ImportedPoint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    setup: Setup
    isl: int | None = None  # as asked for; the measured means are among the values
    osl: int | None = None
    range_ratio: float | None = None
    dataset: str | None = None
    concurrency: int | None = None
    rate: float | None = None
    measured_at: datetime | None = None
    values: dict[str, float] = {}  # under the names and in the units of points.csv
    faults: list[str] = []
    labels: dict[str, str] = {}  # whatever else the file tells runs apart by
    repeat: int = 0  # if the file numbers the runs of one point


class Score(Struct, frozen=True, kw_only=True, omit_defaults=True):
    task: str
    metric: str
    value: float
    stderr: float | None = None
    samples: int | None = None
    model: str | None = None


class ImportedFile(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    tool: str
    digest: str  # of the content, so that importing a file again replaces it
    folder: str = ""  # a hash: it tells sweeps apart without naming a path
    name: str | None = None  # given by the user
    given: Setup = Setup()  # by the user too, and already part of the points
    deployment_key: str | None = None  # what `name` stood for then; its scores gate that one
    points: list[ImportedPoint] = []
    scores: list[Score] = []

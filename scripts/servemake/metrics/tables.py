"""Defines a study as plain data, from which plots, report, comparisons and exports are made."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from servemake.formats.deployment import Deployment
from servemake.formats.imports import Setup
from servemake.formats.points import Point
from servemake.formats.results import Diagnosis, JobRecord, Provenance, Reproduction
from servemake.formats.tuning import Tuning
from servemake.metrics.wording import counted

THROUGHPUT = "total_tok_s_per_gpu"
# A column with this prefix leaves out the ramp-up and the drain. Only own loads have these.
STEADY = "steady_"
INTERACTIVITY = "interactivity_tok_s"
QUANTILES = (1, 5, 10, 25, 50, 75, 90, 95, 99)

OWN_CLIENT = "servemake"


class _Data(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Workload(_Data, frozen=True, kw_only=True):
    isl: int | None = None
    osl: int | None = None
    range_ratio: float | None = None
    detail: str = ""  # whatever else makes it other work, such as a dataset
    measured: bool = False  # the lengths are means, as the source does not tell what was asked

    @property
    def label(self) -> str:
        parts = [self.detail] if self.detail else []
        if self.isl and self.osl:
            about = "about " if self.measured else ""
            parts.insert(0, f"{about}{self.isl:,} in / {self.osl:,} out")
        if self.range_ratio not in (None, 1.0):
            parts.append(f"range ratio {self.range_ratio:g}")
        return ", ".join(parts) or "lengths not stated"


Place = tuple[Workload, tuple[int, float]]  # a workload, with a concurrency and a rate


class Course(Struct, frozen=True, array_like=True):
    """A course sketches one quantity over the time of a point."""

    levels: str  # a digit for each step, from 0 for nothing to 7 for the top of its scale
    peak: float


Courses = dict[str, dict[str, Course]]  # by role, then by quantity


class Row(_Data, frozen=True, kw_only=True):
    """A row is one attempt at a point, or the mean of the point's repeats."""

    workload: Workload
    isl: int | None = None
    osl: int | None = None
    concurrency: int | None = None
    rate: float | None = None
    status: Literal["valid", "unverified", "invalid", "failed"]  # failed: the deployment crashed
    reason: str = ""
    unchecked: tuple[str, ...] = ()  # the checks that could not be made
    values: dict[str, float] = {}  # by column; what is unknown is absent
    quantiles: dict[str, list[float]] = {}  # by latency, at QUANTILES
    courses: Courses = {}
    slos: dict[str, bool] = {}  # by label; absent where the source cannot tell
    goodput: dict[str, float] = {}  # requests/s, by SLO label
    repeat: int = 0
    repeats: int = 1
    client: str = ""  # the tool that sent the load
    margins: dict[str, float] = {}  # half the 95% confidence interval, by column
    attempts: int | None = None
    measured_at: str | None = None

    @property
    def is_usable(self) -> bool:
        return self.status in ("valid", "unverified")

    @property
    def place(self) -> Place:
        """Rows with the same place are repeats, or counterparts in a comparison."""
        return self.workload, self.load

    @property
    def load(self) -> tuple[int, float]:
        return self.concurrency or 0, self.rate or 0.0

    @property
    def load_label(self) -> str:
        concurrency = [f"concurrency {self.concurrency:,}"] if self.concurrency else []
        rate = [f"{self.rate:.4g} requests/s"] if self.rate else []
        if concurrency or rate or self.status != "failed":
            return " and ".join(concurrency + rate) or "unlimited load"
        return self.workload.detail  # the label of a point that is no load


class Cell(_Data, frozen=True, kw_only=True):
    """A cell is one request of the needle grid."""

    length: int
    depth: int
    state: Literal["found", "missed", "failed"]
    detail: str = ""


class Grade(_Data, frozen=True, kw_only=True):
    """A grade is one accuracy score, with the threshold that it must reach."""

    task: str
    metric: str = ""
    setting: str = ""  # runs that differ in it are no repeats of each other
    value: float | None = None  # None: the run failed
    stderr: float | None = None
    samples: int = 0
    repeats: int = 1
    margin: float | None = None  # half the 95% confidence interval across repeats
    threshold: float | None = None
    remark: str = ""

    @property
    def passes(self) -> bool | None:
        return (
            None if self.value is None or self.threshold is None else self.value >= self.threshold
        )


class LongestInput(_Data, frozen=True, kw_only=True):
    concurrency: int
    slo: str
    isl: int  # 0 if even the shortest input misses the SLO
    tolerance: float


class SearchResult(_Data, frozen=True, kw_only=True):
    workload: Workload
    text: str = ""
    goal: str = ""
    answers: list[Place] = []  # of the points that it found
    probed: list[int] = []  # the concurrencies that it tried and kept no point of
    longest_input: LongestInput | None = None  # if it varied the input length

    def covers(self, row: Row) -> bool:
        """Tells whether the search may have chosen this point."""
        if not self.longest_input:
            return row.workload == self.workload
        is_alike = replace(row.workload, isl=self.workload.isl) == self.workload
        return is_alike and row.concurrency == self.longest_input.concurrency


class Outcome(_Data, frozen=True, kw_only=True):
    """An outcome is all that one stored file adds to its deployment."""

    label: str = ""  # of its point
    reason: str = ""  # why the attempt is invalid
    rows: list[Row] = []
    remarks: list[str] = []
    cells: list[Cell] = []
    grades: list[Grade] = []
    searches: list[SearchResult] = []


class Series(_Data, frozen=True, kw_only=True):
    """A series is one deployment on one cluster, with all that is known about it."""

    name: str  # unique in the study: it adds the cluster or the version where that is needed
    setup: Setup
    cluster: str = ""
    conditions: dict[str, str] = {}
    rows: list[Row] = []
    unmeasured: list[Row] = []  # the loads that its recipe asks for and that have no attempt
    remarks: list[str] = []
    cells: list[Cell] = []
    grades: list[Grade] = []
    searches: list[SearchResult] = []
    disqualified: str = ""  # why none of its points may be ranked
    faked: bool = False  # its recipe skips or simulates some of the work
    imported_from: str = ""  # the tool
    selectors: tuple[str, ...] = ()  # of its recipes, which differ only in their workload
    deployment: Deployment | None = None  # masked, so its own key may not be the stored one
    key: str = ""  # the stored key of the deployment
    asked: tuple[Point, ...] = ()
    reproductions: tuple[Reproduction, ...] = ()  # one for each recipe whose record has one
    state: str = "fresh"
    reasons: list[str] = []
    stale: bool = False
    jobs: list[JobRecord] = []
    failure: JobRecord | None = None
    provenance: Provenance = Provenance()
    history: list["Series"] = []  # oldest first

    @property
    def recipe(self) -> str:
        """Returns its name without the version and the cluster."""
        name = self.name if self.imported_from else re.sub(r"~\d+$", "", self.name)
        return name.removesuffix(f"@{self.cluster}") if self.cluster else name

    @property
    def identity(self) -> tuple[str, str]:
        """Recipes that differ only in their workload are one deployment, with one identity."""
        return self.key or self.name, self.cluster

    @property
    def failure_text(self) -> str:
        """Says why its latest job failed. It is empty if the job did not."""
        if not (diagnosis := self.failure and self.failure.diagnosis):
            has_failed = self.failure or self.state == "failed"
            return ("; ".join(self.reasons) or "Its job left no diagnosis.") if has_failed else ""
        return explained(diagnosis)

    @property
    def crashes(self) -> list[str]:
        failed = (row for row in self.rows if row.status == "failed")
        return [f"It crashed at {text}" for text in by_cause(failed)]

    @property
    def model(self) -> str:
        return self.setup.model or "model not stated"

    @property
    def model_key(self) -> str:
        """Tools name one model with and without its owner."""
        return self.model.rpartition("/")[2].casefold()

    @property
    def device(self) -> str:
        """Names what `setup.gpus` counts. A recipe for CPUs places its workers as if on GPUs."""
        return "CPU slot" if (self.setup.gpu_type or "").lower() == "cpu" else "GPU"

    @property
    def hardware(self) -> str:
        """Counts its devices in words, such as "8 H200 GPUs"."""
        kind = (self.setup.gpu_type or "").upper() if self.device == "GPU" else ""
        kind = "" if kind == "SIMULATED" else kind  # its tag says so
        words = self.setup.gpus, kind, self.device + "s" * (self.setup.gpus != 1)
        return " ".join(str(word) for word in words if word) if self.setup.gpus else ""

    @property
    def date(self) -> str:
        return max((row.measured_at or "" for row in self.rows), default="")[:10]

    @property
    def tags(self) -> list[str]:
        """Lists what a reader must know beside any of its numbers."""
        applies = {
            "simulated": self.setup.simulated,
            "imported": self.imported_from,
            "stale": self.stale,
            "disqualified": self.disqualified,
            "faked work": self.faked,
        }
        clients = () if self.imported_from else sorted({row.client for row in self.rows})
        applies |= {f"{name}'s client": name not in ("", OWN_CLIENT) for name in clients}
        return [tag for tag, present in applies.items() if present]

    def matches(self, glob: str) -> bool:
        names = (self.name, self.recipe, *self.selectors, self.setup.topology or "")
        return any(name == glob or (name and fnmatchcase(name, glob)) for name in names)


class Tables(_Data, frozen=True, kw_only=True):
    series: list[Series]  # in the order of their first measurement, which fixes their colours
    hidden: int = 0
    rehearsal: bool = False
    tunings: list[Tuning] = []


def explained(diagnosis: Diagnosis) -> str:
    """Returns the cause, with the log's last line where the cause is only an exit status."""
    lines = [line.strip() for line in diagnosis.log_lines if line.strip()]
    if lines and "exited with status" in diagnosis.cause:
        return f"{diagnosis.cause} Its log ends: {lines[-1][:200]}"
    return diagnosis.cause


def by_cause(rows: Iterable[Row], with_workload: bool = False) -> Iterator[str]:
    """Yields "LOADS: REASON" once for each reason, since one fault often ends many points."""
    loads: dict[str, dict[str, None]] = defaultdict(dict)
    for row in rows:
        loads[row.reason][row.load_label + f" ({row.workload.label})" * with_workload] = None
    for reason, (first, *others) in loads.items():
        more = f" and {counted(len(others), 'more load')}" if others else ""
        yield f"{first}{more}: {reason.rstrip('.')}."

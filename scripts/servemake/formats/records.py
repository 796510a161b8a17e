"""The raw outcome of each kind of point."""

from typing import Literal

from msgspec import Struct

from servemake.formats.imports import ImportedPoint, Score

# Who put the chat template around the prompts.
Template = Literal["none", "jinja", "model encoder", "chat endpoint"]
GIVEN_UP = "it could no longer meet its SLO"  # why a search's point was stopped
STALL = "no token on any stream"


class _Records(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    pass


class ClientHealth(Struct, frozen=True, kw_only=True):
    """What the load client saw of itself."""

    processes: int
    cpu_s: float
    events: int
    peak_concurrency: int
    send_lag_mean_s: float  # from when a request could leave until it left
    send_lag_p99_s: float
    read_lag_p99_s: float  # how much too late a token may have been timed


class LoadRecords(_Records, kw_only=True, tag="load"):
    """One entry in each list for each measured request. Times are seconds from the start."""

    sent_s: list[float]
    first_token_s: list[float | None]
    last_token_s: list[float | None]
    prompt_tokens: list[int | None]
    output_tokens: list[int]
    asked_prompt_tokens: list[int]  # 0 where the workload does not set the length
    asked_output_tokens: list[int]
    errors: list[str | None]
    client: ClientHealth | None = None
    template: Template = "none"
    counted_by: Literal["tokenizer", "server"] = "tokenizer"  # what the prompts were sized with
    warmup_failed: int = 0
    stopped: str | None = None  # why some requests were never sent
    started_unix_s: float | None = None
    event_gaps_us: dict[int, int] = {}  # gap -> count, on a sample of the streams


def stall_in(records: LoadRecords) -> str | None:
    """The words for it, if the server stopped sending tokens."""
    return next(
        (text for text in (records.stopped, *records.errors) if STALL in (text or "")), None
    )


class CommandRecords(_Records, kw_only=True, tag="command"):
    exit_status: int
    duration_s: float
    files: list[str]  # relative to results/
    # The job reads these from the files, which git ignores. Older records have only `files`.
    points: list[ImportedPoint] = []
    scores: list[Score] = []


class NeedleRecords(_Records, kw_only=True, tag="needle"):
    needle: str
    answer: str = ""
    prompt_tokens: int | None = None
    duration_s: float = 0
    error: str | None = None  # the request failed, which is not a wrong answer

    @property
    def found(self) -> bool:
        return self.needle in self.answer.replace(",", "")


class EvalRecords(_Records, kw_only=True, tag="eval"):
    scores: dict[str, tuple[float, float | None]] = {}  # metric: value and standard error
    marks: dict[str, list[float]] = {}  # metric: each question's
    samples: int = 0
    empty_answers: int = 0
    version: str = ""  # lm-eval's
    duration_s: float = 0
    error: str | None = None


class SearchRecords(_Records, kw_only=True, tag="search"):
    found: list[int]  # the concurrencies that answer it; each has a full-length point
    ended_by: Literal["tolerance", "highest", "lowest", "invalid"] = "tolerance"
    # Concurrency, requests a slot and seconds, of probes and of points that were given up.
    probes: list[tuple[int, int, float]] = []
    measured: int = 0  # full-length points
    reused: int = 0


class ProfileRecords(_Records, kw_only=True, tag="profile"):
    files: list[str]  # relative to results/
    error: str | None = None


Records = (
    LoadRecords | CommandRecords | NeedleRecords | EvalRecords | SearchRecords | ProfileRecords
)


class Telemetry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What engines and GPUs told during a point. What they do not tell is absent."""

    engine: dict[str, float] = {}
    watts: list[float] = []  # of all its GPUs, as means over equal parts of the measured time
    gpus: int = 0
    unchecked: list[str] = []  # the checks that could not be made, each with its reason

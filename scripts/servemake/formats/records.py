"""Records hold the raw outcome of a point. Each kind of point has its own."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from servemake.formats.imports import ImportedPoint, Score

# Who put the chat template around the prompts.
Template = Literal["none", "jinja", "model encoder", "chat endpoint"]
GIVEN_UP = "it could no longer meet its SLO"  # why a search's point was stopped
STALL = "no token on any stream"


class _Records(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    @property
    def failures(self) -> list[str]:
        """Lists the error of each request or command that failed."""
        return []

    @property
    def was_cut_short(self) -> bool:
        return False

    @property
    def stall(self) -> str | None:
        """Returns the error message if the server stopped sending tokens."""
        return None

    @property
    def result(self) -> str:
        """Sums up the outcome in a few words, for the job's progress line."""
        return "done"

    def mask_errors(self, mask: Callable[[str], str]) -> None:
        """Replaces each error text by what `mask` makes of it, before the records are stored."""


class _OneTry(_Records, kw_only=True):
    """Serves the kinds of point that fail or succeed as a whole."""

    error: str | None = None

    @property
    def failures(self) -> list[str]:
        return [self.error] if self.error else []

    def mask_errors(self, mask: Callable[[str], str]) -> None:
        self.error = self.error and mask(self.error)


class ClientHealth(Struct, frozen=True, kw_only=True):
    """The load client measures itself, so that its own lag can void a point."""

    processes: int
    cpu_s: float
    events: int
    peak_concurrency: int
    send_lag_mean_s: float  # from when a request could leave until it left
    send_lag_p99_s: float
    read_lag_p99_s: float  # how much too late a token may have been timed


class LoadRecords(_Records, kw_only=True, tag="load"):
    """Each list has one entry for each measured request. Times are seconds from the start."""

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
    first_event_tokens: list[int] = []  # empty if each first event had one token
    cached_tokens: int | None = None  # of all prompts, as the server's usage tells
    reusable_tokens: int | None = None  # those that one endless prefix cache would have held

    @property
    def failures(self) -> list[str]:
        stopped = None if self.stopped == GIVEN_UP else self.stopped
        return list(filter(None, self.errors)) or list(filter(None, [stopped]))

    @property
    def was_cut_short(self) -> bool:
        return bool(self.stopped)

    @property
    def stall(self) -> str | None:
        return next((text for text in (self.stopped, *self.errors) if STALL in (text or "")), None)

    @property
    def result(self) -> str:
        return f"stopped, as {self.stopped}" if self.stopped else "done"

    def mask_errors(self, mask: Callable[[str], str]) -> None:
        masked = {error: error and mask(error) for error in set(self.errors)}
        self.errors = [masked[error] for error in self.errors]


class CommandRecords(_Records, kw_only=True, tag="command"):
    exit_status: int
    duration_s: float
    files: list[str]  # relative to results/
    # The job reads these from the files, which git ignores. Older records have only `files`.
    points: list[ImportedPoint] = []
    scores: list[Score] = []
    client: str = ""  # the tool that measured the points

    @property
    def failures(self) -> list[str]:
        return [f"the command exited with status {self.exit_status}"] if self.exit_status else []


class NeedleRecords(_OneTry, kw_only=True, tag="needle"):
    """An error means that the request failed, which is not the same as a wrong answer."""

    needle: str
    answer: str = ""
    prompt_tokens: int | None = None
    duration_s: float = 0

    @property
    def found(self) -> bool:
        return self.needle in self.answer.replace(",", "")

    @property
    def result(self) -> str:
        return "found" if self.found else "MISSED"


class EvalRecords(_OneTry, kw_only=True, tag="eval"):
    scores: dict[str, tuple[float, float | None]] = {}  # metric: value and standard error
    marks: dict[str, list[float]] = {}  # metric: each question's
    samples: int = 0
    empty_answers: int = 0
    version: str = ""  # lm-eval's
    duration_s: float = 0

    @property
    def result(self) -> str:
        scores = (f"{name} {value:.3f}" for name, (value, _) in self.scores.items())
        return "; ".join(scores) or "done"


class SearchRecords(_Records, kw_only=True, tag="search"):
    found: list[int]  # the levels that answer it; each has a full-length point
    ended_by: Literal["tolerance", "highest", "lowest", "invalid"] = "tolerance"
    # Level, requests a slot and seconds, of probes and of points that were given up.
    probes: list[tuple[int, int, float]] = []
    measured: int = 0  # full-length points
    reused: int = 0


class ProfileRecords(_OneTry, kw_only=True, tag="profile"):
    files: list[str]  # relative to results/


Records = (
    LoadRecords | CommandRecords | NeedleRecords | EvalRecords | SearchRecords | ProfileRecords
)


class Telemetry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Holds what engines and GPUs reported during a point. Unreported figures are absent."""

    engine: dict[str, float] = {}
    watts: list[float] = []  # of all its GPUs, as means over equal parts of the measured time
    gpus: int = 0
    unchecked: list[str] = []  # the checks that could not be made, each with its reason

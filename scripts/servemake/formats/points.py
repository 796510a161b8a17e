"""Defines the kinds of point that can be measured on a running deployment.

Keys leave out fields at their default, so a new field keeps stored points fresh. Changing a
default, or how a point is measured, needs a new METHOD_VERSION.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

METHOD_VERSION = 1
CONTEXT_MARGIN = 16  # engines keep a few tokens of the context back, as for a draft

Limits = tuple[tuple[str, int, float], ...]  # latency, percentile, milliseconds


class _Point(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    @property
    def sent_load(self) -> "Load | None":
        """Returns the load that our own client sends for this point, if it sends any."""
        return None

    @property
    def uses_chat(self) -> bool:
        """Tells whether the point's requests always go to the chat endpoint."""
        return bool(self.sent_load and (self.sent_load.chat_endpoint or self.sent_load.turns > 1))


class Load(_Point, frozen=True, kw_only=True, tag="load"):
    isl: int
    osl: int
    concurrency: int
    requests: int
    warmup: int = 0
    range_ratio: float = 1.0
    seed: int = 0
    rate: float | None = None
    arrivals: Literal["poisson", "constant", "gamma"] = "poisson"
    burstiness: float = 1.0
    chat_template: bool = False
    chat_endpoint: bool = False
    custom_tokenizer: str | None = None
    reuse_connections: bool = False
    dataset: str | None = None
    repeat: int = 0
    warmup_rate: float | None = None  # requests/s; None is the point's own rate
    open_loop: bool = False  # with a rate: waiting for a free slot counts as latency
    ignore_eos: bool = True
    prefix_tokens: int = 0  # the part of isl that all prompts share
    turns: int = 1  # requests per conversation
    trace: str | None = None  # a file of recorded lengths and times
    data_digest: str | None = None  # of the dataset or trace, so that an edit makes it stale
    trace_speed: float | None = None  # None ignores the trace's timestamps
    repeat_prompts: bool = False  # the same prompts in warm-up and in every point
    # How to read the trace. None is what the file itself suggests.
    trace_block_tokens: int | None = None
    trace_time_unit: Literal["ms", "s"] | None = None
    trace_lengths: Literal["whole", "new"] | None = None  # what a later turn's input_length counts

    @property
    def sent_load(self) -> "Load":
        return self

    def is_as_heavy_as(self, other: "Load") -> bool:
        sizes = ("isl", "osl", "concurrency")
        return all(getattr(self, size) >= getattr(other, size) for size in sizes)

    @property
    def shares_prefixes(self) -> bool:
        """Tells whether its prompts may begin alike for long enough to matter to a router."""
        is_mostly_template = (self.chat_template or self.uses_chat) and self.isl < 256
        is_shared = self.prefix_tokens or self.turns > 1 or self.repeat_prompts
        return bool(is_shared or is_mostly_template or self.dataset or self.trace)


class Command(_Point, frozen=True, kw_only=True, tag="command"):
    """Runs an external harness once, as the plan's client process."""

    benchmark_type: str
    settings: dict[str, str]

    @property
    def level(self) -> int | None:
        """Returns the concurrency, for a harness that runs once for each concurrency."""
        is_single = self.benchmark_type in ("aiperf", "inferencex")
        return int(self.settings["concurrency"]) if is_single else None

    def __hash__(self) -> int:
        return hash((self.benchmark_type, frozenset(self.settings.items())))


class Aiperf(Command, frozen=True, kw_only=True, tag="aiperf"):
    """Runs aiperf once, on the machine where our own client runs."""

    arguments: tuple[str, ...] = ()
    trace: str | None = None  # a file or a folder
    data_digest: str | None = None

    def __hash__(self) -> int:
        return hash((frozenset(self.settings.items()), self.arguments))


class Needle(_Point, frozen=True, kw_only=True, tag="needle"):
    """A needle is one cell of the needle-in-a-haystack grid."""

    length: int  # of the prompt, in tokens
    depth: int  # percent
    chat: bool = False
    pause_s: float = 0

    @property
    def uses_chat(self) -> bool:
        return self.chat

    @property
    def answer_tokens(self) -> int:
        return 1024 if self.chat else 24  # in a chat, a model may think first


class Eval(_Point, frozen=True, kw_only=True, tag="eval"):
    """Runs an lm-eval task once."""

    task: str  # a name, or a YAML file
    max_tokens: int
    threads: int = 64
    limit: int | None = None
    shots: int | None = None
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    repeat: int = 0
    dataset: str | None = None  # GSM8K's folder; None is the hub
    data_digest: str | None = None  # of that, or of the task's file
    rehearsed: bool = False  # one chat request stands in for lm-eval

    @property
    def uses_chat(self) -> bool:
        return True


class Search(_Point, frozen=True, kw_only=True, tag="search"):
    """A search chooses levels as it goes. Its full-length points are stored as Loads.

    A level is a concurrency, or an input length if the goal is `length`.
    """

    load: Load  # at any level; `requests` and `warmup` count per slot
    goal: Literal["slo", "frontier", "length"] = "slo"
    limits: Limits = ()
    tolerance: float = 0.05
    lowest: int = 1
    highest: int = 8192
    min_requests: int = 0
    fixed_warmup: int | None = None
    repeats: int = 1  # of what it finds

    @property
    def sent_load(self) -> Load:
        return self.load

    @property
    def axis(self) -> Literal["concurrency", "isl"]:
        return "isl" if self.goal == "length" else "concurrency"

    def level_of(self, point: Load) -> int:
        return point.isl if self.axis == "isl" else point.concurrency

    def at(self, level: int, repeat: int = 0) -> Load:
        concurrency = self.load.concurrency if self.axis == "isl" else level
        warmup = concurrency * self.load.warmup if self.fixed_warmup is None else self.fixed_warmup
        return replace(
            self.load,
            isl=level if self.axis == "isl" else self.load.isl,
            concurrency=concurrency,
            requests=max(concurrency * self.load.requests, self.min_requests),
            warmup=warmup,
            repeat=repeat,
        )

    def covers(self, point: "Point | None") -> bool:
        return isinstance(point, Load) and point == self.at(self.level_of(point), point.repeat)

    def within(self, context: int | None) -> "Search":
        """Returns the search without the input lengths that this context has no room for."""
        if self.axis != "isl" or not context:
            return self
        room = longest_input(context, self.load.osl, self.load.turns)
        return replace(self, highest=max(min(self.highest, room), self.lowest))


def longest_input(context: int, osl: int, turns: int) -> int:
    return (context - CONTEXT_MARGIN) // turns - osl


class Profile(_Point, frozen=True, kw_only=True, tag="profile"):
    """A profile sends load under a profiler. It leaves traces, and no numbers."""

    load: Load
    profiler: str
    # The role, index, first step and last step of each worker that is told to start.
    workers: tuple[tuple[str, int, int, int], ...] = ()
    ends_after_s: int | None = None  # a time window's end, counted from the workers' start

    @property
    def sent_load(self) -> Load:
        return self.load


Point = Load | Command | Aiperf | Needle | Eval | Search | Profile

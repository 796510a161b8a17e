"""What can be measured on a running deployment.

Keys leave out fields at their default, so a new field keeps stored points fresh. Changing a
default, or how a point is measured, needs a new METHOD_VERSION.
"""

from typing import Literal

from msgspec import Struct

METHOD_VERSION = 1


class _Point(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    pass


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
    trace: str | None = None  # a file in Mooncake's format
    data_digest: str | None = None  # of the dataset or trace, so that an edit makes it stale
    trace_speed: float | None = None  # None ignores the trace's timestamps
    repeat_prompts: bool = False  # the same prompts in warm-up and in every point


class Command(_Point, frozen=True, kw_only=True, tag="command"):
    """An external harness: the plan's client process. Its result files are kept."""

    benchmark_type: str
    settings: dict[str, str]

    def __hash__(self) -> int:
        return hash((self.benchmark_type, frozenset(self.settings.items())))


Point = Load | Command

"""Defines the keys of accuracy checks and searches, for a recipe's `benchmark` and the config."""

from typing import Annotated, Literal

from servemake.recipes.schema.site import doc
from servemake.recipes.schema.v2 import Section

MAX_NEEDLE_TOKENS = 10_000_000
MIN_ISL, DEFAULT_MAX_ISL, MAX_ISL = 128, 1_000_000, 10_000_000

Length = Annotated[int, doc("Prompt tokens.", ge=256, le=MAX_NEEDLE_TOKENS)]
Depth = Annotated[int, doc("Percent of the prompt that precedes the needle.", ge=0, le=100)]


class NeedleGrid(Section, frozen=True, kw_only=True):
    lengths: Annotated[
        tuple[Length, ...], doc("Default: 1K to 200K, as far as the context goes.", max_length=50)
    ] = ()
    depths: Annotated[
        tuple[Depth, ...], doc("Where the needle lies.", min_length=1, max_length=21)
    ] = (10, 50, 90)
    pause_s: Annotated[float, doc("A rest before each cell.", ge=0, le=3600)] = 0
    chat: Annotated[bool, doc("Asks through the chat endpoint.")] = False


class EvalTask(Section, frozen=True, kw_only=True):
    limit: Annotated[int, doc("Only the first so many questions.", ge=1)] | None = None
    shots: Annotated[int, doc("Worked examples. Default: the task's.", ge=0)] | None = None
    max_tokens: Annotated[int, doc("Per answer. Default: by the context.", ge=1)] | None = None
    concurrency: Annotated[int, doc("Requests in flight.", ge=1)] = 64


class Accuracy(Section, frozen=True, kw_only=True):
    needle: Annotated[bool | NeedleGrid, doc("Needle in a haystack.")] = False
    gsm8k: Annotated[bool | EvalTask, doc("GSM8K through lm-eval.")] = False
    tasks: Annotated[
        dict[str, bool | EvalTask], doc("Other lm-eval tasks, by name or by YAML file.")
    ] = {}
    coherence: Annotated[bool, doc("Stops a job whose model answers with garbage.")] = True


class SearchGoal(Section, frozen=True, kw_only=True):
    goal: Annotated[
        Literal["slo", "frontier", "length"],
        doc("An SLO's highest concurrency, the whole curve, or an SLO's longest input."),
    ] = "slo"
    slo: Annotated[str, doc("The name of one of the config's SLOs. Default: each of them.")] = ""
    tolerance: Annotated[float, doc("Relative to the result.", ge=0.005, le=0.5)] = 0.05
    min_concurrency: Annotated[int, doc("The lowest that is tried.", ge=1, le=1_000_000)] = 1
    max_concurrency: Annotated[int, doc("The highest that is tried.", ge=1, le=1_000_000)] = 8192
    min_isl: Annotated[int, doc("The shortest input that is tried.", ge=16, le=MAX_ISL)] = MIN_ISL
    max_isl: Annotated[
        int, doc("The longest input that is tried, if the context allows it.", ge=16, le=MAX_ISL)
    ] = DEFAULT_MAX_ISL

    def __post_init__(self) -> None:
        if self.min_concurrency > self.max_concurrency:
            raise ValueError("min_concurrency is above max_concurrency")
        if self.min_isl > self.max_isl:
            raise ValueError("min_isl is above max_isl")
        if self.goal == "length" and (self.min_concurrency, self.max_concurrency) != (1, 8192):
            raise ValueError("the goal `length` is bounded by min_isl and max_isl only")
        if self.goal != "length" and (self.min_isl, self.max_isl) != (MIN_ISL, DEFAULT_MAX_ISL):
            raise ValueError("min_isl and max_isl need the goal `length`")

"""Defines the keys of `tune`, in a recipe and in the config."""

from typing import Annotated, Any, Literal

from servemake.recipes.schema.site import doc
from servemake.recipes.schema.v2 import Section

Choices = dict[str, Annotated[list[Any], doc("The values to try.", min_length=1)]]
Size = Annotated[int, doc("A count.", ge=1, le=1024)]
Goal = Annotated[
    Literal["throughput", "cost", "frontier"],
    doc("The most throughput per GPU or the least cost under an SLO, or the whole frontier."),
]
SloName = Annotated[str, doc("The name of one of the config's SLOs. Default: the first.")]
Tolerance = Annotated[
    float, doc("A gain below this share is not worth measuring.", ge=0.005, le=0.5)
]
SideBySide = Annotated[
    int, doc("Jobs at once. More end sooner, and use a little more GPU time.", ge=1, le=64)
]


class TuneGoal(Section, frozen=True, kw_only=True):
    goal: Goal = "throughput"
    slo: SloName = ""
    tolerance: Tolerance = 0.05
    side_by_side: SideBySide = 3


class TuneOverrides(Section, frozen=True, kw_only=True):
    """The config's `tune`. Each key that it gives wins over the recipe's."""

    goal: Goal | None = None
    slo: SloName | None = None
    tolerance: Tolerance | None = None
    side_by_side: SideBySide | None = None


class Tune(TuneGoal, frozen=True, kw_only=True):
    gpus: Annotated[int, doc("The most GPUs that one candidate may use.", ge=1, le=1024)]
    layouts: Annotated[
        list[Literal["aggregated", "disaggregated"]], doc("Default: both, given a frontend.")
    ] = []
    worker_gpus: Annotated[list[Size], doc("The sizes of a worker. Default: powers of two.")] = []
    parallelism: Annotated[
        list[Literal["tp", "tep", "dep"]],
        doc("Tensor parallel; with experts in parallel; with DP attention too. Default: by model."),
    ] = []
    workers: Annotated[
        list[Size], doc("The numbers of workers in a role. Default: every ratio up to 8 to 1.")
    ] = []
    flags: Annotated[Choices, doc("Flags of the aggregated and decode workers.")] = {}
    prefill_flags: Annotated[Choices, doc("Flags of the prefill workers.")] = {}

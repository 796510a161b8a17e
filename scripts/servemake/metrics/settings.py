"""Defines the config's settings for the report. Changing one never measures anything."""

from typing import Annotated

from msgspec import Struct

from servemake.recipes.schema.site import doc

Limit = Annotated[float, doc("An upper limit in milliseconds.", gt=0)] | None
Share = Annotated[float, doc("From 0 to 1.", ge=0, le=1)]
MAX_FAILED_FRACTION = 0.001
LATENCY_NAMES = {"ttft": "TTFT", "tpot": "TPOT", "e2e": "E2E"}
PERCENTILES = (50, 90, 95, 99)
_LIMIT_FIELDS = {
    f"{latency}_p{rank}_ms": (latency, rank) for latency in LATENCY_NAMES for rank in PERCENTILES
}


class Slo(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A point meets an SLO when it is within all of its limits."""

    name: Annotated[str, doc("Names its columns in points.csv. Default: its limits.")] = ""
    ttft_p50_ms: Limit = None
    ttft_p90_ms: Limit = None
    ttft_p95_ms: Limit = None
    ttft_p99_ms: Limit = None
    tpot_p50_ms: Limit = None
    tpot_p90_ms: Limit = None
    tpot_p95_ms: Limit = None
    tpot_p99_ms: Limit = None
    e2e_p50_ms: Limit = None
    e2e_p90_ms: Limit = None
    e2e_p95_ms: Limit = None
    e2e_p99_ms: Limit = None

    def __post_init__(self) -> None:
        if not self.limits:
            raise ValueError("An SLO needs at least one limit, such as tpot_p95_ms: 50")

    @property
    def limits(self) -> list[tuple[str, int, float]]:
        """Lists the latency, percentile and milliseconds of each limit."""
        return [(*of, ms) for field, of in _LIMIT_FIELDS.items() if (ms := getattr(self, field))]

    @property
    def terms(self) -> str:
        return " and ".join(
            f"{LATENCY_NAMES[latency]} p{percentile} ≤ "
            + (f"{limit / 1000:g} s" if limit >= 1000 else f"{limit:g} ms")
            for latency, percentile, limit in self.limits
        )

    @property
    def label(self) -> str:
        return self.name or self.terms


class Ladder(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    recipes: Annotated[
        tuple[str, ...],
        doc("Names, paths or topologies. Each is compared with the one before.", min_length=2),
    ]
    title: Annotated[str, doc("The heading in the report.")] = ""
    note: Annotated[str, doc("Markdown shown under the heading.")] = ""


class ReportSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    title: Annotated[str, doc("The report's heading.")] = "Serving performance"
    notes: Annotated[str, doc("Your own notes for the report, in Markdown.")] = ""
    slos: Annotated[
        tuple[Slo, ...], doc("Latency targets. The report names the best deployment under each.")
    ] = (Slo(name="default", ttft_p95_ms=10_000.0, tpot_p95_ms=50.0),)
    prices: Annotated[
        dict[str, Annotated[float, doc("Per GPU-hour.", gt=0)]],
        doc("The price of a GPU-hour, by GPU type or glob. Without one, no cost is shown."),
    ] = {}
    currency: Annotated[str, doc("The sign of the prices' currency.")] = "$"
    comparisons: Annotated[
        tuple[Ladder, ...], doc("Before and after, or ladders such as eager, CUDA graph, MTP.")
    ] = ()
    thresholds: Annotated[
        dict[str, Share | dict[str, Share]],
        doc("The least score for `needle` or a task: one number, or one for each model glob."),
    ] = {}
    noise_percent: Annotated[
        float, doc("Without repeats, the percent by which two runs may differ.", ge=0)
    ] = 3.0
    hide: Annotated[
        tuple[str, ...], doc("Globs of names, paths or topologies to leave out of the report.")
    ] = ()
    max_failed_fraction: Annotated[
        float, doc("A point with a larger share of failed requests is invalid.", ge=0, le=1)
    ] = MAX_FAILED_FRACTION

    @property
    def for_metrics(self) -> object:
        """Holds the settings that a point's own metrics and verdict depend on."""
        return self.slos, self.max_failed_fraction

    def __post_init__(self) -> None:
        labels = [slo.label for slo in self.slos]
        if twice := [label for label in labels if labels.count(label) > 1]:
            raise ValueError(f"Two SLOs are called {twice[0]}. Give each its own name")

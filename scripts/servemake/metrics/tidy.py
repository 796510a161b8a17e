"""Defines the study's one tidy table, which has a record for each attempt at a point.

`records` needs no pandas, whose import would double the time of a quick command such as `import`.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from servemake.formats.imports import Setup
from servemake.metrics.columns import COLUMNS, COUNTS
from servemake.metrics.repeats import usable_points
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import INTERACTIVITY, STEADY, THROUGHPUT, Row, Series, Workload
from servemake.store.inventory import PastAttempt

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, object]

ATTEMPT_COLUMNS = ("current", "point", "job", "deployment", "file", "conditions")
WHOLE_NUMBERS = ("isl", "osl", "concurrency", "gpus", "repeat", "attempts", *COUNTS)
_POSSIBLE_HITS = "possible_cache_hit_rate"
_WHOLE_RUN = [key for key in COLUMNS if not key.startswith(STEADY) and key != _POSSIBLE_HITS]
_STEADY = [key for key in COLUMNS if key.startswith(STEADY)]
_INTERVALS = (THROUGHPUT, INTERACTIVITY, "output_tok_s", "ttft_p50_ms", "tpot_p50_ms")
_STEADY_INTERVALS = (STEADY + THROUGHPUT, STEADY + "output_tok_s")


def records(study: Iterable[Series], settings: ReportSettings) -> Iterator[Record]:
    for series in study:
        means = {(row.place, row.status): row for row in usable_points(series.rows)}
        for row in series.rows:
            yield record(series, row, means.get((row.place, row.status), row).margins, settings)


def attempt_records(
    attempts: Iterable[tuple[PastAttempt, str, Series]], settings: ReportSettings
) -> Iterator[Record]:
    """Yields the records of history.csv. A harness's attempt has one for each of its points."""
    for attempt, point, series in attempts:
        conditions = "; ".join(map("=".join, sorted(series.conditions.items())))
        facts = attempt.is_current, point, attempt.job, attempt.deployment_key, attempt.file
        more = dict(zip(ATTEMPT_COLUMNS, (*facts, conditions), strict=True))
        for row in series.rows:
            yield record(series, row, row.margins, settings) | more


def as_frame(
    found: Iterable[Record], settings: ReportSettings, more: Iterable[str] = ()
) -> "pd.DataFrame":
    """Returns the records as a table, which has all its columns even if it is empty."""
    import pandas as pd

    blank = Row(workload=Workload(), status="invalid")
    columns = [*record(Series(name="", setup=Setup()), blank, {}, settings), *more]
    frame = pd.DataFrame([tuple(one.values()) for one in found], columns=columns)
    return frame.astype(dict.fromkeys(WHOLE_NUMBERS, "Int64"))


def record(series: Series, row: Row, margins: dict[str, float], settings: ReportSettings) -> Record:
    """A new column goes last, since users' scripts may read the others by position."""
    setup, values = series.setup, row.values
    answered = (one.goal for one in series.searches if row.is_usable and row.place in one.answers)
    return {
        "recipe": series.recipe,
        "topology": setup.topology,
        "isl": row.isl,
        "osl": row.osl,
        "concurrency": row.concurrency,
        "gpus": setup.gpus,
        "valid": None if row.status == "unverified" else row.status == "valid",
        "reason": row.reason or None,
        "simulated": setup.simulated,
        **{key: _number(key, values.get(key)) for key in _WHOLE_RUN},
        **{f"meets {slo.label}": row.slos.get(slo.label) for slo in settings.slos},
        **{f"goodput {slo.label}": row.goodput.get(slo.label) for slo in settings.slos},
        "repeat": row.repeat,
        **{f"{key}_ci95": _number(key, margins.get(key)) for key in _INTERVALS},
        "status": row.status,
        "stale": series.stale,
        "imported_from": series.imported_from or None,
        "labels": "; ".join(series.tags) or None,
        "model": setup.model,
        "gpu_type": setup.gpu_type,
        "workload": row.workload.label,
        "request_rate": row.rate,
        "attempts": row.attempts,
        "measured_at": row.measured_at,
        "cluster": series.cluster or None,
        **{key: _number(key, values.get(key)) for key in _STEADY},
        **{f"{key}_ci95": _number(key, margins.get(key)) for key in _STEADY_INTERVALS},
        "searched": any(search.covers(row) for search in series.searches),
        "unchecked": "; ".join(row.unchecked) or None,
        "failure": series.failure_text or None,
        _POSSIBLE_HITS: _number(_POSSIBLE_HITS, values.get(_POSSIBLE_HITS)),
        "client": row.client or None,
        "search_answer": "; ".join(answered) or None,
    }


def _number(key: str, value: float | None) -> float | None:
    if value is None:
        return None
    return round(value) if key in COUNTS else float(f"{value:.10g}")

"""Lists what failed, is invalid, is stale or cannot be ranked."""

from collections.abc import Iterator
from typing import NamedTuple

from servemake.metrics.tables import Series
from servemake.metrics.wording import counted, listed
from servemake.report.page.sections.context import PageContext

ORDER = ("failed", "disqualified", "invalid", "stale", "incomplete", "unverified", "no GPU count")
_MOST_REASONS = 3


class AttentionItem(NamedTuple):
    kind: str
    series: Series
    text: str


def build(study: PageContext) -> list[AttentionItem]:
    found = [
        AttentionItem(kind, one, text) for one in study.everything for kind, text in _problems(one)
    ]
    return sorted(found, key=lambda problem: ORDER.index(problem.kind))


def _problems(series: Series) -> Iterator[tuple[str, str]]:
    reasons = _some(series.reasons)
    if crashes := series.crashes:
        yield "failed", " ".join(crashes[:_MOST_REASONS])
    if series.failure_text and series.failure_text.rstrip(".") not in "".join(crashes):
        yield "failed", series.failure_text
    if series.disqualified:
        yield "disqualified", series.disqualified
    if invalid := [row for row in series.rows if row.status == "invalid"]:
        causes = [
            f"at {row.load_label}, {row.reason}" if any(row.load) else row.reason for row in invalid
        ]
        yield "invalid", f"{len(invalid)} of {counted(len(series.rows), 'point')}: {_some(causes)}"
    if failed := [cell for cell in series.cells if cell.state == "failed"]:
        causes = list(dict.fromkeys(cell.detail for cell in failed))
        yield (
            "invalid",
            f"{len(failed)} of {counted(len(series.cells), 'needle cell')}: {_some(causes)}",
        )
    for grade in series.grades:
        if grade.remark.startswith("invalid: "):
            yield "invalid", f"{grade.task}: {grade.remark.removeprefix('invalid: ')}"
    if series.stale:
        yield "stale", f"Its recipe changed after it was measured: {reasons or 'cause unknown'}"
    elif series.state in ("stale", "incomplete"):
        yield series.state, reasons
    if unverified := sum(row.status == "unverified" for row in series.rows):
        yield "unverified", f"{counted(unverified, 'point')} without a failure count: not ranked."
    if not series.setup.gpus and len(invalid) < len(series.rows):
        advice = " Import its files again with --gpus." if series.imported_from else ""
        yield "no GPU count", f"It is not ranked.{advice}"


def _some(reasons: list[str]) -> str:
    return listed(reasons, _MOST_REASONS)

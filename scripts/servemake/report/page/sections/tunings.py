"""Shows what each tuning found."""

from typing import NamedTuple

from servemake.analysis.tunings import figures, findings
from servemake.formats.tuning import Tuning, Winner
from servemake.metrics.tables import Series
from servemake.report.page.sections.context import PageContext


class TuningCard(NamedTuple):
    tuning: Tuning
    winners: list[tuple[Winner, str, Series | None]]  # each with its figures and its card
    findings: list[str]
    is_stale: bool  # a winner's points are no longer the current ones


def build(study: PageContext) -> list[TuningCard]:
    current = {
        (series.key, row.measured_at)
        for series in study.everything
        if series.deployment and not series.stale and not series.disqualified
        for row in series.rows
    }
    cards = {series.key: series for series in study.series}
    return [
        TuningCard(
            tuning,
            [(w, figures(w), cards.get(w.deployment_key)) for w in tuning.winners],
            list(findings(tuning)),
            any((w.deployment_key, w.last_measured_at) not in current for w in tuning.winners),
        )
        for tuning in study.tunings
    ]

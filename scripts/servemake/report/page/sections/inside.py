"""Shows how each point went over time, as the client and each role saw it."""

from collections.abc import Iterator
from typing import NamedTuple

from servemake.metrics.course import CLIENT, QUANTITIES
from servemake.metrics.tables import Course, Row, Series
from servemake.metrics.wording import duration
from servemake.report.page.sections.context import PageContext

_BARS = str.maketrans("01234567", "▁▂▃▄▅▆▇█")


class InsideCard(NamedTuple):
    series: Series
    headings: list[str]
    # Each point has its label, a remark, and for each role the bars and the peak of each quantity.
    points: list[tuple[str, str, list[tuple[str, list[tuple[str, str]]]]]]


def build(study: PageContext) -> list[InsideCard]:
    ordered = sorted(study.series, key=lambda one: (one.setup.simulated, one.model_key, one.name))
    return [_card(series) for series in ordered if any(row.courses for row in series.rows)]


def bars(course: Course | None) -> str:
    return course.levels.translate(_BARS) if course else ""


def _card(series: Series) -> InsideCard:
    rows = [row for row in series.rows if row.courses]
    told = {name for row in rows for courses in row.courses.values() for name in courses}
    names = [name for name in QUANTITIES if name in told]
    several = len({row.workload for row in rows}) > 1
    points = [
        (row.load_label, ", ".join(_remarks(row, several)), list(_lines(row, names)))
        for row in rows
    ]
    return InsideCard(series, [QUANTITIES[name] for name in names], points)


def _remarks(row: Row, with_workload: bool) -> Iterator[str]:
    remarks = (
        with_workload and row.workload.label,
        row.repeat and f"repeat {row.repeat + 1}",
        CLIENT in row.courses and duration(row.values.get("duration_s", 0)),
        not row.is_usable and row.status,
    )
    return (str(remark) for remark in remarks if remark)


def _lines(row: Row, names: list[str]) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    for role, courses in row.courses.items():
        yield role, [(bars(courses.get(name)), _peak(name, courses.get(name))) for name in names]


def _peak(name: str, course: Course | None) -> str:
    if course is None:
        return ""
    if name == "kv_use":
        return f"{course.peak:.0%}"
    return f"{course.peak:z,.0f}" if course.peak >= 10 else f"{round(course.peak, 1):zg}"

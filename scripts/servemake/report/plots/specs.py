"""Defines a chart as data. Its hash tells whether it must be drawn again."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from servemake.formats.keys import content_key
from servemake.metrics.tables import Row, Series

# Okabe and Ito's colours, with a darker yellow and Tol's indigo for white paper.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#6b5b1e")
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼", "P": "✚", "X": "✖"}
CROWDED = 8
PHASES = {
    "start-up": "#e69f00",
    "load": "#56b4e9",
    "point": "#0072b2",
    "idle": "#d55e00",
    "teardown": "#9aa5b1",
}


class Style(Struct, frozen=True):
    colour: str
    marker: str

    @property
    def glyph(self) -> str:
        return MARKERS[self.marker]


class Mark(Struct, frozen=True, array_like=True):
    """A mark is a point on a chart: in the data's units, or once it is drawn, in the SVG's."""

    x: float
    y: float
    series: str = ""  # the id of its deployment in the page
    row: str = ""  # the id of its row in the page
    text: str = ""
    hollow: bool = False
    faint: bool = False
    margin: float = 0.0


class Line(Struct, frozen=True, kw_only=True):
    series: str  # its id in the page
    label: str
    style: Style
    marks: list[Mark]
    dashed: bool = False
    faint: bool = False


class Bar(Struct, frozen=True):
    lane: int
    start: float
    end: float
    kind: str
    text: str
    series: str = ""  # the id of its deployment in the page


class Axis(Struct, frozen=True):
    label: str
    scale: Literal["linear", "log", "doubling"] = "linear"
    ticks: tuple[str, ...] = ()  # names for the places 1, 2, 3 and so on, in place of numbers


class _Chart(Struct, frozen=True, kw_only=True, tag=True):
    name: str  # of its files
    title: str
    subject: str
    caption: str
    simulated: bool
    columns: tuple[str, ...] = ()  # of the table of points, which its tooltips must show


class LineChart(_Chart, frozen=True, kw_only=True):
    x: Axis
    y: Axis
    lines: list[Line]
    frontier: list[tuple[float, float]] = []
    limits: list[tuple[str, float]] = []
    events: list[tuple[str, float]] = []  # labelled places on the x axis


class Timeline(_Chart, frozen=True, kw_only=True):
    unit: str
    lanes: list[str]
    bars: list[Bar]


Chart = LineChart | Timeline


class Drawing(Struct, frozen=True):
    svg: str  # for the page, which has its own heading and legend
    spots: list[Mark]  # where the pointer finds each mark


def styles_of(study: list[Series]) -> dict[str, Style]:
    """Deals out styles within each model, so that another model changes no colour."""
    seen: dict[tuple[str, bool], int] = {}
    styles = {}
    for series in study:
        family = series.model_key, series.setup.simulated
        index = seen[family] = seen.get(family, -1) + 1
        styles[series.name] = nth_style(index)
    return styles


def nth_style(index: int) -> Style:
    return Style(COLOURS[index % len(COLOURS)], list(MARKERS)[index % len(MARKERS)])


_key = lru_cache(2**13)(content_key)  # every chart asks for the ids of the same points


def series_id(series: Series) -> str:
    return f"d{_key(series.name)[:8]}"


def row_id(series: Series, row: Row) -> str:
    return f"p{_key((series.name, row.workload, row.load, row.status))[:10]}"


def file_name(words: str, kind: str, identity: str) -> str:
    slug = re.sub(r"[^a-z0-9.]+", "-", words.lower().replace(",", ""))[:70].strip("-.")
    return f"{slug}-{kind}-{content_key(identity)[:6]}"

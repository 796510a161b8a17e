"""Defines the shapes that a chart is drawn with. svg.py and png.py each write them out.

Lengths are in points, from the top left corner.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from matplotlib.markers import MarkerStyle
from matplotlib.path import Path
from matplotlib.transforms import Affine2D
from msgspec import Struct

from servemake.report.plots.scales import Scale
from servemake.report.plots.specs import Mark

WIDTH, HEADER = 400, 36
TINY = 2.6  # the size of the markers that recede in a crowded chart
INK, GREY = "#1f2933", "#5f6b7a"

XY = tuple[float, float]


class Text(Struct, frozen=True):
    x: float
    y: float  # of its baseline
    text: str
    size: float = 10
    colour: str = INK
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False
    upwards: bool = False


class Stroke(Struct, frozen=True):
    runs: list[list[XY]]  # the pen lifts between them
    colour: str
    width: float
    opacity: float = 1
    dashes: tuple[float, ...] = ()
    cap: Literal["butt", "round"] = "butt"


class Markers(Struct, frozen=True):
    places: list[XY]
    marker: str
    size: float
    colour: str
    opacity: float = 1
    hollow: bool = False


Shape = Text | Stroke | Markers


@dataclass
class Sheet:
    """A sheet is one chart, laid out. The page takes its body, and adds a heading and a legend."""

    body_height: float
    height: float
    heading_and_legend: list[Shape]
    # The body, from the bottom up. The page's script finds a deployment's layers by their id.
    layers: list[tuple[str, list[Shape]]] = field(default_factory=list)
    scales: list[Scale] = field(default_factory=list)  # for the values under the pointer
    spots: list[Mark] = field(default_factory=list)

    def add(self, *shapes: Shape, series: str = "") -> None:
        self.layers.append((series, list(shapes)))


@cache
def outline(marker: str, size: float) -> Path:
    """Returns a marker's outline around the origin, with y pointing down."""
    style = MarkerStyle(marker, "full")
    return style.get_path().transformed(style.get_transform() + Affine2D().scale(size, -size))

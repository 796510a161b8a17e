"""Draws the data of a chart as a few collections. An artist for each line takes thrice as long.

Each part has its deployment's id as its URL, which is how an SVG file keeps it.
"""

import math
from collections import defaultdict
from functools import cache

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import IdentityTransform

from servemake.report.plots.specs import PHASES, Bar, Line, Mark

to_rgba = cache(colors.to_rgba)


def add_lines(axes: Axes, lines: list[Line], has_frontier: bool) -> None:
    """Draws the faint lines first, so that the others lie on top."""
    for faint in (True, False):
        if alike := [line for line in reversed(lines) if line.faint == faint]:
            _add_strokes(axes, alike, *((0.6, 0.16) if faint else (1.3, 0.8)))
            by_marker: dict[str, list[tuple[Line, Mark]]] = defaultdict(list)
            for line in alike:
                by_marker[line.style.marker] += [(line, mark) for mark in line.marks]
            for marker, marks in by_marker.items():
                _add_marks(axes, marker, marks, has_frontier)


def add_bars(axes: Axes, bars: list[Bar]) -> None:
    corners = [
        [
            (b.start, b.lane - 0.35),
            (b.start, b.lane + 0.35),
            (b.end, b.lane + 0.35),
            (b.end, b.lane - 0.35),
        ]
        for b in bars
    ]
    shapes = PolyCollection(corners, edgecolors="white", linewidths=0.4, clip_on=False)
    shapes.set(facecolor=[PHASES[bar.kind] for bar in bars], urls=[bar.series for bar in bars])
    axes.add_collection(shapes, autolim=False)


def _add_strokes(axes: Axes, lines: list[Line], width: float, alpha: float) -> None:
    low, high = axes.get_ylim()

    def interval(mark: Mark) -> list[tuple[float, float]]:
        ends = max(low, mark.y - mark.margin), min(high, mark.y + mark.margin), math.nan
        return [(mark.x, end) for end in ends] if mark.margin else []

    strokes = [(line, [(mark.x, mark.y) for mark in line.marks], line.dashed) for line in lines]
    strokes += [(line, [at for m in line.marks for at in interval(m)], False) for line in lines]
    strokes = [stroke for stroke in strokes if stroke[1]]
    drawn = LineCollection([points for _, points, _ in strokes], linewidths=width, clip_on=False)
    drawn.set(
        color=np.array([to_rgba(line.style.colour, alpha) for line, *_ in strokes]),
        linestyle=["--" if dashed else "-" for *_, dashed in strokes],
        urls=[line.series for line, *_ in strokes],
        zorder=2,
    )
    axes.add_collection(drawn, autolim=False)


def _add_marks(axes: Axes, marker: str, marks: list[tuple[Line, Mark]], has_frontier: bool) -> None:
    looks = defaultdict(list)
    for line, mark in marks:
        recedes = line.faint and (mark.faint or mark.hollow or not has_frontier)
        looks[(2.6, 0.22) if recedes else (4, 0.5) if mark.faint else (5.2, 1)].append((line, mark))
    shape = MarkerStyle(marker)
    for (size, alpha), alike in sorted(looks.items()):
        edges = np.array([to_rgba(line.style.colour, alpha) for line, _ in alike])
        faces = np.where([[mark.hollow] for _, mark in alike], (1, 1, 1, alpha), edges)
        drawn = PathCollection(
            [shape.get_path().transformed(shape.get_transform())],
            sizes=[size**2],
            offsets=[(mark.x, mark.y) for _, mark in alike],
            offset_transform=axes.transData,
            transform=IdentityTransform(),
            edgecolors=edges,
            facecolors=faces,
            urls=[line.series for line, _ in alike],
            clip_on=False,
            zorder=2,
        )
        axes.add_collection(drawn, autolim=False)

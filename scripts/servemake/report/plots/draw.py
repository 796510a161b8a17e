"""Draws charts as SVG and PNG. Margins are fixed: layout engines triple the time."""

import io
import math
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis as DrawnAxis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from servemake.report.plots.artists import add_bars, add_lines
from servemake.report.plots.specs import PHASES, Axis, Chart, LineChart, Mark, Style, Timeline
from servemake.report.plots.svg import OUTSIDE, Scale, for_page, without_links

# In points, the units of the SVG.
WIDTH, HEADER, LEGEND_ROW = 400, 36, 12
LONGEST_LEGEND = 40
INK, GREY = "#1f2933", "#5f6b7a"
RC: dict[Any, Any] = {
    "font.size": 11,
    "axes.labelsize": 10.5,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "text.color": INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "servemake",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
}


class Sheet:
    """A sheet is a figure with a heading above its body, and a legend below."""

    def __init__(self, chart: Chart, body: float, legend: list[tuple[str, Style]]) -> None:
        self.body = body
        self.scales: list[Scale] = []
        longest = max((len(label) for label, _ in legend), default=1)
        columns = max(1, min(5, (WIDTH - 16) // (22 + round(4.4 * longest))))
        self.footer = LEGEND_ROW * math.ceil(len(legend) / columns) + 6
        self.height = HEADER + body + self.footer
        self.figure = Figure(figsize=(WIDTH / 72, self.height / 72), dpi=72)
        self.text(8, self.height - 14, shorten(chart.title, 62), weight="bold", gid=f"{OUTSIDE}a")
        self.text(8, self.height - 27, shorten(chart.subject, 84), size=8, gid=f"{OUTSIDE}b")
        if chart.simulated:
            top = self.footer + body - 9
            self.text(WIDTH - 10, top, "SIMULATED", size=10, ha="right", color="#a14400")
        for index, (label, style) in enumerate(legend):
            x = 12 + index % columns * (WIDTH - 16) / columns
            y = self.footer - LEGEND_ROW * (index // columns + 1) + 2
            key = Line2D([x / WIDTH], [(y + 2.5) / self.height], gid=f"{OUTSIDE}k{index}")
            key.set(color=style.colour, marker=style.marker, markersize=5)
            self.figure.add_artist(key)
            self.text(x + 7, y, shorten(label, 84), size=7.5, gid=f"{OUTSIDE}t{index}")

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        self.figure.text(x / WIDTH, y / self.height, text, **style)

    def axes(self, left: float) -> Axes:
        bottom, height = self.footer + 36, self.body - 50
        box = left / WIDTH, bottom / self.height, (WIDTH - left - 14) / WIDTH, height / self.height
        axes = self.figure.add_axes(box)
        axes.xaxis.set_label_coords(0.5, -22 / height)
        axes.yaxis.set_label_coords(-(left - 14) / (WIDTH - left - 14), 0.5)
        return axes

    def place(self, axes: Axes, x: float, y: float) -> tuple[float, float]:
        (spot,) = self.spots(axes, [Mark(x, y)])
        return spot.x, spot.y

    def spots(self, axes: Axes, marks: list[Mark]) -> list[Mark]:
        """Returns the marks in the units of the SVG."""
        places = axes.transData.transform([(mark.x, mark.y) for mark in marks]).tolist()
        return [
            Mark(round(x, 1), round(self.height - y, 1), mark.series, mark.row, mark.text)
            for (x, y), mark in zip(places, marks, strict=True)
        ]


def draw(chart: Chart) -> tuple[bytes, bytes, str, list[Mark]]:
    """Returns the SVG file, the PNG file, the SVG for the page and where its marks lie."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(RC)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        sheet, spots = PAINTERS[type(chart)](chart)
        svg, png = io.BytesIO(), io.BytesIO()
        sheet.figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
        options = {"metadata": {"Software": None}, "pil_kwargs": {"compress_level": 2}}
        sheet.figure.savefig(png, format="png", dpi=144, **options)  # type: ignore[arg-type]
    file = without_links(svg.getvalue().decode())
    inline = for_page(file, chart, (0, HEADER, WIDTH, sheet.body), sheet.scales)
    return file.encode(), png.getvalue(), inline, spots


def shorten(text: str, length: int) -> str:
    """Cuts from the middle, since the names of siblings differ at their ends."""
    text = " ".join(text.split())
    head = length // 3
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def _lines(chart: LineChart) -> tuple[Sheet, list[Mark]]:
    named = sorted(chart.lines, key=lambda line: line.faint)
    if len(named) > LONGEST_LEGEND:  # nobody can tell so many faint lines apart
        named = [line for line in named if not line.faint][:LONGEST_LEGEND]
    legend = [(line.label, line.style) for line in named]
    if rest := len(chart.lines) - len(named):
        legend.append((f"and {rest} more, named in the report", Style(GREY, "")))
    sheet = Sheet(chart, 260, legend)
    axes = sheet.axes(left=60)
    marks = [mark for line in chart.lines for mark in line.marks]
    heights = [mark.y + min(mark.margin, mark.y) for mark in marks]
    # A limit far above the data would flatten it.
    reach = max(heights) * 5
    shown = [(label, level) for label, level in chart.limits if level <= reach]
    axes.set_xscale("linear" if chart.x.scale == "linear" else "log")
    axes.set_yscale("linear" if chart.y.scale == "linear" else "log")
    axes.set_xlim(_scale(axes.xaxis, chart.x, [mark.x for mark in marks]))
    levels = [*heights, *(mark.y for mark in marks), *(level for _, level in shown)]
    axes.set_ylim(_scale(axes.yaxis, chart.y, levels))
    axes.grid()
    ranges = axes.get_xlim(), axes.get_ylim()
    corners = [sheet.place(axes, x, y) for x, y in zip(*ranges, strict=True)]
    sheet.scales = [
        (axis.label, axis.scale != "linear", first, last, float(low), float(high))
        for axis, first, last, (low, high) in zip((chart.x, chart.y), *corners, ranges, strict=True)
        if not chart.x.ticks
    ]
    if len(chart.frontier) > 1:
        band: dict[str, Any] = {"linewidth": 7, "solid_capstyle": "round", "clip_on": False}
        axes.plot(*zip(*chart.frontier, strict=True), color="#d9dee4", gid="frontier", **band)
    add_lines(axes, chart.lines, bool(chart.frontier))
    for label, level in shown:
        axes.axhline(level, color=INK, linestyle=":", linewidth=1, clip_on=False)
        x, y = sheet.place(axes, axes.get_xlim()[0], level)
        sheet.text(x + 4, sheet.height - y + 3, label, size=10)
    for label, place in chart.events:
        axes.axvline(place, color=GREY, linestyle=":", linewidth=1)
        x, y = sheet.place(axes, place, axes.get_ylim()[0])
        sheet.text(x + 2, sheet.height - y + 4, label, size=10, weight="bold")
    if above := [label for label, level in chart.limits if level > reach]:
        note = f"↑ {above[0]}, far above"
        sheet.text(64, sheet.footer + sheet.body - 9, note, size=10, color=GREY)
    return sheet, sheet.spots(axes, marks)


def _scale(drawn: DrawnAxis, axis: Axis, values: list[float]) -> tuple[float, float]:
    """Labels an axis and returns its range. Linear axes start at zero."""
    drawn.set_label_text(axis.label)
    drawn.set_minor_locator(ticker.NullLocator())
    if axis.ticks:
        places = range(len(axis.ticks), 0, -math.ceil(len(axis.ticks) / 6))
        drawn.set_ticks(places, [axis.ticks[place - 1] for place in places])
        return 0.5, len(axis.ticks) + 0.5
    low, high = min(values), max(values)
    thousands = 1000 if high >= 10_000 and axis.scale != "doubling" else math.inf
    drawn.set_major_formatter(lambda at, _: f"{at / 1000:,g}k" if at >= thousands else f"{at:,g}")
    if axis.scale == "linear":
        drawn.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
        return 0, high * 1.08
    pad = max((high / low) ** 0.07, 1.1)
    distinct = sorted(set(values))
    gaps = [upper / lower for lower, upper in pairwise(distinct)]
    if axis.scale == "doubling" and all(gap > (high / low) ** 0.08 for gap in gaps):
        drawn.set_major_locator(ticker.FixedLocator(distinct))
    elif high / low < 6:
        drawn.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif axis.scale == "doubling":
        drawn.set_major_locator(ticker.LogLocator(2, numticks=9))
    else:
        steps = (1, 2, 5) if high / low < 200 else (1, 3) if high / low < 3000 else (1,)
        drawn.set_major_locator(ticker.LogLocator(10, steps, numticks=20))
    return low / pad, high * pad


def _timeline(chart: Timeline) -> tuple[Sheet, list[Mark]]:
    kinds = {
        kind: colour for kind, colour in PHASES.items() if any(b.kind == kind for b in chart.bars)
    }
    sheet = Sheet(chart, 52 + 15 * len(chart.lanes), [(k, Style(c, "s")) for k, c in kinds.items()])
    labels = [shorten(lane, 30) for lane in chart.lanes]
    left = 16 + 6 * max(map(len, labels))
    axes = sheet.axes(left)
    axes.set(ylim=(len(labels) - 0.5, -0.5), yticks=[], xlabel=f"Time on the nodes ({chart.unit})")
    axes.set_xlim(0, max(bar.end for bar in chart.bars) or 1)
    axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    owners = {bar.lane: bar.series for bar in chart.bars}
    for lane, label in enumerate(labels):
        y = sheet.height - sheet.place(axes, 0, lane)[1] - 2.5
        sheet.text(left - 4, y, label, size=10, ha="right", url=owners[lane])
    add_bars(axes, chart.bars)
    middles = [Mark((b.start + b.end) / 2, b.lane, b.series, text=b.text) for b in chart.bars]
    return sheet, sheet.spots(axes, middles)


PAINTERS: dict[type, Callable[[Any], tuple[Sheet, list[Mark]]]] = {
    LineChart: _lines,
    Timeline: _timeline,
}

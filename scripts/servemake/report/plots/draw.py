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

from servemake.report.plots.specs import PHASES, Axis, Chart, Line, LineChart, Mark, Style, Timeline
from servemake.report.plots.svg import OUTSIDE, Scale, for_page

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
        across, up = axes.transData.transform((x, y))
        return round(float(across), 1), round(self.height - float(up), 1)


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
    inline = for_page(svg.getvalue(), chart, (0, HEADER, WIDTH, sheet.body), sheet.scales)
    return svg.getvalue(), png.getvalue(), inline, spots


def shorten(text: str, length: int) -> str:
    """Cuts from the middle, since the names of siblings differ at their ends."""
    text = " ".join(text.split())
    head = length // 3
    return text if len(text) <= length else f"{text[:head]}…{text[head + 1 - length :]}"


def _lines(chart: LineChart) -> tuple[Sheet, list[Mark]]:
    leaders_first = sorted(chart.lines, key=lambda line: line.faint)
    legend = [(line.label, line.style) for line in leaders_first]
    if len(legend) > LONGEST_LEGEND:
        rest = f"and {len(legend) - LONGEST_LEGEND + 1} more, named in the report"
        legend[LONGEST_LEGEND - 1 :] = [(rest, Style(GREY, ""))]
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
    for line in reversed(leaders_first):
        _line(axes, line, bool(chart.frontier))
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
    spots = [
        Mark(*sheet.place(axes, mark.x, mark.y), mark.series, mark.row, mark.text)
        for line in chart.lines
        for mark in line.marks
    ]
    return sheet, spots


def _line(axes: Axes, line: Line, has_frontier: bool) -> None:
    colour, bounds = line.style.colour, axes.get_ylim()

    def plot(part: str, xs: list[float], ys: list[float], **style: Any) -> None:
        gid = f"{line.series}-{part}"
        axes.add_artist(Line2D(xs, ys, color=colour, gid=gid, clip_on=False, **style))

    xs, ys = [mark.x for mark in line.marks], [mark.y for mark in line.marks]
    width, alpha = (0.6, 0.16) if line.faint else (1.3, 0.8)
    plot("line", xs, ys, linewidth=width, alpha=alpha, linestyle="--" if line.dashed else "-")
    for hollow, faint in sorted({(mark.hollow, mark.faint) for mark in line.marks}):
        alike = [mark for mark in line.marks if (mark.hollow, mark.faint) == (hollow, faint)]
        recedes = line.faint and (faint or hollow or not has_frontier)
        plot(
            f"marks{hollow:d}{faint:d}",
            [mark.x for mark in alike],
            [mark.y for mark in alike],
            linestyle="none",
            marker=line.style.marker,
            markersize=2.6 if recedes else 4 if faint else 5.2,
            markerfacecolor="white" if hollow else colour,
            alpha=0.22 if recedes else 0.5 if faint else 1,
        )
    if uncertain := [mark for mark in line.marks if mark.margin]:
        xs = [x for mark in uncertain for x in (mark.x, mark.x, math.nan)]
        ends = [(max(bounds[0], m.y - m.margin), min(bounds[1], m.y + m.margin)) for m in uncertain]
        plot(
            "margins", xs, [y for pair in ends for y in (*pair, math.nan)], linewidth=1, alpha=alpha
        )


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
    for lane, label in enumerate(labels):
        y = sheet.height - sheet.place(axes, 0, lane)[1] - 2.5
        bars = [bar for bar in chart.bars if bar.lane == lane]
        gid = f"{bars[0].series}-lane{lane}"
        sheet.text(left - 4, y, label, size=10, ha="right", gid=f"{gid}-label")
        spans = [(bar.start, bar.end - bar.start) for bar in bars]
        colours = [PHASES.get(bar.kind, GREY) for bar in bars]
        axes.broken_barh(
            spans, (lane - 0.35, 0.7), color=colours, ec="white", lw=0.4, gid=gid, clip_on=False
        )
    middles = [(sheet.place(axes, (b.start + b.end) / 2, b.lane), b) for b in chart.bars]
    return sheet, [Mark(*place, bar.series, text=bar.text) for place, bar in middles]


PAINTERS: dict[type, Callable[[Any], tuple[Sheet, list[Mark]]]] = {
    LineChart: _lines,
    Timeline: _timeline,
}

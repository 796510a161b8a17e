"""Lays out a chart as shapes. matplotlib's Figure and Axes take four times as long for it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from servemake.report.plots.scales import Scale, scale_of, ticks_of
from servemake.report.plots.shapes import (
    GREY,
    HEADER,
    INK,
    TINY,
    WIDTH,
    XY,
    Markers,
    Shape,
    Sheet,
    Stroke,
    Text,
)
from servemake.report.plots.specs import PHASES, Axis, Chart, Line, LineChart, Mark, Style, Timeline

# The edges of the area that holds the data. Its bottom lies this far above the body's.
_LEFT, _RIGHT, _TOP, _BELOW = 60, WIDTH - 14, HEADER + 14, 36
_LANE, _LEGEND_ROW = 15, 12
_LONGEST_LEGEND = 40
_GRID, _FRONTIER, _WARNING = "#e6e9ed", "#d9dee4", "#a14400"
_DOTS = (1, 1.65)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def draw(chart: Chart) -> Sheet:
    return _line_chart(chart) if isinstance(chart, LineChart) else _timeline(chart)


def _blank_sheet(chart: Chart, body_height: float, legend: list[tuple[str, Style]]) -> Sheet:
    # A long subject is set smaller. If it is still too long, its start has the model and lengths.
    subject = _shorten(chart.subject, 112, head_share=2 / 3)
    around: list[Shape] = [
        Text(8, 14, _shorten(chart.title, 62), size=11, bold=True),
        Text(8, 27, subject, size=8 if len(subject) <= 84 else 6),
    ]
    longest = max((len(label) for label, _ in legend), default=1)
    columns = max(1, min(5, (WIDTH - 16) // (22 + round(4.4 * longest))))
    for index, (label, style) in enumerate(legend):
        x = 12 + index % columns * (WIDTH - 16) // columns
        y = HEADER + body_height + _LEGEND_ROW * (index // columns + 1) - 2
        around.append(Text(x + 7, y, _shorten(label, 84), size=7.5))
        if style.marker:
            around.append(Markers([(x, y - 2.5)], style.marker, 5, style.colour))
    legend_height = _LEGEND_ROW * math.ceil(len(legend) / columns) + 6
    sheet = Sheet(body_height, HEADER + body_height + legend_height, around)
    if chart.simulated:
        sheet.add(Text(WIDTH - 10, HEADER + 9, "SIMULATED", colour=_WARNING, anchor="end"))
    return sheet


def _shorten(text: str, length: int, head_share: float = 1 / 3) -> str:
    """Cuts from the middle, since the names of siblings differ at their ends."""
    text = " ".join(text.split())
    if len(text) <= length:
        return text
    head = int(length * head_share)
    tail = len(text) + head + 1 - length
    # A part of a number would be read as another number, so all of it goes.
    for number in _NUMBER.finditer(text):
        head = number.start() if number.start() < head < number.end() else head
        tail = number.end() if number.start() < tail < number.end() else tail
    return f"{text[:head]}…{text[tail:]}"


def _x_axis(x: Scale, ticks: dict[float, str], bottom: float) -> Iterator[Shape]:
    yield Stroke([[(x.start, _TOP), (x.start, bottom), (x.end, bottom)]], GREY, 0.8)
    yield from (Text(at, bottom + 15, label, 11, GREY, "middle") for at, label in ticks.items())
    yield Text((x.start + x.end) / 2, bottom + 30, x.title, 10.5, anchor="middle")


def _y_axis(y: Scale, ticks: dict[float, str]) -> Iterator[Shape]:
    yield from (Text(_LEFT - 7, at + 4, label, 11, GREY, "end") for at, label in ticks.items())
    yield Text(11, (y.start + y.end) / 2, y.title, 10.5, anchor="middle", upwards=True)


def _legend(chart: LineChart) -> list[tuple[str, Style]]:
    named = sorted(chart.lines, key=lambda line: line.faint)
    if len(named) > _LONGEST_LEGEND:  # nobody can tell so many faint lines apart
        named = [line for line in named if not line.faint][:_LONGEST_LEGEND]
    legend = [(line.label, line.style) for line in named]
    if rest := len(chart.lines) - len(named):
        legend.append((f"and {rest} more, named in the report", Style(GREY, "")))
    return legend


def _line_chart(chart: LineChart) -> Sheet:
    sheet = _blank_sheet(chart, 260, _legend(chart))
    bottom = HEADER + sheet.body_height - _BELOW
    marks = [mark for line in chart.lines for mark in line.marks]
    heights = [mark.y + min(mark.margin, mark.y) for mark in marks]
    reach = max(heights) * 5  # a limit far above the data would flatten it
    limits = [(label, level) for label, level in chart.limits if level <= reach]
    xs = [mark.x for mark in marks]
    ys = [*heights, *(mark.y for mark in marks), *(level for _, level in limits)]
    x, y = scale_of(chart.x, xs, _LEFT, _RIGHT), scale_of(chart.y, ys, bottom, _TOP)
    x_ticks, y_ticks = ticks_of(chart.x, xs, x), ticks_of(chart.y, ys, y)

    def across(at: float) -> list[XY]:
        return [(_LEFT, at), (_RIGHT, at)]

    def down(at: float) -> list[XY]:
        return [(at, _TOP), (at, bottom)]

    sheet.add(Stroke([*map(down, x_ticks), *map(across, y_ticks)], _GRID, 0.8))
    sheet.add(*_x_axis(x, x_ticks, bottom), *_y_axis(y, y_ticks))
    if len(chart.frontier) > 1:
        band = [(x.place(speed), y.place(rate)) for speed, rate in chart.frontier]
        sheet.add(Stroke([band], _FRONTIER, 7, cap="round"), series="frontier")
    # The faint lines come first, so that the others lie on top.
    for line in sorted(chart.lines, key=lambda line: line.faint)[::-1]:
        sheet.add(*_line(line, x, y, bool(chart.frontier)), series=line.series)
    for label, level in limits:
        at = y.place(level)
        sheet.add(Stroke([across(at)], INK, 1, dashes=_DOTS), Text(_LEFT + 4, at - 3, label))
    for label, run in chart.events:
        at = x.place(run)
        sheet.add(Stroke([down(at)], GREY, 1, dashes=_DOTS))
        sheet.add(Text(at + 2, bottom - 4, label, bold=True))
    if above := [label for label, level in chart.limits if level > reach]:
        sheet.add(Text(_LEFT + 4, HEADER + 9, f"↑ {above[0]}, far above", colour=GREY))
    sheet.scales = [] if chart.x.ticks else [x, y]
    sheet.spots = [Mark(x.place(m.x), y.place(m.y), m.series, m.row, m.text) for m in marks]
    return sheet


def _line(line: Line, x: Scale, y: Scale, has_frontier: bool) -> Iterator[Shape]:
    colour = line.style.colour
    width, opacity = (0.6, 0.16) if line.faint else (1.3, 0.8)
    places = [(x.place(mark.x), y.place(mark.y)) for mark in line.marks]
    yield Stroke([places], colour, width, opacity, dashes=(4.8, 2.1) if line.dashed else ())
    intervals, by_look = [], defaultdict(list)
    for mark, place in zip(line.marks, places, strict=True):
        if mark.margin:
            ends = max(y.low, mark.y - mark.margin), min(y.high, mark.y + mark.margin)
            intervals.append([(place[0], y.place(end)) for end in ends])
        recedes = line.faint and (mark.faint or mark.hollow or not has_frontier)
        look = (TINY, 0.22) if recedes else (4, 0.5) if mark.faint else (5.2, 1)
        by_look[*look, mark.hollow].append(place)
    if intervals:
        yield Stroke(intervals, colour, width, opacity)
    for (size, opacity, hollow), alike in sorted(by_look.items()):
        yield Markers(alike, line.style.marker, size, colour, opacity, hollow)


def _timeline(chart: Timeline) -> Sheet:
    kinds = {bar.kind for bar in chart.bars}
    legend = [(kind, Style(colour, "s")) for kind, colour in PHASES.items() if kind in kinds]
    bottom = _TOP + _LANE * len(chart.lanes)
    sheet = _blank_sheet(chart, bottom + _BELOW - HEADER, legend)
    labels = [_shorten(lane, 30) for lane in chart.lanes]
    left = 16 + 6 * max(map(len, labels))
    axis, ends = Axis(f"Time on the nodes ({chart.unit})"), [bar.end for bar in chart.bars]
    x = scale_of(axis, ends, left, _RIGHT)
    sheet.add(*_x_axis(x, ticks_of(axis, ends, x), bottom))
    for lane, label in enumerate(labels):
        y = _TOP + _LANE * (lane + 0.5)
        bars = [bar for bar in chart.bars if bar.lane == lane]
        by_kind = defaultdict(list)
        for bar in bars:
            start, end = x.place(bar.start), x.place(bar.end)
            # A thin gap parts each bar from the next.
            by_kind[bar.kind].append([(start, y), (max(start, end - 0.5), y)])
            sheet.spots.append(Mark(round((start + end) / 2, 1), y, bar.series, text=bar.text))
        strokes = (Stroke(runs, PHASES[kind], 0.7 * _LANE) for kind, runs in by_kind.items())
        sheet.add(Text(left - 4, y + 3, label, anchor="end"), *strokes, series=bars[0].series)
    return sheet

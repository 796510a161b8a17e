"""Writes a sheet as SVG, for its own file and for the page."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from html import escape
from itertools import pairwise

import numpy as np
from matplotlib.path import Path

from servemake.formats.keys import content_key
from servemake.report.plots.shapes import (
    HEADER,
    TINY,
    WIDTH,
    Markers,
    Shape,
    Sheet,
    Stroke,
    Text,
    outline,
)
from servemake.report.plots.specs import Chart

_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE4: "C"}


def as_svg(sheet: Sheet, chart: Chart) -> tuple[str, str]:
    """Returns the file, and the body alone for the page."""
    prefix = f"m{content_key(chart.name)[:6]}"  # all the charts of a page share one set of ids
    shapes = [*sheet.heading_and_legend, *(one for _, layer in sheet.layers for one in layer)]
    body = _marker_definitions(shapes, prefix) + "".join(
        f'<g data-series="{series}">{_elements(layer, prefix)}</g>'
        if series
        else _elements(layer, prefix)
        for series, layer in sheet.layers
    )
    file = (
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
        f' width="{WIDTH}pt" height="{sheet.height}pt" viewBox="0 0 {WIDTH} {sheet.height}"'
        ' font-family="DejaVu Sans, sans-serif" stroke-linejoin="round">'
        '<rect width="100%" height="100%" fill="#fff"/>'
        f"{body}{_elements(sheet.heading_and_legend, prefix)}</svg>\n"
    )
    inline = (
        f'<svg viewBox="0 {HEADER} {WIDTH} {sheet.body_height}" role="img"'
        f' aria-label="{escape(chart.title)}, {escape(chart.subject)}"'
        f' data-axes="{escape(json.dumps(sheet.scales))}">{body}</svg>'
    )
    return file, inline


def _marker_definitions(shapes: list[Shape], prefix: str) -> str:
    used = sorted({(one.marker, one.size) for one in shapes if isinstance(one, Markers)})
    paths = (f'<path id="{prefix}{m}{n}" d="{_outline(m, n)}"/>' for m, n in used if n != TINY)
    return f"<defs>{''.join(paths)}</defs>"


@cache
def _outline(marker: str, size: float) -> str:
    segments = outline(marker, size).iter_segments(simplify=False)
    drawn = ((_COMMANDS[code], numbers) for numbers, code in segments if code in _COMMANDS)
    return "".join(name + " ".join(f"{n:z.2f}" for n in numbers) for name, numbers in drawn) + "Z"


def _elements(shapes: Iterable[Shape], prefix: str) -> str:
    return "".join(_element(shape, prefix) for shape in shapes)


def _element(shape: Shape, prefix: str) -> str:
    match shape:
        case Text():
            return f"<text {' '.join(_text_attributes(shape))}>{escape(shape.text)}</text>"
        case Stroke():
            runs = ("M" + " ".join(f"{x:g},{y:g}" for x, y in run) for run in shape.runs)
            return f'<path d="{"".join(runs)}" {" ".join(_stroke_attributes(shape))}/>'
        case Markers():
            return (
                f'<g stroke="{shape.colour}" fill="{"#fff" if shape.hollow else shape.colour}"'
                f' stroke-opacity="{shape.opacity}" fill-opacity="{shape.opacity}">'
                f"{_markers(shape, prefix)}</g>"
            )


def _markers(shape: Markers, prefix: str) -> str:
    """Tiny markers share one path, since a browser is slow to build thousands of `use` elements."""
    if shape.size == TINY:
        polygon = _tiny_polygon(shape.marker)
        return f'<path d="{"".join(f"M{x:g},{y:g}{polygon}" for x, y in shape.places)}"/>'
    name = f"#{prefix}{shape.marker}{shape.size}"
    return "".join(f'<use xlink:href="{name}" x="{x:g}" y="{y:g}"/>' for x, y in shape.places)


@cache
def _tiny_polygon(marker: str) -> str:
    """Returns the steps from a marker's centre around its corners. At this size no curve shows."""
    segments = outline(marker, TINY).iter_segments(simplify=False)
    corners = [numbers[-2:].round(1) for numbers, code in segments if code in _COMMANDS]
    steps = (end - start for start, end in pairwise([np.zeros(2), *corners]))
    return "m" + " ".join(f"{x:z.2g},{y:z.2g}" for x, y in steps) + "z"


def _text_attributes(text: Text) -> Iterator[str]:
    yield f'x="{text.x:g}" y="{text.y:g}" font-size="{text.size}" fill="{text.colour}"'
    yield f'text-anchor="{text.anchor}"'
    if text.bold:
        yield 'font-weight="bold"'
    if text.upwards:
        yield f'transform="rotate(-90 {text.x:g} {text.y:g})"'


def _stroke_attributes(stroke: Stroke) -> Iterator[str]:
    yield f'fill="none" stroke="{stroke.colour}" stroke-width="{stroke.width:g}"'
    yield f'stroke-opacity="{stroke.opacity}" stroke-linecap="{stroke.cap}"'
    if stroke.dashes:
        yield f'stroke-dasharray="{" ".join(map(str, stroke.dashes))}"'

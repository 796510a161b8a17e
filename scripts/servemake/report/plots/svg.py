"""Adapts a saved SVG to the page, where many of them share one set of ids."""

import json
import re
from xml.etree import ElementTree

from servemake.report.plots.specs import Chart

OUTSIDE = "outside"  # starts the ids of the heading and the legend
# The label of an axis, whether it is logarithmic, its two ends in the SVG, and their values.
Scale = tuple[str, bool, float, float, float, float]
_HREF = "{http://www.w3.org/1999/xlink}href"


def for_page(
    svg: bytes, chart: Chart, box: tuple[float, float, float, float], scales: list[Scale]
) -> str:
    root = ElementTree.fromstring(svg)
    prefix = f"m{chart.name[-6:]}{re.sub(r'[^a-z0-9]', '', chart.name[-25:-6])}"
    # A marker's shape is defined where it is first used, which may be in a part that goes.
    shapes = ElementTree.Element("defs")
    shapes.extend(shape for shape in root.iterfind(".//{*}defs/{*}path"))
    for parent in list(root.iter()):
        for child in list(parent):
            is_outside = child.get("id", "").startswith(OUTSIDE)
            if is_outside or child.tag.endswith(("}metadata", "}defs")):
                parent.remove(child)
    root.insert(0, shapes)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2]
        element.tail = None
        identity = element.attrib.pop("id", "")
        if element.tag != "text":
            element.text = None
        if element.tag == "path" and identity:
            element.set("id", prefix + identity)
        elif series := re.match(r"(d[0-9a-f]{8})-|frontier$", identity):
            element.set("data-series", series[1] or "frontier")
        if target := element.attrib.pop(_HREF, None):
            element.set("href", f"#{prefix}{target[1:]}")
        for name in element.attrib.keys() & {"d", "x", "y", "transform"}:
            short = re.sub(r"(\.\d\d)\d+", r"\1", element.attrib[name])
            element.set(name, " ".join(short.split()))
    label = f"{chart.title}, {chart.subject}"
    root.attrib = {"viewBox": " ".join(map(str, box)), "role": "img", "aria-label": label}
    root.set("data-axes", json.dumps(scales))
    return ElementTree.tostring(root, encoding="unicode")

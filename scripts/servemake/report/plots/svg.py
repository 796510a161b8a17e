"""Adapts a saved SVG to the page, where many of them share one set of ids."""

import json
import re
from xml.etree import ElementTree

from servemake.report.plots.specs import Chart

OUTSIDE = "outside"  # starts the ids of the heading and the legend
# The label of an axis, whether it is logarithmic, its two ends in the SVG, and their values.
Scale = tuple[str, bool, float, float, float, float]
_HREF = "{http://www.w3.org/1999/xlink}href"
_NUMBERS = re.compile(r'(?<= )(?:d|x|y|transform)="[-\d.\sA-Za-z()]*"')
_DIGITS = re.compile(r"(?<=\.\d\d)\d+")


def without_links(svg: str) -> str:
    """Turns the link around each part of a deployment into a group, and joins equal neighbours."""
    last = ""

    def group(link: re.Match[str]) -> str:
        nonlocal last
        closing, is_same, last = link[1] and "</g>", link[2] == last, link[2]
        return "" if closing and is_same else f'{closing or ""}<g data-series="{last}">'

    svg = re.sub(r'(</a>\s*)?<a xlink:href="(\w+)"[^>]*>', group, svg).replace("</a>", "</g>")
    return _NUMBERS.sub(lambda found: " ".join(_DIGITS.sub("", found[0]).split()), svg)


def for_page(
    svg: str, chart: Chart, box: tuple[float, float, float, float], scales: list[Scale]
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
        elif identity == "frontier":
            element.set("data-series", identity)
        if target := element.attrib.pop(_HREF, None):
            element.set("href", f"#{prefix}{target[1:]}")
    label = f"{chart.title}, {chart.subject}"
    root.attrib = {"viewBox": " ".join(map(str, box)), "role": "img", "aria-label": label}
    root.set("data-axes", json.dumps(scales))
    return ElementTree.tostring(root, encoding="unicode")

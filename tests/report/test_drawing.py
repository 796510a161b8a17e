import io
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageColor

from servemake.report.plots.draw import draw
from servemake.report.plots.png import as_png
from servemake.report.plots.specs import Axis, Line, LineChart, Mark, nth_style
from servemake.report.plots.svg import as_svg

VALUES = st.floats(1e-4, 1e7)
AXES = st.builds(Axis, st.just("<x>"), st.sampled_from(["linear", "log", "doubling"]))


def chart(marks, x, y):
    line = Line(series="d", label="a & b", style=nth_style(1), marks=marks)
    words = dict.fromkeys(("name", "title", "subject", "caption"), '"<x>"')
    return LineChart(**words, simulated=True, x=x, y=y, lines=[line])


@settings(max_examples=40)
@given(st.lists(st.builds(Mark, VALUES, VALUES, margin=VALUES), min_size=1, max_size=4), AXES, AXES)
def test_the_svg_and_the_png_show_each_mark_where_the_pointer_finds_it(marks, x, y):
    sheet = draw(described := chart(marks, x, y))
    file = ElementTree.fromstring(as_svg(sheet, described)[0])
    uses = file.findall("{*}g[@data-series='d']//{*}use")
    assert [(float(use.get("x")), float(use.get("y"))) for use in uses] == [
        (spot.x, spot.y) for spot in sheet.spots
    ]
    image = Image.open(io.BytesIO(as_png(sheet)))
    for spot in sheet.spots:
        assert image.getpixel((2 * spot.x, 2 * spot.y)) == ImageColor.getrgb(nth_style(1).colour)


def test_a_mark_lies_at_the_ticks_of_its_values():
    described = chart(
        [Mark(2, 10), Mark(8, 20), Mark(32, 500)], Axis("", "doubling"), Axis("", "log")
    )
    sheet = draw(described)
    texts = {one.text: one for one in ElementTree.fromstring(as_svg(sheet, described)[0])}
    for spot, x, y in zip(sheet.spots, ("2", "8", "32"), ("10", "20", "500"), strict=True):
        assert spot.x == float(texts[x].get("x"))
        assert round(spot.y + 4, 1) == float(texts[y].get("y"))  # a baseline lies below the middle

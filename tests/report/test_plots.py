"""Checks which plots are drawn, and where their marks lie."""

import io
import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageColor

from benchmarks.studies import deployment, entry, version
from servemake.formats.imports import ImportedFile, ImportedPoint, Setup
from servemake.metrics.settings import ReportSettings
from servemake.report.plots.draw import draw
from servemake.report.plots.png import as_png
from servemake.report.plots.specs import Axis, Line, LineChart, Mark, nth_style
from servemake.report.plots.svg import as_svg
from servemake.report.stages import read_charts
from servemake.store.imports import save_import
from tests.report.stored import section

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


def test_a_new_point_redraws_only_the_plots_that_show_it(build, layout):
    def stamps(loads):
        other = entry("other", version(layout, deployment(model="other"), [2, 8]))
        build([entry("mine", version(layout, deployment(model="mine"), loads)), other])
        return {path.name: path.stat().st_mtime_ns for path in layout.plots.glob("*.png")}

    before, after = stamps([2, 8]), stamps([2, 4, 8])
    redrawn = [name for name in after if after[name] != before[name]]
    assert any("frontier" in name for name in redrawn)
    assert not any(name.startswith("other") or "distribution" in name for name in redrawn)


def test_a_trend_marks_the_run_in_which_a_setting_changed(build, layout):
    past = [version(layout, deployment(build=n), [4, 64], speed=n) for n in (1, 2)]
    page = build([entry("a", version(layout, deployment(build=3), [4, 64]), history=past)])
    assert re.findall(r"Run (\d)</b>.*?(build \d → \d)", section(page, "trends")) == [
        ("3", "build 2 → 3"),
        ("2", "build 1 → 2"),
    ]
    assert section(page, "trends").count("tok/s at concurrency 64") == 3
    assert len(list(layout.plots.glob("*trend*.png"))) == 1


def test_input_length_is_an_axis_where_a_deployment_has_several(build, layout):
    entries = [entry(f"a{n}", version(layout, deployment(), [4, 16], isl=n)) for n in (512, 8192)]
    page = build(entries)
    assert "1 deployment ·" in page
    assert section(page, "lengths").count("At concurrency 16.") == 2
    assert section(page, "lengths").count("<use") == 4
    assert not section(build(entries[:1]), "lengths")


def test_imports_with_other_mean_lengths_get_charts_of_their_own(build, layout):
    def imported(isl, osl_mean):
        values = {"failed": 0, "output_tok_s": 9, "total_tok_s": 99, "osl_mean": osl_mean}
        values |= {"isl_mean": isl, "ttft_p50_ms": 9, "tpot_p50_ms": 9, "completed": 100}
        setup = Setup(model="example-70b", gpus=8)
        return ImportedPoint(setup=setup, isl=isl, osl=1024, concurrency=2, values=values)

    points = [imported(8192, 900), imported(8192, 700), imported(256, 900), imported(128, 900)]
    save_import(layout, ImportedFile(tool="sa-bench", digest="d", points=points))
    build([entry("a", version(layout, deployment(), [2], isl=isl)) for isl in (512, 8192)])
    names = [chart.name for chart in read_charts(layout, ReportSettings())]
    assert len(set(names)) == len(names)
    assert sum("frontier-e2e" not in name and "frontier" in name for name in names) == 6

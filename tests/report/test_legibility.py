"""Checks that a chart can be read without guessing: its axes, its captions and its cut texts."""

import re
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from playwright.sync_api import expect

from benchmarks.studies import deployment, entry, version
from servemake.report.plots.draw import draw
from servemake.report.plots.scales import scale_of, ticks_of
from servemake.report.plots.shapes import Text
from servemake.report.plots.specs import Axis, Line, LineChart, Mark, nth_style
from servemake.report.plots.svg import as_svg

CHART = LineChart(
    **dict.fromkeys(("name", "title", "subject", "caption"), ""),
    simulated=False,
    x=Axis("Load"),
    y=Axis("Cost"),
    lines=[Line(series="d", label="d", style=nth_style(0), marks=[Mark(1, 2), Mark(4, 9)])],
)


def texts(**fields):
    sheet = draw(replace(CHART, **fields))
    shapes = [*sheet.heading_and_legend, *(one for _, layer in sheet.layers for one in layer)]
    return [shape.text for shape in shapes if isinstance(shape, Text)]


def test_only_a_logarithmic_axis_says_so():
    assert {"Load", "Cost, log scale"} <= set(texts(y=Axis("Cost", "log")))
    assert {"Load, log scale", "Cost"} <= set(texts(x=Axis("Load", "doubling")))


@settings(max_examples=200)
@given(
    st.lists(st.floats(1e-3, 1e6), min_size=1, max_size=4),
    st.sampled_from(["linear", "log", "doubling"]),
)
@example([0.734, 2.07], "log")
@example([9, 38, 39, 128], "doubling")
@example([30, 184], "linear")
def test_both_ends_of_the_data_have_a_tick_that_tells_its_value(values, kind):
    axis = Axis("", kind)
    scale = scale_of(axis, values, 0, 1000)
    ticks = ticks_of(axis, values, scale)
    for end in min(values), max(values):
        assert min(abs(at - scale.place(end)) for at in ticks) <= (160 if kind == "linear" else 121)
    assert all(second - first > 30 for first, second in pairwise(sorted(ticks)))
    for at, label in ticks.items():
        value = float(label.replace(",", "").replace("k", "e3"))
        assert scale.place(value) == pytest.approx(at, abs=0.2)


@pytest.mark.parametrize("field", ["title", "subject"])
def test_a_long_text_is_never_cut_inside_a_number(field):
    for shift in range(9):
        text = "m" * shift + " 87,277.5" * 20 + " " + "z" * shift
        (cut,) = (one for one in texts(**{field: text}) if "…" in one)
        assert set(re.findall(r"[\d.,]+", cut)) == {"87,277.5"}


def test_a_long_subject_keeps_its_lengths():
    start = "amd/Kimi-K2.7-Code-MXFP4: about 87,277 in / 825 out, "
    assert any(one.startswith(start) for one in texts(subject=start + "traces_" * 20))


def test_a_chart_says_whose_it_is_and_goes_with_them(browser, build, layout):
    loads = {"early": [4], "late": [64]}
    build([entry(name, version(layout, deployment(a=name), loads[name])) for name in loads])
    page = browser.new_page()
    page.goto(layout.report.as_uri())
    chart = page.locator("figure", has_text="Distribution of TTFT")
    expect(chart).to_contain_text("1 of 2 deployments: late.")
    latency = page.locator("figure", has_text="TPOT against concurrency")
    expect(latency).to_contain_text("Configured SLO: p95 ≤ 50 ms")
    page.get_by_role("checkbox", name="late").uncheck()
    expect(chart).to_be_hidden()
    expect(latency).to_be_visible()
    page.get_by_role("checkbox", name="late").check()
    expect(chart).to_be_visible()


@pytest.mark.parametrize("style", [nth_style(index) for index in range(7)])
def test_the_markers_of_a_faint_line_share_a_path_and_lie_on_their_points(browser, style):
    chart = replace(CHART, lines=[replace(CHART.lines[0], style=style, faint=True)])
    sheet = draw(chart)
    page = browser.new_page()
    page.set_content(as_svg(sheet, chart)[1])
    covers = "(path, [x, y]) => [0, 2, -2].map(by => path.isPointInFill(new DOMPoint(x + by, y)))"
    for spot in sheet.spots:
        found = page.locator("[data-series] g > *").evaluate(covers, [spot.x, spot.y])
        assert found == [True, False, False]
    page.close()


def test_the_later_rows_of_a_long_table_come_when_they_are_needed(browser, build, layout):
    build([entry(f"d{n}", version(layout, deployment(a=n), range(1, 43))) for n in range(5)])
    page = browser.new_page()
    page.goto(layout.report.as_uri())
    rows = page.locator("#points tbody tr:visible")
    expect(rows).to_have_count(200)
    page.fill("#points input", "d4")
    expect(rows).to_have_count(42)
    page.fill("#points input", "")
    for _ in range(2):
        page.click("#points th >> text=Deployment")
    expect(rows.first).to_contain_text("d4")
    for need in (
        rows.last.scroll_into_view_if_needed,
        lambda: page.keyboard.press("Control+f"),
        lambda: page.emulate_media(media="print"),
    ):
        page.reload()
        page.fill("#points input", "d")
        expect(rows).to_have_count(200)
        need()
        expect(rows).to_have_count(210)

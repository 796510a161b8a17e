"""Uses the report in a browser: with the pointer, with the keyboard and on a phone."""

import csv
import math
import re

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from benchmarks.studies import deployment, entry, version
from tests.report.stored import crashed_entry

PHONE = {"width": 390, "height": 700}


@pytest.fixture
def visit(browser, build, layout):
    """Opens a report offline. Any console message or request fails the test."""
    troubles = []

    def open_page(entries=None, **options):
        names = {"small": deployment(), "<img src=x onerror=alert(1)>": deployment(2, 2)}
        usual = (entry(name, version(layout, shape, [4, 64, 512])) for name, shape in names.items())
        build(entries or list(usual), prices={"*": 2.0})
        page = browser.new_context(offline=True, **options).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: troubles.append(what))
        page.on("request", lambda one: one.url.startswith("http") and troubles.append(one.url))
        page.goto(layout.report.as_uri())
        return page

    yield open_page
    assert troubles == []


def test_a_reader_can_hover_toggle_sort_filter_and_download(visit, layout):
    page = visit()
    toggle = page.locator(".legend label", has_text="small")
    series = toggle.get_attribute("data-series")
    mark = page.locator("figure").first.locator(f'[data-series="{series}"] use').last
    mark.hover(force=True)
    expect(page.locator("#tip b")).to_have_text("small")
    expect(page.locator("#tip")).to_contain_text("Steady throughput per GPU")

    toggle.click()
    expect(mark).to_be_hidden()
    toggle.click()
    expect(mark).to_be_visible()

    heading = page.locator("#points th", has_text="Steady throughput per GPU")
    cells = page.locator(
        f"#points tbody tr > :nth-child({heading.evaluate('h => h.cellIndex') + 1})"
    )
    for descending in (False, True):
        heading.click()
        values = [float(text.split()[0].replace(",", "")) for text in cells.all_inner_texts()]
        assert len(values) == 6
        assert values == sorted(values, reverse=descending)

    page.fill("#points input", "small")
    expect(page.locator("#points tbody tr:visible")).to_have_count(3)

    page.fill("#points input", "small 8192")
    expect(page.locator("#points tbody tr:visible")).to_have_count(3)
    heading, *lines = layout.points_csv.read_text().splitlines()
    own = [line for line in lines if line.startswith("small")]
    assert downloaded(page).splitlines() == [heading, *own[::-1]]
    page.reload()
    assert downloaded(page) == layout.points_csv.read_text()


def downloaded(page):
    with page.expect_download() as download:
        page.click("text=Download CSV")
    return download.value.path().read_text()


def test_the_report_is_readable_on_a_phone_without_javascript(visit):
    page = visit(java_script_enabled=False, viewport={"width": 360, "height": 700})
    expect(page.locator(".winner")).to_be_in_viewport()
    expect(page.locator("figure svg").first).to_be_visible()
    expect(page.locator("#points input")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_keyboard_reaches_the_values_that_a_chart_plots(visit):
    page = visit()
    page.locator(".legend input").last.focus()
    page.keyboard.press("Tab")
    tip = page.locator("#tip")
    expect(tip).to_contain_text("Concurrency4")
    page.keyboard.press("ArrowRight")
    expect(tip).to_contain_text("Concurrency64")
    expect(page.locator("#ring")).to_be_in_viewport()
    expect(tip).not_to_contain_text("E2E p50")
    page.keyboard.press("Tab")
    expect(tip).to_contain_text("E2E p50")
    page.keyboard.press("Escape")
    expect(tip).to_be_hidden()


def test_the_pointer_reads_between_points_and_names_those_that_coincide(visit, layout):
    page = visit([entry(name, version(layout, deployment(a=name), [4, 512])) for name in "ab"])
    chart = page.locator("figure", has_text="Distribution of TTFT")
    marks = chart.locator("[data-series] use")
    marks.nth(4).hover(force=True)
    expect(page.locator("#tip")).to_contain_text("Also here: b")
    median, box = marks.nth(4).bounding_box(), chart.bounding_box()
    page.mouse.move(box["x"] + 0.9 * box["width"], median["y"] + median["height"] / 2)
    assert float(page.locator("#tip dd").last.inner_text()) == pytest.approx(50, abs=1)


def test_a_phone_shows_a_name_beside_its_numbers_and_legible_charts(visit):
    page = visit(viewport=PHONE)
    row = page.locator("#points tbody tr").first
    row.locator("td").nth(8).scroll_into_view_if_needed()
    name = row.locator("th").bounding_box()
    assert name["x"] >= 0 and name["x"] + name["width"] < 195
    expect(row.locator("td").nth(8)).to_be_in_viewport()
    scale = "t.ownerSVGElement.getScreenCTM().a"
    size = f"all => all.map(t => parseFloat(getComputedStyle(t).fontSize) * {scale})"
    assert min(page.locator("svg text").evaluate_all(size)) > 9


def test_a_faint_deployment_is_drawn_clearly_once_the_others_are_hidden(visit, layout):
    page = visit(
        [
            entry(f"d{n}", version(layout, deployment(a=n), [4, 64], speed=1 + n / 10))
            for n in range(10)
        ]
    )
    page.click("text=None")
    page.click("text=drawn faintly")
    toggle = page.locator(".legend label", has_text="d0")
    toggle.click()
    page.mouse.move(0, 0)
    own = f'[data-series="{toggle.get_attribute("data-series")}"]'
    expect(page.locator(f".panel svg {own} > path").first).to_have_css("stroke-opacity", "1")
    expect(page.locator("text=The grey band").first).to_be_hidden()
    expect(page.locator("#timelines [data-series] text:visible")).to_have_text(["d0"])


def test_simulated_points_are_set_apart_in_a_mixed_report(visit, layout):
    pretend = version(layout, replace(deployment(a=1), simulated=True), [4], speed=9)
    page = visit([entry("a", pretend), entry("b", version(layout, deployment(), [4]))])
    expect(page.locator("header")).to_contain_text("1 valid point · 1 simulated point")
    expect(page.locator(".banner")).to_contain_text("Partly simulated")
    for _ in range(3):
        expect(page.locator("#points tbody a")).to_have_text(["b", "a"])
        page.click("#points th >> text=Steady throughput per GPU")


def test_the_ranking_follows_the_readers_own_limits(visit, layout):
    page = visit([entry("a", version(layout, deployment(4, 1), [4, 16, 64]))])
    _, low, high = csv.DictReader(layout.points_csv.read_text().splitlines())
    speed, throughput = (
        math.sqrt(float(low[key]) * float(high[key]))
        for key in ("interactivity_tok_s", "steady_total_tok_s_per_gpu")
    )
    page.click("text=Try your own limits")
    page.get_by_label("Tok/s per user at least").fill(str(speed))
    expected = f"a: about {throughput:,.0f} tok/s per GPU at concurrency 32, interpolated"
    expect(page.locator(".answer li")).to_contain_text(expected)
    page.get_by_label("Tok/s per user at least").fill("1")
    expect(page.locator(".answer li")).to_have_text(re.compile(r"at concurrency 64$"))
    page.get_by_label("TPOT p95").fill("1")
    expect(page.locator(".answer")).to_contain_text("No point is shown to meet")


def test_a_failure_leads_to_its_log_and_its_history_fits_a_phone(visit, layout):
    crashed = crashed_entry(layout, "m", "It ran out of memory.", ["x" * 300], speed=0.5)
    page = visit([crashed], viewport=PHONE)
    page.click("#attention a")
    expect(page.locator(".diagnosis pre")).to_be_in_viewport()
    expect(page.locator("#comparisons")).to_contain_text("Crashed at concurrency 16")
    expect(page.locator("#comparisons td.worse")).to_have_text("worse")
    page.locator("#trends [data-series] use").last.click(force=True)
    expect(page.locator("#tip")).to_contain_text("Run ")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

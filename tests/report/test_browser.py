import os

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.studies import deployment, entry, version


@pytest.fixture(scope="module")
def browser(need):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=need("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser, build, layout):
    """Opens a report offline. Any console message or request fails the test."""
    names = {"small": deployment(), "<img src=x onerror=alert(1)>": deployment(2, 2)}
    entries = [entry(name, version(layout, shape, [4, 64, 512])) for name, shape in names.items()]
    build(entries, prices={"*": 2.0})
    troubles = []

    def open_page(**options):
        page = browser.new_context(offline=True, **options).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: troubles.append(what))
        page.on("request", lambda one: one.url.startswith("http") and troubles.append(one.url))
        page.goto(layout.report.as_uri())
        return page

    yield open_page
    assert troubles == []


def test_hover_toggle_sort_filter_and_download(visit, layout):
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

    with page.expect_download() as download:
        page.click("text=Download CSV")
    assert download.value.path().read_bytes() == layout.points_csv.read_bytes()


def test_it_reads_on_a_phone_without_javascript(visit):
    page = visit(java_script_enabled=False, viewport={"width": 360, "height": 700})
    expect(page.locator(".winner")).to_be_in_viewport()
    expect(page.locator("figure svg").first).to_be_visible()
    expect(page.locator("#points input")).to_be_hidden()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

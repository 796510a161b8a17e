import csv
import os

import pytest
from playwright.sync_api import sync_playwright

from benchmarks.studies import build_report
from servemake.metrics.settings import ReportSettings
from servemake.report import stages
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "results")


def inventory_of(layout, entries):
    imports = [f"imports/{path.name}" for path in layout.imports.glob("*.json")]
    return Inventory(entries=entries, imports=imports)


@pytest.fixture
def tabulate(layout):
    """Writes the tables of these entries, and returns the rows of points.csv."""

    def run(entries, **settings):
        stages.write_tables(layout, inventory_of(layout, entries), ReportSettings(**settings))
        return list(csv.DictReader(layout.points_csv.read_text().splitlines()))

    return run


@pytest.fixture
def build(layout):
    """Writes the tables, plots and page of these entries, and returns the page."""

    def run(entries, **settings):
        build_report(layout, inventory_of(layout, entries), ReportSettings(**settings))
        return layout.report.read_text()

    return run


@pytest.fixture(scope="module")
def browser(need):
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=need("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        yield chromium
        chromium.close()

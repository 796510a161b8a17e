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


@pytest.fixture
def tabulate(layout):
    def run(entries, **settings):
        imports = [f"imports/{path.name}" for path in layout.imports.glob("*.json")]
        inventory = Inventory(entries=entries, imports=imports)
        stages.write_tables(layout, inventory, ReportSettings(**settings))
        return list(csv.DictReader(layout.points_csv.read_text().splitlines()))

    return run


@pytest.fixture
def build(layout):
    def run(entries, **settings):
        imports = [f"imports/{path.name}" for path in layout.imports.glob("*.json")]
        build_report(
            layout, Inventory(entries=entries, imports=imports), ReportSettings(**settings)
        )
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

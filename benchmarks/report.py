"""Times metrics, plots and report on made-up studies: python -m benchmarks.report"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.studies import sweep
from servemake.store import files
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout

# deployments, models, points of each deployment, and whether it has recipes and role series
STUDIES = (
    (3, 1, 4, True),
    (200, 1, 10, False),
    (200, 1, 10, True),
    (200, 20, 10, False),
    (2000, 1, 10, True),
)
STAGES = """
import sys
from pathlib import Path
from servemake.metrics.settings import ReportSettings
from benchmarks.studies import build_report
from servemake.store import files, inventory, layout

results, settings = layout.Layout(Path(sys.argv[1])), ReportSettings(prices={"*": 2.0})
build_report(results, files.load(results.root / "all.json", inventory.Inventory), settings)
"""


def build(layout: Layout, inventory: Inventory) -> str:
    """In a new process, so that imports count."""
    files.save(layout.root / "all.json", inventory)
    started = time.time()
    subprocess.run([sys.executable, "-c", STAGES, layout.root], check=True)
    seconds = time.time() - started
    plots = list(layout.plots.glob("*.svg"))
    drawn = sum(plot.stat().st_mtime > started for plot in plots)
    return f"{seconds:.1f} s, {drawn} of {len(plots)} plots"


def time_to_use(report: Path) -> str:
    """From opening the file in Chromium until the filter of the points has answered."""
    if not (chromium := shutil.which("chromium")):
        return "no chromium"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        started = time.time()
        page.goto(report.as_uri())
        page.fill("#points input", "tp8")
        page.wait_for_selector("#points output:has-text('rows')")
        return f"{time.time() - started:.1f} s"


def main() -> None:
    """Takes the numbers of the rows to run, from 1. By default it runs them all."""
    study_headings = "| Deployments | Models | Points | Detailed"
    print(study_headings, "From nothing | After one new point | Report | Usable after |", sep=" | ")
    print("|--:|--:|--:|---|---|---|--:|--:|")
    for deployments, models, points, detailed in [
        STUDIES[int(n) - 1] for n in sys.argv[1:]
    ] or STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            layout = Layout(Path(folder))
            inventory = Inventory(entries=sweep(layout, deployments, models, points, detailed))
            points_of_first = inventory.entries[0].shown.points
            new_point = points_of_first.pop()
            cold = build(layout, inventory)
            page = f"{layout.report.stat().st_size / 1e6:.1f} MB", time_to_use(layout.report)
            points_of_first.append(new_point)
            warm = build(layout, inventory)
            study = deployments, models, deployments * points, "yes" if detailed else "no"
            print("|", " | ".join(map(str, (*study, cold, warm, *page))), "|", flush=True)


if __name__ == "__main__":
    main()

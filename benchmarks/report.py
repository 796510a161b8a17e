"""Times metrics, plots and report on made-up studies: python -m benchmarks.report"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.studies import sweep, version
from servemake.store import files
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout

# deployments, models, points of each deployment
STUDIES = ((3, 1, 4), (200, 1, 10), (200, 20, 10), (2000, 1, 10))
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


def main() -> None:
    print("| Deployments | Models | Points | From nothing | After one new point | Report |")
    print("|--:|--:|--:|---|---|--:|")
    for deployments, models, points in STUDIES:
        with tempfile.TemporaryDirectory() as folder:
            layout = Layout(Path(folder))
            inventory = Inventory(entries=sweep(layout, deployments, models, points))
            cold = build(layout, inventory)
            shown = inventory.entries[0].shown
            shown.points.extend(version(layout, shown.deployment, [3]).points)
            warm = build(layout, inventory)
            size = f"{layout.report.stat().st_size / 1e6:.1f} MB"
            print(
                f"| {deployments} | {models} | {deployments * points} | {cold} | {warm} | {size} |"
            )


if __name__ == "__main__":
    main()

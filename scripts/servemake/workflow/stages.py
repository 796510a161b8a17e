"""From the store to the report. Each function is the body of one rule."""

from pathlib import Path

from servemake.formats.keys import content_key
from servemake.metrics.settings import ReportSettings
from servemake.store.files import load, save, write_atomically
from servemake.store.inventory import Inventory
from servemake.study.cache import code_stamp
from servemake.study.study import Study


class Stages:
    def __init__(self, study: Study) -> None:
        self._study, self._layout = study, study.layout
        self.inventory = study.layout.work / "inventory.json"
        self.tables = study.layout.work / "tables.json"
        self.plots = study.layout.work / "plots.json"
        self._stamp = study.layout.work / "report.stamp"

    @property
    def outputs(self) -> list[Path]:
        layout = self._layout
        return [self.inventory, self.tables, layout.points_csv, self.plots, layout.report]

    def is_current(self) -> bool:
        stamp = self._stamp.read_bytes() if self._stamp.exists() else None
        return stamp == self._stamp_of(self._study.inventory())

    def collect(self) -> None:
        save(self.inventory, self._study.inventory(), durable=False)
        self._study.save_caches()

    def metrics(self) -> None:
        from servemake.report.stages import write_metrics

        write_metrics(self._layout, load(self.inventory, Inventory), self._study.settings)

    def draw(self) -> None:
        from servemake.report.stages import draw_plots

        self._layout.plots.mkdir(exist_ok=True)
        draw_plots(self._layout, self._study.settings)

    def page(self) -> None:
        from servemake.report.stages import write_report

        write_report(self._layout, self._study.settings)
        stamp = self._stamp_of(load(self.inventory, Inventory))
        write_atomically(self._stamp, stamp, durable=False)

    def run_all(self) -> None:
        for stage in (self.collect, self.metrics, self.draw, self.page):
            stage()

    def _stamp_of(self, inventory: Inventory) -> bytes:
        """Of all that the report was made from, and of what was made, in case that is cut short."""
        settings = [getattr(self._study.settings, n) for n in ReportSettings.__struct_fields__]
        imports = [(self._layout.root / name).stat().st_mtime_ns for name in inventory.imports]
        made = [*self.outputs, *sorted(self._layout.plots.glob("*"))]
        sizes = [path.stat().st_size for path in made if path.exists()]
        return content_key((inventory, settings, imports, sizes, code_stamp())).encode()

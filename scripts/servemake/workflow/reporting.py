"""Serves the rules that write the tables, the plots and the report."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

from servemake.errors import InputError, suggestion
from servemake.formats.keys import content_key
from servemake.metrics.parallel import processes_for, spread
from servemake.metrics.settings import ReportSettings
from servemake.store.attempts import stamp_of
from servemake.store.cache import code_stamp
from servemake.store.files import load, save
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout
from servemake.store.locks import wait_for_lock
from servemake.workflow.stamps import Stamp

if TYPE_CHECKING:
    from servemake.report.plots.specs import Chart

CHARTS_PER_PROCESS = 8  # fewer do not repay the start of a process


class Report:
    """The tables decide which plots there are, and the page is made from both."""

    def __init__(self, layout: Layout, settings: ReportSettings, held: ExitStack) -> None:
        self._layout, self._settings, self._held = layout, settings, held
        self._plots_file = layout.work / "plots.json"
        tables = [layout.points_csv, layout.history_csv, layout.tables, self._plots_file]
        self.tables = Stamp(layout.work, "tables", tables)
        self.page = Stamp(layout.work, "page", [layout.report])
        self._tables_key = ""
        self._charts: dict[str, Chart] | None = None
        self._plots: dict[str, str] | None = None
        self._stale_plots: set[str] = set()

    def has_fresh_tables(self, inventory: Inventory) -> bool:
        self._tables_key = self._key(inventory)
        return self.tables.holds(self._tables_key)

    def has_fresh_page(self) -> bool:
        return self.page.holds(self._tables_key)

    @property
    def plots(self) -> dict[str, str]:
        """The key of each plot that the tables call for, by name."""
        if self._plots is None:
            try:
                self._plots = load(self._plots_file, dict[str, str])
            except (OSError, InputError):
                return {}
        return self._plots

    def plot_stamp(self, name: str) -> Stamp:
        return Stamp(self._layout.work, f"plot-{name}", self._layout.plot_files(name))

    def has_fresh_plot(self, name: str) -> bool:
        if name not in self.plots:
            raise InputError(
                f"The report has no plot called {name}. {suggestion(name, self.plots)}"
            )
        if not self.plot_stamp(name).holds(self.plots[name]):
            self._stale_plots.add(name)
        return name not in self._stale_plots

    def write_tables(self, take_inventory: Callable[[], Inventory]) -> None:
        from servemake.report.stages import write_tables

        layout = self._layout
        # Calls take turns from here on, so the last report has the points of all of them.
        self._held.enter_context(wait_for_lock(layout.work / "report.lock"))
        inventory = take_inventory()
        self._tables_key = self._key(inventory)
        self._charts = {c.name: c for c in write_tables(layout, inventory, self._settings)}
        self._plots = {name: content_key((code_stamp(), c)) for name, c in self._charts.items()}
        save(self._plots_file, self._plots, durable=False)
        self.tables.write(self._tables_key)

    def draw_plot(self, name: str) -> None:
        from servemake.report.plots.files import draw_plot
        from servemake.report.stages import read_charts

        self._charts = self._charts or {
            c.name: c for c in read_charts(self._layout, self._settings)
        }
        processes = processes_for(len(self._stale_plots), CHARTS_PER_PROCESS)
        spread(partial(draw_plot, self._layout), [self._charts[name]], processes)
        self.plot_stamp(name).write(self.plots[name])

    def write_page(self) -> None:
        from servemake.report.stages import write_report

        write_report(self._layout, self._settings, list(self.plots))
        self.page.write(self._tables_key)

    def _key(self, inventory: Inventory) -> str:
        stored = {file for files in inventory.metrics.values() for file in files}
        stamps = [stamp_of(self._layout, file) for file in (*sorted(stored), *inventory.imports)]
        return content_key((inventory, stamps, self._settings, code_stamp()))

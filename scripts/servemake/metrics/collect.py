"""Assembles the tables from a study's stored attempts and imports."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from servemake.formats.imports import ImportedFile
from servemake.formats.labels import label
from servemake.formats.points import Load, Point
from servemake.masking.published import mask, printable
from servemake.metrics.accuracy import as_runs, gated
from servemake.metrics.entries import joined
from servemake.metrics.importers.grouping import Workloads, with_imports
from servemake.metrics.published import (
    provenance_of,
    public_conditions,
    public_diagnosis,
    public_job,
    series_of,
)
from servemake.metrics.recipe_metrics import read_outcomes
from servemake.metrics.rows import failed_row, with_derived_values
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Outcome, Row, Series, Tables, Workload, explained
from servemake.store import files
from servemake.store.inventory import Entry, Inventory, PastAttempt, Version
from servemake.store.layout import Layout


def collect(layout: Layout, inventory: Inventory, settings: ReportSettings) -> Tables:
    return Collector(layout, inventory, settings).tables()


def without_hidden(tables: Tables, settings: ReportSettings) -> Tables:
    shown = [one for one in tables.series if not any(map(one.matches, settings.hide))]
    return replace(tables, series=shown, hidden=len(tables.series) - len(shown))


def _outcomes(layout: Layout, inventory: Inventory, settings: ReportSettings) -> dict[str, Outcome]:
    """Returns the outcome of each stored file. An inventory may leave out the metrics files."""
    recipes = defaultdict(list, inventory.metrics)
    for entry in () if recipes else inventory.entries:
        versions = (entry.shown, *entry.history)
        recipes[entry.name] += [point.file for one in versions for point in one.points]
    return read_outcomes(layout, settings, recipes, may_write=inventory.may_write)


class Collector:
    def __init__(self, layout: Layout, inventory: Inventory, settings: ReportSettings) -> None:
        self._layout, self._inventory, self._settings = layout, inventory, settings
        self._outcomes = _outcomes(layout, inventory, settings)
        self._workloads = Workloads([])
        # Accuracy belongs to a deployment, whichever of the recipes that share it asked.
        self._checks: dict[str, dict[str, Outcome]] = {
            version.deployment.key: {}
            for entry in inventory.entries
            for version in (entry.shown, *entry.history)
        }
        for entry in inventory.entries:
            for point in entry.shown.points:
                if (outcome := self._outcomes[point.file]).cells or outcome.grades:
                    self._checks[entry.shown.deployment.key][point.file] = outcome

    def tables(self) -> Tables:
        """Returns all series, the hidden ones too."""
        paths = (self._layout.root / name for name in self._inventory.imports)
        imports = [self._take_scores(files.load(path, ImportedFile)) for path in paths]
        measured = [self._entry(*found) for found in joined(self._inventory.entries)]
        series = with_imports(measured, imports, self._settings)
        inventory = self._inventory
        return Tables(series=series, rehearsal=inventory.rehearsal, tunings=inventory.tunings)

    def attempts(self) -> Iterator[tuple[PastAttempt, str, Series]]:
        """Yields every attempt, oldest first, with its point's label and a series of its own."""
        deployments = {k: series_of("", one, {}) for k, one in self._inventory.deployments.items()}
        for attempt in self._inventory.attempts:
            series = deployments[attempt.deployment_key]
            if attempt.file:
                outcome = self._outcomes[attempt.file]
                point, rows = outcome.label, outcome.rows or [_bare_row(outcome, attempt.at)]
            else:
                point = mask(label(attempt.point)) if attempt.point else ""
                rows = [failed_row(attempt.point, mask(attempt.failure or ""), attempt.at)]
            series = replace(
                series,
                name=printable(attempt.recipe),
                conditions=public_conditions(attempt.conditions),
                rows=[with_derived_values(row, series.setup, self._settings) for row in rows],
            )
            yield attempt, point, series

    def _take_scores(self, file: ImportedFile) -> ImportedFile:
        """Moves an import's scores to the deployment that they gate, and returns the rest."""
        if not file.deployment_key or file.deployment_key not in self._checks:
            return file
        self._checks[file.deployment_key][file.digest] = Outcome(grades=as_runs(file.scores))
        return replace(file, scores=[])

    def _entry(self, entry: Entry, selectors: tuple[str, ...]) -> Series:
        earlier = enumerate(reversed(entry.history), 1)
        # Today's accuracy checks say nothing of an earlier run of the same settings.
        key = entry.shown.deployment.key
        others = {k: self._checks[k] for one in entry.history if (k := one.deployment.key) != key}
        history = [
            self._version(f"{entry.name}~{back}", one, others.get(one.deployment.key, {}))
            for back, one in earlier
        ]
        series = self._version(entry.name, entry.shown, self._checks[key])
        return replace(
            series,
            selectors=tuple(map(mask, selectors)),
            reproductions=entry.shown.reproductions,
            state=entry.state,
            reasons=[mask(reason) for reason in entry.reasons],
            stale=entry.outdated,
            failure=entry.failure and public_job(entry.failure),
            unmeasured=[] if entry.state == "fresh" else _unmeasured(entry.shown.asked, series),
            history=history[::-1],
        )

    def _version(self, name: str, version: Version, shared: dict[str, Outcome]) -> Series:
        series = series_of(name, version.deployment, version.conditions)
        own = {point.file: self._outcomes[point.file] for point in version.points}
        rows = [
            with_derived_values(
                self._placed(series, row, point.attempts), series.setup, self._settings
            )
            for point in version.points
            for row in own[point.file].rows
        ]
        crashed = (
            failed_row(crash.point, explained(public_diagnosis(crash.diagnosis)), crash.at)
            for crash in version.crashes
            if crash.diagnosis.point  # a start that failed is the recipe's failure, not a load's
        )
        # A stale point keeps its one row, and the failure of its recipe is told beside it.
        taken = {(row.place, row.repeat) for row in rows}
        rows += [row for row in crashed if (row.place, row.repeat) not in taken]
        checks = (shared | own).values()
        series = replace(series, cells=[cell for outcome in checks for cell in outcome.cells])
        runs = (grade for outcome in checks for grade in outcome.grades)
        return replace(
            gated(series, runs, self._settings),
            searches=[search for outcome in own.values() for search in outcome.searches],
            rows=sorted(rows, key=lambda row: (row.isl or 0, row.osl or 0, row.load, row.repeat)),
            remarks=[remark for outcome in own.values() for remark in outcome.remarks],
            asked=version.asked,
            jobs=[public_job(job) for job in version.jobs],
            provenance=provenance_of(version.jobs),
        )

    def _placed(self, series: Series, row: Row, attempts: int) -> Row:
        row = replace(row, attempts=attempts)
        return self._workloads.place(series.model_key, row) if row.workload.measured else row


def _bare_row(outcome: Outcome, at: datetime) -> Row:
    """Stands for an attempt that has no load metrics, such as a needle."""
    return Row(
        workload=Workload(detail=outcome.label),
        status="invalid" if outcome.reason else "valid",
        reason=outcome.reason,
        measured_at=at.isoformat(timespec="seconds"),
    )


def _unmeasured(asked: tuple[Point, ...], series: Series) -> list[Row]:
    tried = {row.place for row in series.rows}
    rows = (failed_row(point, "it was not measured") for point in asked if isinstance(point, Load))
    return [row for row in rows if row.place not in tried]

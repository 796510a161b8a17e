"""Keeps each recipe's metrics and verdicts in results/metrics/, so raw records are read once."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from servemake.formats.results import Measurement
from servemake.metrics.outcomes import damaged_outcome, outcome_of
from servemake.metrics.parallel import processes_for, spread
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Outcome
from servemake.store import files
from servemake.store.attempts import Attempt, stamp_of
from servemake.store.layout import Layout
from servemake.store.metrics_files import ATTEMPTS_PER_PROCESS, metrics_key


class RecipeMetrics(Struct):
    key: str
    outcomes: dict[str, Outcome]  # by stored file


def write_metrics(
    layout: Layout, settings: ReportSettings, recipe: tuple[str, Sequence[str]]
) -> list[Attempt]:
    """Derives the metrics of a recipe, given by its name and stored files."""
    return _derive(layout, settings, recipe)[1]


def read_outcomes(
    layout: Layout,
    settings: ReportSettings,
    recipes: Mapping[str, Sequence[str]],
    *,
    may_write: bool = True,
) -> dict[str, Outcome]:
    """Returns the outcome of each stored file, and derives those that are not up to date."""
    outcomes: dict[str, Outcome] = {}
    stale = []
    for name, stored in recipes.items():
        known = _read(layout.metrics_file(name))
        if known and known.key == _key(layout, settings, stored):
            outcomes |= known.outcomes
        else:
            stale.append((name, stored))
    processes = processes_for(sum(len(stored) for _, stored in stale), ATTEMPTS_PER_PROCESS)
    for derived, _ in spread(
        partial(_derive, layout, settings, may_write=may_write), stale, processes
    ):
        outcomes |= derived
    return outcomes


def _derive(
    layout: Layout,
    settings: ReportSettings,
    recipe: tuple[str, Sequence[str]],
    *,
    may_write: bool = True,
) -> tuple[dict[str, Outcome], list[Attempt]]:
    name, stored = recipe
    metrics, attempts = RecipeMetrics(_key(layout, settings, stored), {}), []
    for file in stored:
        stamp = stamp_of(layout, file)
        try:
            measurement = files.load(layout.root / file, Measurement)
        except files.DamagedFile:
            metrics.outcomes[file] = damaged_outcome(file)
        else:
            metrics.outcomes[file], valid = outcome_of(layout.root, settings, measurement)
            attempts.append(Attempt.of(file, stamp, measurement, valid=valid))
    if not may_write:
        return metrics.outcomes, attempts
    with suppress(PermissionError):  # a study that is read-only can still be compared and exported
        files.ignore_in_git(layout.metrics)
        files.save(layout.metrics_file(name), metrics, durable=False)
    return metrics.outcomes, attempts


def _key(layout: Layout, settings: ReportSettings, stored: Sequence[str]) -> str:
    return metrics_key(layout, stored, settings.for_metrics)


def _read(path: Path) -> RecipeMetrics | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=RecipeMetrics)
    return None

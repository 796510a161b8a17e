"""Everything stored about one deployment, and how a new attempt joins it."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from servemake.formats.keys import point_key
from servemake.formats.results import JobRecord, Measurement, RecipeRecord
from servemake.store.files import DamagedFile, load, save
from servemake.store.layout import Layout

T = TypeVar("T")

ATTEMPT_NAME = re.compile(r"([0-9a-f]{16})-(\d+)\.json\.gz")


@dataclass
class History:
    attempts: dict[str, dict[int, Path]] = field(default_factory=dict)  # by point key and number
    jobs: list[JobRecord] = field(default_factory=list)  # oldest first
    recipes: list[RecipeRecord] = field(default_factory=list)
    damaged: list[DamagedFile] = field(default_factory=list)

    def last_attempt(self, key: str) -> int:
        return max(self.attempts.get(key, ()), default=0)


def read_histories(layout: Layout) -> dict[str, History]:
    folders = sorted(path for path in layout.measurements.glob("*") if path.is_dir())
    return defaultdict(History, {folder.name: _read_history(folder) for folder in folders})


def _read_history(folder: Path) -> History:
    history = History()
    for path in sorted(folder.iterdir()):
        if match := ATTEMPT_NAME.fullmatch(path.name):
            history.attempts.setdefault(match[1], {})[int(match[2])] = path
        elif path.name.startswith("job-"):
            _collect(path, JobRecord, history.jobs, history)
        elif path.name.startswith("recipe-"):
            _collect(path, RecipeRecord, history.recipes, history)
    history.jobs.sort(key=lambda job: job.submitted_at)
    return history


def _collect(path: Path, kind: type[T], found: list[T], history: History) -> None:
    try:
        found.append(load(path, kind))
    except DamagedFile as error:
        history.damaged.append(error)


def last_attempt(layout: Layout, deployment_key: str, key: str) -> int:
    paths = (layout.measurements / deployment_key).glob(f"{key}-*")
    matches = (ATTEMPT_NAME.fullmatch(path.name) for path in paths)
    return max((int(match[2]) for match in matches if match), default=0)


def latest(layout: Layout, deployment_key: str, key: str) -> Measurement | None:
    path = layout.attempt(deployment_key, key, last_attempt(layout, deployment_key, key))
    try:
        return load(path, Measurement)
    except (FileNotFoundError, DamagedFile):
        return None


def append(layout: Layout, measurement: Measurement) -> Path:
    deployment_key = measurement.deployment_key
    key = point_key(deployment_key, measurement.point)
    path = layout.attempt(deployment_key, key, last_attempt(layout, deployment_key, key) + 1)
    save(path, measurement)
    return path

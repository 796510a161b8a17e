"""Reads all that is stored about each deployment, and adds new attempts to it."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from servemake.formats.keys import content_key, point_key
from servemake.formats.results import JobRecord, Measurement, RecipeRecord
from servemake.store.files import DamagedFile, load, save
from servemake.store.layout import Layout, job_name

T = TypeVar("T")
ATTEMPT_NAME = re.compile(r"([0-9a-f]{16})-(\d+)(?:_\w+)?\.json\.gz")


@dataclass
class History:
    # By point key: each attempt's number, and its file relative to results/.
    attempts: dict[str, list[tuple[int, str]]] = field(default_factory=dict)
    jobs: list[JobRecord] = field(default_factory=list)  # oldest first
    recipes: list[RecipeRecord] = field(default_factory=list)
    damaged: list[DamagedFile] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        return [file for attempts in self.attempts.values() for _, file in attempts]

    @property
    def last_damaged_job(self) -> int:
        """Returns the highest number among the jobs whose record cannot be read."""
        names = (Path(str(error.path)).stem for error in self.damaged)
        return max((job_number(name) for name in names if name.startswith("job-")), default=0)

    @property
    def last_job(self) -> int:
        return max([self.last_damaged_job, *(job_number(job.id) for job in self.jobs)])

    def last_attempt(self, key: str) -> int:
        return max(self.attempts.get(key, [(0, "")]))[0]


def job_number(job_id: str) -> int:
    """A deployment's jobs are numbered from 1. Two clones may both use a number."""
    number = job_name(job_id).rpartition("-")[2]
    return int(number) if number.isdecimal() else 1


def read_histories(layout: Layout) -> dict[str, History]:
    keys = sorted(path.name for path in layout.measurements.glob("*") if path.is_dir())
    return defaultdict(History, {key: read_history(layout, key) for key in keys})


def read_history(layout: Layout, key: str) -> History:
    history, folder = History(), layout.measurements / key
    for name in sorted(os.listdir(folder)) if folder.is_dir() else ():  # noqa: PTH208
        if match := ATTEMPT_NAME.fullmatch(name):
            attempt = int(match[2]), f"measurements/{key}/{name}"
            history.attempts.setdefault(match[1], []).append(attempt)
        elif name.startswith("job-"):
            _collect(folder / name, JobRecord, history.jobs, history)
        elif name.startswith("recipe-"):
            _collect(folder / name, RecipeRecord, history.recipes, history)
    history.jobs.sort(key=lambda job: job.submitted_at)
    return history


def _collect(path: Path, kind: type[T], found: list[T], history: History) -> None:
    try:
        found.append(load(path, kind))
    except DamagedFile as error:
        history.damaged.append(error)
    except FileNotFoundError:
        pass  # another call has withdrawn a job that it never submitted


def latest(layout: Layout, deployment_key: str, key: str) -> Measurement | None:
    found = []
    for _, path in _attempts(layout, deployment_key, key):
        with suppress(DamagedFile):
            found.append(load(path, Measurement))
    return max(found, key=lambda measurement: measurement.measured_at, default=None)


def append(layout: Layout, measurement: Measurement) -> Path:
    deployment_key = measurement.deployment_key
    key = point_key(deployment_key, measurement.point)
    path = layout.attempt(deployment_key, key, last_attempt(layout, deployment_key, key) + 1)
    save(path, measurement)
    return path


def save_recipe(layout: Layout, record: RecipeRecord) -> None:
    key = content_key((record.selector, record.points))
    save(layout.recipe_record(record.deployment.key, key), record)


def last_attempt(layout: Layout, deployment_key: str, key: str) -> int:
    return max((number for number, _ in _attempts(layout, deployment_key, key)), default=0)


def _attempts(layout: Layout, deployment_key: str, key: str) -> list[tuple[int, Path]]:
    paths = (layout.measurements / deployment_key).glob(f"{key}-*")
    matches = ((ATTEMPT_NAME.fullmatch(path.name), path) for path in paths)
    return [(int(match[2]), path) for match, path in matches if match]

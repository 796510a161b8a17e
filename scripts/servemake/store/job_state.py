"""Holds what a running job is doing right now, for the live view. Nothing else depends on it."""

from contextlib import suppress

from msgspec import Struct

from servemake.errors import InputError
from servemake.store.files import load
from servemake.store.layout import JobFolder


class JobState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    phase: str
    label: str = ""
    workers: tuple[int, int] | None = None  # ready, and planned
    requests: tuple[int, int] | None = None  # done, and all, of the point that is running
    points: tuple[int, int] = (0, 0)
    expected_end: float | None = None  # Unix time, by the durations of earlier points
    deadline: float | None = None  # Unix time, by the time limit


def read_job_state(folder: JobFolder) -> JobState | None:
    with suppress(OSError, InputError):
        return load(folder.state, JobState)
    return None

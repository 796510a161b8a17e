"""Tells which job made each attempt, when, and whether it was valid, without its raw records."""

import os
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec import Struct

from servemake.formats.results import Conditions, Measurement
from servemake.store.cache import Cache
from servemake.store.files import DamagedFile, load
from servemake.store.layout import Layout

NEVER = datetime.min.replace(tzinfo=UTC)
Stamp = tuple[int, int]


class Attempt(Struct, frozen=True, array_like=True):
    file: str  # relative to results/
    stamp: Stamp
    job: str | None = None  # None: the file is damaged
    valid: bool = False
    at: datetime = NEVER
    conditions: Conditions | None = None  # None: only the job's record has them

    @classmethod
    def of(cls, file: str, stamp: Stamp, measurement: Measurement, *, valid: bool) -> "Attempt":
        conditions = measurement.provenance.conditions if measurement.provenance else None
        return cls(file, stamp, measurement.job, valid, measurement.measured_at, conditions)


def stamp_of(layout: Layout, file: str) -> Stamp:
    """A stored file whose size and time are unchanged is not read again."""
    status = os.stat(f"{layout.root}/{file}")  # noqa: PTH116
    return status.st_size, status.st_mtime_ns


class AttemptIndex:
    def __init__(
        self, layout: Layout, is_valid: Callable[[Measurement], bool], premises: object
    ) -> None:
        self._layout, self._is_valid = layout, is_valid
        self._cache = Cache(layout.work, "attempts", Attempt, premises)

    def get(self, file: str) -> Attempt:
        stamp = stamp_of(self._layout, file)
        if (known := self._cache.get(file)) and known.stamp == stamp:
            return known
        try:
            measurement = load(self._layout.root / file, Measurement)
        except DamagedFile:
            return self.add(Attempt(file, stamp))
        return self.add(Attempt.of(file, stamp, measurement, valid=self._is_valid(measurement)))

    def add(self, attempt: Attempt) -> Attempt:
        return self._cache.put(attempt.file, attempt)

    def save(self) -> None:
        self._cache.save()

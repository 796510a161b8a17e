"""What the store holds about each point, without reading every raw record on every call."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from servemake.formats.records import LoadRecords
from servemake.formats.results import Measurement, Provenance
from servemake.store.files import DamagedFile, load
from servemake.store.history import read_histories
from servemake.store.layout import Layout
from servemake.study.cache import Cache

IDENTITIES = {"image_digest": "image", "model_revision": "model", "observed_gpu": "GPU"}


class Attempt(Struct, frozen=True, array_like=True):
    file: str  # relative to results/
    stamp: tuple[int, int]
    job: str | None  # None: the file is damaged
    valid: bool


def differences(old: Provenance, new: Provenance) -> list[str]:
    pairs = ((word, getattr(old, name), getattr(new, name)) for name, word in IDENTITIES.items())
    return [
        f"the {word} is now {now}, was {was}"
        for word, was, now in pairs
        if was and now and was != now
        # Each runtime has its own kind of digest for one and the same image.
        if word != IDENTITIES["image_digest"] or _kind(was) == _kind(now)
    ]


def _kind(digest: str) -> str:
    return digest.rpartition(":")[0]


def latest_known(provenances: Iterable[Provenance]) -> Provenance:
    known = {n: value for p in provenances for n in IDENTITIES if (value := getattr(p, n))}
    return Provenance(**known)


class AttemptIndex:
    def __init__(self, layout: Layout, max_failed_fraction: float) -> None:
        self._root = layout.root
        self.histories = read_histories(layout)
        self._max_failed_fraction = max_failed_fraction
        self._cache = Cache(layout.work, "verdicts", Attempt, max_failed_fraction)
        self._checked: dict[tuple[str, str], list[Attempt]] = {}

    def attempts(self, deployment_key: str, key: str) -> list[Attempt]:
        """Oldest first."""
        if (deployment_key, key) not in self._checked:
            paths = self.histories[deployment_key].attempts.get(key, {})
            self._checked[deployment_key, key] = [self._read(paths[n]) for n in sorted(paths)]
        return self._checked[deployment_key, key]

    def records(self, attempt: Attempt) -> LoadRecords | None:
        records = load(self._root / attempt.file, Measurement).records
        return records if isinstance(records, LoadRecords) else None

    def save(self) -> None:
        self._cache.save()

    def _read(self, path: Path) -> Attempt:
        name, status = "/".join(path.parts[-3:]), path.stat()
        stamp = status.st_size, status.st_mtime_ns
        if (known := self._cache.get(name)) and known.stamp == stamp:
            return known
        from servemake.metrics.kinds import reasons_against

        try:
            measurement = load(path, Measurement)
        except DamagedFile:
            return self._cache.put(name, Attempt(name, stamp, None, False))
        valid = not reasons_against(measurement, self._max_failed_fraction)
        return self._cache.put(name, Attempt(name, stamp, measurement.job, valid))

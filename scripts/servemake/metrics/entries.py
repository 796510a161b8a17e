"""Joins the recipes that are one deployment under one name, and names each result uniquely."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import zip_longest

from msgspec.structs import replace

from servemake.masking.published import printable
from servemake.store.inventory import Entry, Version

_WORST_FIRST = ("failed", "stale", "incomplete", "fresh")


def joined(entries: list[Entry]) -> Iterator[tuple[Entry, tuple[str, ...]]]:
    """Yields each entry with the selectors of its recipes, in the order of their first launch."""
    alike: dict[tuple[str, str, bool], list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=_first_launch):
        alike[entry.name, entry.cluster, entry.outdated].append(entry)
    clusters = Counter(name for name, _ in {key[:2] for key in alike})
    for (name, cluster, outdated), same in alike.items():
        # Stale points never join current ones.
        stale = "-stale" if outdated and (name, cluster, False) in alike else ""
        place = f"@{cluster}" if cluster and clusters[name] > 1 else ""
        entry = replace(_one_entry(same), name=printable(name + stale + place))
        yield entry, tuple(one.selector for one in same)


def _first_launch(entry: Entry) -> tuple[float, str, str]:
    versions = (entry.shown, *entry.history)
    times = [job.submitted_at.timestamp() for version in versions for job in version.jobs]
    return min(times, default=float("inf")), entry.name, entry.selector


def _one_entry(same: list[Entry]) -> Entry:
    if len(same) == 1:
        return same[0]
    newest_first = zip_longest(*(reversed(entry.history) for entry in same))
    return replace(
        min(same, key=lambda entry: _WORST_FIRST.index(entry.state)),
        reasons=list(dict.fromkeys(reason for entry in same for reason in entry.reasons)),
        shown=_one_version([entry.shown for entry in same]),
        history=[_one_version(list(filter(None, versions))) for versions in newest_first][::-1],
    )


def _one_version(versions: list[Version]) -> Version:
    same = [one for one in versions if one.deployment.key == versions[0].deployment.key]
    jobs = {job.id: job for one in same for job in one.jobs}
    return replace(
        same[0],
        asked=tuple(dict.fromkeys(point for one in same for point in one.asked)),
        points=list({point.key: point for one in same for point in one.points}.values()),
        reproductions=tuple(recipe for one in same for recipe in one.reproductions),
        jobs=sorted(jobs.values(), key=lambda job: job.submitted_at),
        crashes=list({crash.point: crash for one in same for crash in one.crashes}.values()),
    )

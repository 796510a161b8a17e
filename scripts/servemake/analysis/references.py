"""Resolves the names by which users refer to deployments and to their earlier versions."""

from collections.abc import Sequence

from servemake.errors import InputError, nearest
from servemake.metrics.tables import Series


def find_series(study: Sequence[Series], reference: str) -> Series:
    """Returns the one deployment that a reference names. NAME~1 is its previous version."""
    found, back = _lookup(study, reference)
    if len(found) > 1:
        raise InputError(f"{reference!r} matches {', '.join(one.name for one in found)}. Name one.")
    if back > len(found[0].history):
        raise InputError(f"{found[0].name} has {len(found[0].history)} earlier version(s).")
    return _version(found[0], back)


def find_pairs(
    study: Sequence[Series], before: str, after: str, cluster: str = ""
) -> list[tuple[Series, Series]]:
    """Pairs each recipe with itself if both globs match the same, or else one with each other."""
    (olds, old_back), (news, new_back) = (_lookup(study, one, cluster) for one in (before, after))
    if [one.name for one in olds] == [one.name for one in news]:
        pairs = [(_version(one, old_back), _version(one, new_back)) for one in news]
    elif len(olds) == 1:
        others = [one for one in news if one is not olds[0] or old_back != new_back]
        pairs = [(_version(olds[0], old_back), _version(one, new_back)) for one in others]
    else:
        raise InputError(
            f"{before!r} matches {', '.join(one.name for one in olds)}. Name one, or give the same"
            " glob twice, as in 'r*~1' 'r*'."
        )
    for one in news:
        if new_back > len(one.history):
            raise InputError(f"{one.name} has {len(one.history)} earlier version(s).")
    # A deployment that failed has no new version, and must still fail the comparison.
    has_failed = any(new.stale or new.failure_text for _, new in pairs)
    is_glob = any(mark in before for mark in "*?[")  # on its first night, every recipe is new
    if all(old_back > len(one.history) for one in olds) and not (has_failed or is_glob):
        raise InputError(f"{olds[0].name} has {len(olds[0].history)} earlier version(s).")
    return pairs


def _lookup(study: Sequence[Series], reference: str, cluster: str = "") -> tuple[list[Series], int]:
    """Returns the deployments that match, and the number of versions to go back."""
    name, _, back = reference.rpartition("~")
    readings = [(reference, 0), *([(name, int(back))] if name and back.isdecimal() else [])]
    for glob, steps in readings:
        found = [one for one in study if glob in (one.name, one.recipe)]
        if found := found or [one for one in study if one.matches(glob)]:
            # Where a recipe was measured on several clusters, its plain name means this one.
            local = {one.recipe for one in found if one.cluster == cluster and "@" not in glob}
            return [
                one for one in found if one.cluster == cluster or one.recipe not in local
            ], steps
    glob = readings[-1][0]
    close = nearest(glob, [one.name for one in study], count=3, cutoff=0.3)
    hint = f" The nearest: {', '.join(close)}." if close else ""
    raise InputError(f"Nothing measured or imported is called {glob!r}.{hint}")


def _version(series: Series, back: int) -> Series:
    """A version that does not exist has no points."""
    if back > len(series.history):
        return Series(name=f"{series.name}~{back}", setup=series.setup, cluster=series.cluster)
    return [*series.history, series][-1 - back]

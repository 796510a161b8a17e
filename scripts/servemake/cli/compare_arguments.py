"""Resolves the two arguments of `servemake compare` to pairs of deployments."""

from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from servemake.analysis.gate import MISSING
from servemake.analysis.references import find_pairs, find_series
from servemake.errors import InputError
from servemake.metrics.collect import Collector, without_hidden
from servemake.metrics.importers.grouping import with_imports
from servemake.metrics.importers.result_files import read_results
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Series
from servemake.report.export.points_csv import read_csv

_ATTEMPT = ".json.gz"
Pairs = list[tuple[Series, Series]]


def pairs_of_tables(before: str, after: str) -> Pairs | None:
    """Pairs the recipes of two points.csv by name. Returns None if neither argument is one."""
    old_path, new_path = (_points_csv(Path(reference)) for reference in (before, after))
    if not old_path and not new_path:
        return None
    if not old_path or not new_path:
        other = after if old_path else before
        cause = "is no points.csv" if Path(other).exists() else "does not exist"
        raise InputError(f"{cause}, and a points.csv can be compared only with another.", other)
    tables = read_csv(old_path), read_csv(new_path)
    # The cluster tells recipes apart only where a table has one recipe on several clusters.
    counts = Counter(one.name for one in tables[0]) | Counter(one.name for one in tables[1])
    old, new = (
        {one.name: one for one in (_named(one, counts[one.name] > 1) for one in table)}
        for table in tables
    )
    return [
        (
            old.get(name) or Series(name=name, setup=new[name].setup),
            new.get(name) or Series(name=name, setup=old[name].setup, state=MISSING),
        )
        for name in old | new
    ]


def _named(series: Series, with_cluster: bool) -> Series:
    is_needed = with_cluster and series.cluster
    return replace(series, name=f"{series.name}@{series.cluster}") if is_needed else series


def _points_csv(path: Path) -> Path | None:
    candidates = (path, path / "points.csv", path / "results/points.csv")
    tables = (one for one in candidates if one.suffix.lower() in (".csv", ".tsv"))
    return next(filter(Path.is_file, tables), None)


def pairs_in_study(
    collector: Collector, before: str, after: str, settings: ReportSettings, cluster: str
) -> Pairs:
    """Each argument names deployments of the study, one stored attempt, or result files."""
    everything = collector.tables()
    named = {before.partition("~")[0], after.partition("~")[0]}
    shown = {one.name for one in without_hidden(everything, settings).series}
    # A glob passes over hidden recipes, and a name still finds them.
    study = [
        one
        for one in everything.series
        if one.name in shown or named & {one.name, one.recipe, *one.selectors}
    ]
    names = [reference.removeprefix("./") for reference in (before, after)]
    if not any(name.endswith(_ATTEMPT) or _is_files(study, name) for name in names):
        return find_pairs(study, names[0], names[1], cluster)
    sides: list[Series] = []
    for name in names:
        if name.endswith(_ATTEMPT):
            sides.append(_attempt(collector, name))
        elif _is_files(study, name):
            sides.append(_read(name, sides + study, settings))
        else:
            sides.append(find_series(study, name))
    return [(sides[0], sides[1])]


def _attempt(collector: Collector, reference: str) -> Series:
    for attempt, _, series in collector.attempts():
        if attempt.file and Path(attempt.file).name == Path(reference).name:
            return replace(series, name=f"{series.name} of {attempt.at:%Y-%m-%d %H:%M:%S}")
    raise InputError("is no stored attempt. results/history.csv lists their files.", reference)


def _is_files(study: list[Series], reference: str) -> bool:
    path = Path(reference)
    is_known = any(one.matches(reference) for one in study)
    return not is_known and path.exists() and path.suffix not in (".yaml", ".yml")


def _read(reference: str, known: list[Series], settings: ReportSettings) -> Series:
    files = []
    for _, result in read_results([Path(reference)]):
        if isinstance(result, InputError):
            raise result
        files.append(replace(result, name=reference, scores=[]))
    # Beside the known series, files that give only mean lengths find their workload.
    found = with_imports(known, files, settings)[len(known) :]
    if len(found) != 1:
        raise InputError(f"holds load results of {len(found)} deployments, not of one.", reference)
    return found[0]

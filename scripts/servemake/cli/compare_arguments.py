"""What the two arguments of `servemake compare` stand for."""

from pathlib import Path

from msgspec.structs import replace

from servemake.analysis.compare import find_series
from servemake.errors import InputError
from servemake.metrics.importers.grouping import with_imports
from servemake.metrics.importers.result_files import read_results
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Series
from servemake.report.export.points_csv import read_csv


def pairs_to_compare(
    study: list[Series], before: str, after: str, settings: ReportSettings
) -> list[tuple[Series, Series]]:
    tables = [_points_csv(Path(reference)) for reference in (before, after)]
    if tables[0] and tables[1]:
        earlier = {series.name: series for series in read_csv(tables[0])}
        later = read_csv(tables[1])
        return [(earlier[series.name], series) for series in later if series.name in earlier]
    if any(tables):
        raise InputError("A points.csv can be compared only with another points.csv.")
    first = _side(study, [], before, settings)
    return [(first, _side(study, [first], after, settings))]


def _points_csv(path: Path) -> Path | None:
    candidates = (path, path / "points.csv", path / "results/points.csv")
    return next((one for one in candidates if one.suffix == ".csv" and one.is_file()), None)


def _side(
    study: list[Series], other: list[Series], reference: str, settings: ReportSettings
) -> Series:
    try:
        return find_series(study, reference.removeprefix("./"))
    except InputError:
        if not Path(reference).exists() or Path(reference).suffix in (".yaml", ".yml"):
            raise
    files = []
    for _, result in read_results([Path(reference)]):
        if isinstance(result, InputError):
            raise result
        files.append(replace(result, name=reference, scores=[]))
    # Beside the others, files that give only mean lengths find their workload.
    known = [*other, *study]
    found = with_imports(known, files, settings)[len(known) :]
    if len(found) != 1:
        raise InputError(f"holds load results of {len(found)} deployments, not of one.", reference)
    return found[0]

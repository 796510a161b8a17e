"""Sorts imported points into deployments and workloads."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import asdict, replace

from servemake.formats.imports import ImportedFile, ImportedPoint, Score, Setup
from servemake.formats.keys import content_key
from servemake.masking.published import mask_image, printable
from servemake.metrics.accuracy import as_runs, gated
from servemake.metrics.rows import imported_row, with_derived_values
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Row, Series, Workload

_LENGTH_SLACK = 1.05
_LENGTH_SCATTER = 0.2  # of one request: the mean of a few may lie further off
_DATASET_SLACK = 1.5  # each run draws other requests from a dataset
_UNTIED = "gates nothing until it is imported with the --name of a current deployment"

Labels = tuple[tuple[str, str], ...]


def with_imports(
    measured: list[Series], files: Iterable[ImportedFile], settings: ReportSettings
) -> list[Series]:
    """Scores that bear the name of a deployment join it. All else becomes a series of its own."""
    workloads = Workloads(measured)
    sweeps: dict[tuple[str, str, Setup, Labels], list[tuple[str, Row]]] = defaultdict(list)
    scores: dict[str, list[Score]] = defaultdict(list)
    seen: set[str] = set()
    for file in sorted(files, key=_oldest_first):
        for point in file.points:
            if _is_copy(file, point, seen):
                continue
            row = with_derived_values(
                imported_row(point, file.tool, settings), point.setup, settings
            )
            row = workloads.place(Series(name="", setup=point.setup).model_key, row)
            labels = tuple(sorted(point.labels.items()))
            sweeps[file.name or "", file.tool, point.setup, labels].append((file.folder, row))
        for score in file.scores:
            scores[file.name or f"{score.model or 'accuracy'} ({file.tool})"].append(score)
    series = list(measured)
    for (name, tool, setup, labels), found in sweeps.items():
        siblings = [key[3] for key in sweeps if key[:3] == (name, tool, setup)]
        title = _title(name, setup, tool, labels, siblings)
        for rows in [_as_repeats([row for _, row in found])] if name else _runs(found):
            label = _unique(printable(title), series)
            shown = replace(setup, image=setup.image and mask_image(setup.image))
            rows.sort(key=lambda row: (row.load, row.workload.label, row.repeat))
            series.append(Series(name=label, setup=shown, rows=rows, imported_from=tool))
    series += [
        Series(name=name, setup=Setup(model=own[0].model), imported_from="lm-eval")
        for name, own in scores.items()
        if name not in {one.name for one in series}
    ]
    return [_with_scores(one, scores[one.name], settings) for one in series]


def _is_copy(file: ImportedFile, point: ImportedPoint, seen: set[str]) -> bool:
    """Some tools write a run twice, in its own file and in a summary. The copies are equal."""
    if not point.measured_at:
        return False
    is_seen = (key := content_key((file.name, point))) in seen
    seen.add(key)
    return is_seen


def _title(name: str, setup: Setup, tool: str, labels: Labels, siblings: list[Labels]) -> str:
    """Shows the labels in which a sweep differs from others of the same name and setup."""
    told = [
        value if key in ("label", "tag") else f"{key}={value}"
        for key, value in labels
        if any((key, value) not in other for other in siblings) or (key == "label" and not name)
    ]
    return " ".join([name, *told]) if name else _default_name(setup, tool, told)


def _with_scores(series: Series, scores: list[Score], settings: ReportSettings) -> Series:
    """A name ties scores only to imported points, since a recipe changes under its name."""
    if series.imported_from and series.rows:
        return gated(series, as_runs(scores), settings)
    untied = [replace(run, remark=_UNTIED) for run in as_runs(scores)]
    return replace(series, grades=series.grades + untied)


def labelled(file: ImportedFile, name: str | None, given: Setup) -> ImportedFile:
    """The user's labels win, but never over a GPU count that the file states."""
    labels = {
        field: printable(value) if isinstance(value, str) else value
        for field, value in asdict(given).items()
        if value
    }
    given = replace(given, **labels)
    without_counts = {field: labels[field] for field in labels if not field.endswith("gpus")}

    def setup(own: Setup) -> Setup:
        return replace(own, **(labels if own.gpus in (None, given.gpus) else without_counts))

    return replace(
        file,
        name=name and printable(name),
        given=given,
        points=[replace(point, setup=setup(point.setup)) for point in file.points],
        scores=[replace(score, model=given.model or score.model) for score in file.scores],
    )


class Workloads:
    """Most files tell only mean lengths, which differ a little between the points of a sweep."""

    def __init__(self, measured: list[Series]) -> None:
        self._known: dict[str, dict[Workload, tuple[float, float] | None]] = defaultdict(dict)
        for series in measured:
            for row in series.rows:
                if row.is_usable:
                    self._known[series.model_key].setdefault(row.workload, _means(row))

    def place(self, model: str, row: Row) -> Row:
        for workload, means in self._known[model].items():
            if _is_same_work(workload, means, row):
                return replace(row, workload=workload)
        workload, means = row.workload, _means(row)
        # The reader, and the names of the plots, tell workloads apart only by their labels.
        if means and workload.label in {known.label for known in self._known[model]}:
            lengths = "mean {:,.0f} in / {:,.0f} out".format(*means)
            workload = replace(workload, detail=", ".join(filter(None, [workload.detail, lengths])))
        if row.is_usable:
            self._known[model][workload] = means
        return replace(row, workload=workload)


def _means(row: Row) -> tuple[float, float] | None:
    isl, osl = row.values.get("isl_mean"), row.values.get("osl_mean")
    return (isl, osl) if isl and osl else None


def _is_same_work(known: Workload, known_means: tuple[float, float] | None, row: Row) -> bool:
    if known.detail.partition("mean ")[0].rstrip(", ") != row.workload.detail:
        return False
    if (means := _means(row)) is None or known_means is None:
        return (known.isl, known.osl) == (row.isl, row.osl)
    scatter = 1 + _LENGTH_SCATTER / (row.values.get("completed") or 1) ** 0.5
    slack = _DATASET_SLACK if row.workload.detail else max(_LENGTH_SLACK, scatter)
    return all(max(pair) <= slack * min(pair) for pair in zip(means, known_means, strict=True))


def _runs(found: list[tuple[str, Row]]) -> Iterator[list[Row]]:
    """Splits unnamed files that hold one point twice, since they may be of two deployments."""
    collides = len({(row.workload, row.load, row.repeat) for _, row in found}) < len(found)
    seen: Counter[object] = Counter()
    runs: dict[tuple[str, int], list[Row]] = defaultdict(list)
    for folder, row in found:
        place = folder if collides else ""
        runs[place, seen[place, row.workload, row.load, row.repeat]].append(row)
        seen[place, row.workload, row.load, row.repeat] += 1
    yield from runs.values()


def _as_repeats(rows: list[Row]) -> list[Row]:
    seen: Counter[object] = Counter()
    numbered = []
    for row in rows:
        numbered.append(replace(row, repeat=seen[row.workload, row.load]))
        seen[row.workload, row.load] += 1
    return numbered


def _oldest_first(file: ImportedFile) -> tuple[bool, str, str]:
    """Files with dates hold mean lengths too, and so define the workloads."""
    dates = [point.measured_at.isoformat() for point in file.points if point.measured_at]
    return not dates, min(dates, default=""), file.digest


def _default_name(setup: Setup, tool: str, labels: list[str]) -> str:
    """File names often hold host names, so they are left out."""
    model = (setup.model or "").rpartition("/")[2]
    parts = (model, setup.gpu_type, setup.engine, setup.topology, setup.speculative, *labels)
    return f"{' '.join(filter(None, parts))} ({tool})" if any(parts) else tool


def _unique(name: str, others: list[Series]) -> str:
    taken = {series.name for series in others}
    candidates = (name, *(f"{name} #{number}" for number in range(2, len(taken) + 3)))
    return next(candidate for candidate in candidates if candidate not in taken)

"""Holds a deployment's scores against the thresholds that it must reach to be ranked."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from statistics import fmean

from msgspec.structs import replace

from servemake.formats.imports import Score
from servemake.metrics.repeats import margin_95
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import Cell, Grade, Series
from servemake.planning.benchmark.accuracy import GSM8K

NEEDLE = "needle"
# These are InferenceX's thresholds. A glob matches the model's letters and digits in lower case.
_GSM8K_THRESHOLDS = {
    "*": 0.90,
    **dict.fromkeys(("*deepseekr1*", "*dsr1*", "*deepseekv4*", "*dsv4*", "*gptoss*"), 0.91),
    "*minimaxm25*": 0.92,
    "*glm51*": 0.93,
    **dict.fromkeys(("*glm5*", "*qwen35*"), 0.94),
}


def threshold(task: str, model: str, settings: ReportSettings) -> float | None:
    given = settings.thresholds.get(task, {})
    if not isinstance(given, dict):
        return given
    names = (model.lower(), model.lower().rpartition("/")[2])
    if globs := [glob for glob in given if any(fnmatchcase(n, glob.lower()) for n in names)]:
        return given[max(globs, key=len)]
    if task == GSM8K:
        bare = re.sub("[^a-z0-9]", "", model.lower())
        return _GSM8K_THRESHOLDS[
            max((g for g in _GSM8K_THRESHOLDS if fnmatchcase(bare, g)), key=len)
        ]
    return 1.0 if task == NEEDLE else None


def graded(
    runs: Iterable[Grade], cells: Sequence[Cell], model: str, settings: ReportSettings
) -> list[Grade]:
    """Merges the repeats of each task and metric. Needle requests that failed are left out."""
    repeats = defaultdict(list)
    for run in runs:
        repeats[run.task, run.metric, run.setting].append(run)
    grades = [_merged(same) for same in repeats.values()]
    if answered := [cell.state == "found" for cell in cells if cell.state != "failed"]:
        score = fmean(answered)
        grades.insert(0, Grade(task=NEEDLE, metric="found", value=score, samples=len(answered)))
    return [replace(grade, threshold=threshold(grade.task, model, settings)) for grade in grades]


def gated(series: Series, runs: Iterable[Grade], settings: ReportSettings) -> Series:
    """Adds the grades to a series, and disqualifies it if one is below its threshold."""
    grades = graded(runs, series.cells, series.model, settings)
    if series.faked:
        remark = "not applicable: its recipe fakes work"
        grades = [replace(grade, threshold=None, remark=remark) for grade in grades]
    return replace(series, grades=grades, disqualified="; ".join(_objections(grades)))


def as_runs(scores: Iterable[Score], source: str = "imported") -> list[Grade]:
    """Turns the scores of lm-eval's own files into grades."""
    return [
        Grade(
            task=score.task,
            metric=score.metric,
            setting=f"{source}, {score.samples} questions" if score.samples else source,
            value=score.value,
            stderr=score.stderr,
            samples=score.samples or 0,
        )
        for score in scores
    ]


def _objections(grades: Iterable[Grade]) -> Iterator[str]:
    for grade in grades:
        if grade.passes is False and grade.task == NEEDLE:
            missed = round((1 - (grade.value or 0)) * grade.samples)
            yield f"it missed the needle in {missed} of {grade.samples} cells"
        elif grade.passes is False:
            yield f"{grade.task} {grade.metric} is {grade.value:.3f}, below {grade.threshold:g}"


def _merged(runs: list[Grade]) -> Grade:
    values = [run.value for run in runs if run.value is not None]
    if len(values) < 2:
        return runs[0]
    return replace(runs[0], value=fmean(values), repeats=len(values), margin=margin_95(values))

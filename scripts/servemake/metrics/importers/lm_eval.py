"""Reads lm-eval's results files."""

import math

from servemake.formats.imports import Score
from servemake.masking.published import model_name, printable
from servemake.metrics.importers.fields import Document, count, text


def recognises(document: Document) -> bool:
    return isinstance(document.get("results"), dict) and "versions" in document


def scores(document: Document) -> list[Score]:
    found = []
    for task, values in document["results"].items():
        for key in values:
            metric, comma, extraction = key.partition(",")
            is_score = comma or metric in ("acc", "acc_norm", "exact_match")
            if (
                not is_score
                or metric.endswith("_stderr")
                or (value := _finite(values[key])) is None
            ):
                continue
            score = Score(
                task=printable(task),
                metric=printable(metric if extraction in ("", "none") else key),
                value=value,
                stderr=_finite(values.get(f"{metric}_stderr{comma}{extraction}")),
                samples=count(document, "n-samples", task, "effective"),
                model=model_name(text(document, "model_name")),
            )
            found.append(score)
    return found


def _finite(value: object) -> float | None:
    """lm-eval writes N/A for what it could not compute."""
    try:
        return number if math.isfinite(number := float(str(value))) else None
    except ValueError:
        return None

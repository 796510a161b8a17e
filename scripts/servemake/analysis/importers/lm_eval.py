"""lm-eval's results files."""

import math

from servemake.analysis.importers.reading import Document, count, model_name, text
from servemake.store.imports import Score


def recognises(document: Document) -> bool:
    return isinstance(document.get("results"), dict) and "versions" in document


def scores(document: Document) -> list[Score]:
    found = []
    for task, values in document["results"].items():
        for key, value in values.items():
            metric, comma, extraction = key.partition(",")
            is_score = comma or metric in ("acc", "acc_norm", "exact_match")
            if not is_score or metric.endswith("_stderr") or not isinstance(value, int | float):
                continue
            if not math.isfinite(value):
                continue
            stderr = values.get(f"{metric}_stderr{comma}{extraction}")
            score = Score(
                task=task,
                metric=metric if extraction in ("", "none") else key,
                value=float(value),
                stderr=stderr if isinstance(stderr, float) and math.isfinite(stderr) else None,
                samples=count(document, "n-samples", task, "effective"),
                model=model_name(text(document, "model_name")),
            )
            found.append(score)
    return found

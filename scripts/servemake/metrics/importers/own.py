"""Reads the JSON Lines that `servemake load --json` and `servemake search --json` print."""

from pathlib import PurePath

from servemake.formats.imports import ImportedPoint, Setup
from servemake.masking.published import mask, model_name
from servemake.metrics.columns import COLUMNS
from servemake.metrics.importers.fields import Document, count, flag, moment, number, text
from servemake.metrics.optional import known


def tool_of(document: Document, path: PurePath) -> str | None:
    is_ours = document.keys() >= {"valid", "simulated", "requests", "output_tok_s"}
    return "servemake" if is_ours else None


def points(document: Document, path: PurePath) -> list[ImportedPoint]:
    setup = Setup(
        model=model_name(text(document, "model")),
        gpus=count(document, "gpus"),
        simulated=flag(document, "simulated"),
    )
    reason = text(document, "reason") or "it was invalid when it was measured"
    point = ImportedPoint(
        setup=setup,
        isl=count(document, "isl"),
        osl=count(document, "osl"),
        concurrency=count(document, "concurrency"),
        rate=number(document, "rate"),
        measured_at=moment(document.get("measured_at")),
        values=known({key: number(document, key) for key in COLUMNS}),
        faults=[] if flag(document, "valid") else [mask(reason)],
    )
    return [point]

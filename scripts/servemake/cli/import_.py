from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servemake.cli.output import JsonOption, note_if_no_study, print_json, print_table
from servemake.errors import InputError
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.metrics.settings import ReportSettings
    from servemake.metrics.tables import Series
    from servemake.study.study import Study

_SHOWN = ("recipe", "isl", "osl", "concurrency", "request_rate", "gpus", "total_tok_s_per_gpu")
_SHOWN_LAST = ("output_tok_s", "ttft_p50_ms", "tpot_p50_ms", "status", "reason")


def import_(
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files or folders.")],
    gpus: Annotated[
        int | None, typer.Option(min=1, help="All GPUs, for files that omit them.")
    ] = None,
    prefill_gpus: Annotated[int | None, typer.Option(min=1, help="Those that prefill.")] = None,
    decode_gpus: Annotated[int | None, typer.Option(min=1, help="Those that decode.")] = None,
    name: Annotated[
        str | None, typer.Option(help="The deployment. Equal points under one name are repeats.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model, as your recipes name it.")] = None,
    gpu_type: Annotated[str | None, typer.Option(help="Selects the price.")] = None,
    topology: Annotated[str | None, typer.Option(help="A label, such as 1p1d-tp8-tp8.")] = None,
    json: JsonOption = False,
) -> None:
    """Add results of InferenceX, sa-bench, vLLM, SGLang, aiperf, guidellm, lm-eval or servemake.

    Example: servemake import old-results/*.json --gpus 8
    """
    from msgspec.structs import asdict, replace

    from servemake.formats.imports import Setup
    from servemake.metrics.importers.grouping import labelled, with_imports
    from servemake.metrics.importers.result_files import read_results
    from servemake.store.imports import earlier_import, save_import
    from servemake.study.study import open_study

    given = Setup(
        gpus=_total_gpus(gpus, prefill_gpus, decode_gpus),
        prefill_gpus=prefill_gpus,
        decode_gpus=decode_gpus,
        model=model,
        gpu_type=gpu_type,
        topology=topology,
    )
    study = open_study()
    imported, uncounted, refused = {}, [], False
    for path, result in read_results(paths):
        if isinstance(result, InputError):
            print_message(f"error: {result}")
            refused = True
            continue
        earlier = earlier_import(study.layout, result.digest) or result
        kept = (
            replace(earlier.given, prefill_gpus=None, decode_gpus=None) if gpus else earlier.given
        )
        labels = replace(kept, **{key: value for key, value in asdict(given).items() if value})
        key = _deployment_key(study, name) if name and result.scores else earlier.deployment_key
        file = labelled(replace(result, deployment_key=key), name or earlier.name, labels)
        imported[result.digest] = file
        if key:
            print_message(f"{path}: its scores gate the deployment that {file.name} measured.")
        save_import(study.layout, file)
        counts = {point.setup.gpus for point in file.points}
        if None in counts:
            uncounted.append(path)
        elif given.gpus and (stated := counts - {given.gpus}):
            print_message(f"{path}: the file states {stated.pop()} GPUs, and that count is used.")
    series = with_imports([], imported.values(), study.settings)
    _print(series, study.settings, json)
    if uncounted:
        print_message("How many GPUs served these? Import them again with --gpus N to rank them.")
        print_message("\n".join(f"  {path}: no GPU count" for path in uncounted))
    if imported:
        print_message(f"Imported {len(imported)} file(s). `snakemake report` shows them.")
        note_if_no_study()
    invalid = any(row.status == "invalid" for one in series for row in one.rows)
    raise typer.Exit(2 if refused else int(invalid))


def _deployment_key(study: "Study", name: str) -> str | None:
    from servemake.study.inventory import take_inventory

    current = (entry for entry in take_inventory(study).entries if not entry.outdated)
    return next((entry.shown.deployment.key for entry in current if entry.name == name), None)


def _total_gpus(total: int | None, prefill: int | None, decode: int | None) -> int | None:
    if not prefill and not decode:
        return total
    if not prefill or not decode or total not in (None, prefill + decode):
        raise InputError("Give both --prefill-gpus and --decode-gpus. Their sum is --gpus.")
    return prefill + decode


def _print(series: list["Series"], settings: "ReportSettings", json: bool) -> None:
    from servemake.metrics.tidy import records
    from servemake.metrics.wording import figure

    points = list(records(series, settings))
    scores = [
        {
            **{"recipe": one.name, "task": grade.task, "metric": grade.metric},
            **{"value": grade.value, "stderr": grade.stderr, "samples": grade.samples or None},
            "model": one.setup.model,
        }
        for one in series
        for grade in one.grades
    ]
    if json:
        for line in (*points, *scores):
            print_json(line)
        return
    for lines, headings in ((points, _SHOWN + _SHOWN_LAST), (scores, tuple(*scores[:1]))):
        if lines:
            rows = [[line[heading] for heading in headings] for line in lines]
            print_table(
                headings, ([figure(v) if isinstance(v, float) else v for v in row] for row in rows)
            )

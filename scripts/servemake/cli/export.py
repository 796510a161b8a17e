from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from servemake.cli.output import print_json, print_text
from servemake.errors import InputError
from servemake.messages import print_message


class Format(StrEnum):
    MARKDOWN = "markdown"
    INFERENCEX = "inferencex"


def export(
    kind: Annotated[Format, typer.Argument(metavar="markdown|inferencex")] = Format.MARKDOWN,
    output: Annotated[
        Path | None,
        typer.Option(help="The Markdown file, or a folder for InferenceX's. Default: stdout."),
    ] = None,
) -> None:
    """Write a Markdown summary, or the valid measured points in InferenceX's aggregated format.

    Example: servemake export markdown --output SUMMARY.md
    """
    from servemake.metrics.collect import collect, without_hidden
    from servemake.report.export.inferencex import aggregates
    from servemake.report.page.render import render_summary
    from servemake.store.files import write_atomically
    from servemake.study.inventory import take_inventory
    from servemake.study.study import open_study

    study = open_study()
    tables = without_hidden(
        collect(study.layout, take_inventory(study), study.settings), study.settings
    )
    if kind is Format.MARKDOWN:
        summary = render_summary(tables, study.settings)
        if output:
            output.parent.mkdir(parents=True, exist_ok=True)
            output.write_text(summary, "utf-8")
        else:
            print_text(summary)
        return
    files = dict(aggregates(tables.series))
    if not files:
        raise InputError("This study has no current, valid point of its own to export.")
    for name, content in files.items():
        if output:
            text = msgspec.json.format(msgspec.json.encode(content))
            write_atomically(output / name, text + b"\n", durable=False)
        else:
            print_json(content)
    print_message(f"Exported {len(files)} point(s).")

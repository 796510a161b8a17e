"""Prints a command's result on stdout, as JSON Lines or a table. Messages go to stderr."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from servemake.messages import print_message

SaveOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Store the result in the study, under this name.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON Lines to stdout.")]


def print_json(value: object) -> None:
    print_text(msgspec.json.encode(value).decode())


def print_text(text: str) -> None:
    """Writes UTF-8, since a login node's locale may lack the characters of a name."""
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    sys.stdout.buffer.flush()


def note_if_no_study() -> None:
    if not Path("Snakefile").exists():
        print_message("This folder is no study. Go to yours, or run `servemake init .` here.")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
    for row in rows:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print_text("\n".join(line.rstrip() for line in captured.get().splitlines()))

"""Implements `servemake status`."""

import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from servemake.cli.output import JsonOption, note_if_no_study, print_json, print_table
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.store.layout import Layout
    from servemake.study.status import StatusRow

LONGEST_FAILURE_CELL = 70
QUEUE_EVERY_S = 5


def status(
    recipes: Annotated[
        list[str] | None, typer.Argument(help="Default: those of the config, and all measured.")
    ] = None,
    only: Annotated[str | None, typer.Option(help="Globs of names or topologies.")] = None,
    site: Annotated[str | None, typer.Option(help="The site file.")] = None,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Show the rehearsals.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Follow the jobs until all have ended.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Say what is fresh, stale (and why), queued, running or failed.

    Example: servemake status recipes/quickstart --only '1p1d*'
    """
    from servemake.study.status import status_rows
    from servemake.study.study import open_study

    given = {"recipes": recipes, "only": only, "site": site, "rehearse": rehearse}
    study = open_study({name: value for name, value in given.items() if value})
    if watch:
        _watch(study.layout)
    rows, errors = status_rows(study, with_measured=not recipes and not only)
    if json:
        for row in rows:
            print_json(row)
    elif rows:
        print_table(["recipe", "topology", "state", "points", "cost", "why"], map(_cells, rows))
        for row in rows:
            for line in _failure_lines(row):
                print(line)
    for error in errors:
        print_message(f"error: {error}")
    if errors:
        note_if_no_study()
    raise typer.Exit(2 if errors else 0)


def _watch(layout: "Layout") -> None:
    """Asks Slurm every few seconds, once for all jobs. The jobs' own files tell the rest."""
    from servemake.store.claims import read_claims
    from servemake.study.live import live_rows, row_display
    from servemake.study.open_jobs import open_job, read_queue

    queue, asked_at = None, float("-inf")
    with row_display(sys.stdout) as show:
        while True:
            claims = read_claims(layout)
            if any(c.has_scheduler for c in claims) and time.monotonic() > asked_at + QUEUE_EVERY_S:
                queue, asked_at = read_queue(timeout_s=5), time.monotonic()
            if not (rows := live_rows(layout, (open_job(layout, c, queue) for c in claims))):
                return
            show(rows)
            time.sleep(0.5)


def _cells(row: "StatusRow") -> list[object]:
    cost = row.cost and row.cost + (", simulated" if row.simulated else "")
    why = "; ".join(row.reasons + row.notes)
    if row.diagnosis and len(why) > LONGEST_FAILURE_CELL:
        why = "see below"
    state = row.state + f" ({row.slurm_job})" * bool(row.slurm_job)
    return [row.recipe, row.topology, state, f"{row.measured}/{row.points}", cost, why]


def _failure_lines(row: "StatusRow") -> Iterator[str]:
    if row.diagnosis:
        yield f"\n{row.recipe}: {'; '.join(row.reasons)}"
        yield from (f"  | {line}" for line in row.diagnosis.log_lines[-5:])
        if hints := [
            hint for hint in (row.diagnosis.advice, row.logs and f"Logs: {row.logs}") if hint
        ]:
            yield f"  {' '.join(hints)}"

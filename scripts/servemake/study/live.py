"""Describes each open job in one short row, for `status --watch` and the workflow's terminal."""

import re
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple, TextIO

from servemake.messages import print_message
from servemake.store.job_state import JobState, read_job_state
from servemake.store.layout import Layout
from servemake.study.open_jobs import OpenJob

if TYPE_CHECKING:
    from rich.table import Table

OTHER_COLUMNS = 34  # the width of the job, phase, done and left columns
_PHASES = {"start-up": "starting", "load": "loading", "idle": "serving", "teardown": "stopping"}


class LiveRow(NamedTuple):
    recipe: str
    slurm_id: str
    phase: str
    detail: str  # why it waits, or what it is doing
    progress: str = ""
    left: str = ""

    def __str__(self) -> str:
        job = f" (Slurm job {self.slurm_id})" if self.slurm_id else ""
        rest = (self.phase, self.detail, self.progress, self.left and f"{self.left} left")
        return f"[{self.recipe}]{job} {', '.join(filter(None, rest))}"


def live_rows(layout: Layout, jobs: Iterable[OpenJob]) -> list[LiveRow]:
    """Running jobs come first, since a short terminal cuts the list."""
    rows = [_row(job, read_job_state(layout.job(job.claim.job))) for job in jobs if job.is_live]
    return sorted(rows, key=lambda row: (row.phase == "waiting", row.phase == "queued", row.recipe))


@contextmanager
def row_display(
    stream: TextIO, only_phase: str | None = None
) -> Iterator[Callable[[list[LiveRow]], None]]:
    """Redraws a table on a terminal. Elsewhere it prints new rows, or only those of one phase."""
    said = set()

    def print_new(rows: list[LiveRow]) -> None:
        for row in (row for row in rows if only_phase in (None, row.phase)):
            # The share of a point and the clock change all the time, and would fill the output.
            if (gist := (*row[:3], re.sub(r"^\d+% of ", "", row.detail))) not in said:
                said.add(gist)
                print_message(str(row))

    if not stream.isatty():
        yield print_new
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=stream is sys.stderr, highlight=False, markup=False)
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as live:
        yield lambda rows: live.update(live_table(rows) if rows else "", refresh=True)


def live_table(rows: list[LiveRow]) -> "Table":
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, padding=(0, 1, 0, 0), expand=True)
    for heading in ("recipe", "job", "phase", "now", "done"):
        table.add_column(heading, ratio=1 if heading in ("recipe", "now") else None, no_wrap=True)
    table.add_column("left", justify="right", no_wrap=True)
    longest = (shutil.get_terminal_size().columns - OTHER_COLUMNS) // 2
    for row in rows:
        table.add_row(*map(Text, row._replace(recipe=_shortened(row.recipe, longest))))
    return table


def _shortened(name: str, longest: int) -> str:
    """Names differ at their end more often than in the middle."""
    head = longest // 3
    return name if len(name) <= longest else f"{name[:head]}…{name[head + 1 - longest :]}"


def _row(job: OpenJob, state: JobState | None) -> LiveRow:
    who = job.claim.recipe, job.slurm_id or ""
    if not job.is_certain and not state:
        return LiveRow(*who, "queued", "Slurm does not answer")
    if job.state == "queued" and job.queued:
        day, _, clock = job.queued.start_time.partition("T")
        start = clock[:5] if day == time.strftime("%Y-%m-%d") else day * bool(clock)
        reason = job.queued.reason.partition(",")[0].replace("None", "just submitted")
        return LiveRow(*who, "queued", reason + f", starts {start}" * bool(start))
    if not state:
        is_starting = job.state == "running" and job.claim.has_scheduler
        return LiveRow(*who, *(("starting", "") if is_starting else ("waiting", "for its turn")))
    detail = state.label.replace(" at concurrency ", " x")
    if state.phase == "load" and state.workers:
        detail = f"{state.workers[0]}/{state.workers[1]} workers ready"
    if state.requests:
        detail = f"{state.requests[0] / max(state.requests[1], 1):.0%} of {detail}"
    progress = f"{state.points[0]}/{state.points[1]}" if state.points[1] else ""
    return LiveRow(*who, _PHASES.get(state.phase, "point"), detail, progress, _time_left(state))


def _time_left(state: JobState) -> str:
    """~ marks an estimate from earlier points, and < the time limit."""
    now, sign, end = time.time(), "<", state.deadline
    if state.expected_end and now < state.expected_end < (end or float("inf")):
        sign, end = "~", state.expected_end
    if not end:
        return ""
    minutes, seconds = divmod(int(max(end - now, 0)), 60)
    hours, minutes = divmod(minutes, 60)
    return sign + (
        f"{hours}h{minutes:02}" if hours else f"{minutes}m" if minutes else f"{seconds}s"
    )

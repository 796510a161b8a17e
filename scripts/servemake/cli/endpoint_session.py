"""Measures and judges points on an endpoint that the command line names."""

import secrets
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from servemake.client.endpoint import Endpoint
from servemake.client.http.refusals import remedy_for
from servemake.client.http.target import Target
from servemake.client.prompts.tokenizer import resolve_tokenizer
from servemake.client.run_options import Observer, RunOptions
from servemake.client.run_point import Client
from servemake.errors import EndpointError
from servemake.formats.points import Load, Point
from servemake.formats.records import LoadRecords, Records, Telemetry
from servemake.messages import print_message
from servemake.metrics.settings import MAX_FAILED_FRACTION
from servemake.metrics.verdict import judge
from servemake.search.observations import as_sent

_LOG_EVERY_S = 10


class JudgedLoad(NamedTuple):
    point: Load  # as it was sent: a point that was given up is shorter than it was asked to be
    records: LoadRecords
    reason: str | None  # why it is invalid


def discover(url: str, model: str | None, tokenizer: str | None) -> tuple[Endpoint, bool]:
    """Returns the endpoint, and whether it is the simulator."""
    target = Target(url)
    served = target.models()
    if model is None and not served:
        raise EndpointError(f"{target.name} lists no model. Check the URL, or give --model.")
    name = model or served[0].id
    simulated = any(each.is_simulated for each in served)
    root = next((each.root for each in served if each.id == name and not model), None)
    folder = resolve_tokenizer(None if simulated else root or name, tokenizer)
    return Endpoint(url=url, model=name, tokenizer=folder), simulated


class Keep(Protocol):
    def __call__(self, point: Point, records: Records, telemetry: Telemetry | None = None) -> None:
        """Takes a point that has been measured."""


def keeper(
    name: str | None, endpoint: Endpoint, asked: Sequence[Point], gpus: int | None = None
) -> Keep:
    """Returns what stores each point under the name that --save gave, if it gave one."""
    if name is None:
        return lambda *_, **__: None
    from servemake.recipes.schema.endpoint import EndpointSpec
    from servemake.study.saving import SavedRun

    remote = EndpointSpec(url=endpoint.url, model=endpoint.model, gpus=gpus)
    run = SavedRun(name, remote, asked)
    print_message(f"Saving as {name}. `snakemake report` then shows it.")
    return run.store


def measure(
    client: Client,
    point: Point,
    name: str,
    options: RunOptions,
    warmed_up: Callable[[], None] = lambda: None,
) -> Records:
    """Runs a point with prompts of its own, and shows its progress under this name."""
    with _progress_line(name) as progress:
        observer = Observer(progress=progress, warmed_up=warmed_up)
        return client.run_point(point, replace(options, salt=secrets.token_hex()), observer)


def measure_load(
    client: Client,
    point: Load,
    name: str,
    options: RunOptions,
    warmed_up: Callable[[], None] = lambda: None,
    max_failed_fraction: float = MAX_FAILED_FRACTION,
) -> JudgedLoad:
    """Runs a load point. If it is invalid, this prints why, and which option may mend it."""
    records = measure(client, point, name, options, warmed_up)
    assert isinstance(records, LoadRecords)
    sent = as_sent(point, records)
    reason = "; ".join(judge(sent, records, max_failed_fraction=max_failed_fraction))
    if reason:
        print_message(f"{name} is invalid: {reason}")
        if remedy := remedy_for(records.errors):
            print_message(remedy.on_command_line)
    return JudgedLoad(sent, records, reason or None)


@contextmanager
def _progress_line(label: str) -> Iterator[Callable[[int, int], None]]:
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), auto_refresh=False, transient=True) as bar:
            task = bar.add_task(label, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
        return
    next_line = time.monotonic() + _LOG_EVERY_S

    def log(done: int, total: int) -> None:
        nonlocal next_line
        if time.monotonic() > next_line or (done == total and next_line < float("inf")):
            next_line = float("inf") if done == total else time.monotonic() + _LOG_EVERY_S
            print_message(f"{label}: {done} of {total} requests done")

    yield log

"""Shows the jobs of a call while it waits: a table on a terminal, and plain lines elsewhere."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from servemake.messages import print_message
from servemake.study.live import LiveRow, live_table


@contextmanager
def live_view(rows: Callable[[], list[LiveRow]], relay: "Relay") -> Iterator[None]:
    stopped = threading.Event()
    with _display() as show:

        def run() -> None:
            while not stopped.wait(0.5 + len(relay) / 100):
                relay.repeat_all()
                show(rows())

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()


@contextmanager
def _display() -> Iterator[Callable[[list[LiveRow]], None]]:
    if not sys.stderr.isatty():
        said: set[LiveRow] = set()

        # A running job's own progress lines tell the rest.
        def say_why_they_wait(rows: list[LiveRow]) -> None:
            for row in (row for row in rows if row.phase == "queued" and row not in said):
                said.add(row)
                print_message(str(row))

        yield say_why_they_wait
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True, highlight=False, markup=False, soft_wrap=False)
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as live:
        yield lambda rows: live.update(live_table(rows) if rows else "", refresh=True)


class Relay:
    """Repeats the jobs' progress files here: a Slurm job's own output reaches no terminal."""

    def __init__(self) -> None:
        self._files: dict[
            Path, tuple[str, int]
        ] = {}  # each has a name, and is read up to an offset
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._files)

    @contextmanager
    def following(self, path: Path, name: str) -> Iterator[None]:
        with self._lock:
            self._files[path] = name, path.stat().st_size if path.exists() else 0
        try:
            yield
        finally:
            with self._lock:
                self._repeat(path)
                del self._files[path]

    def repeat_all(self) -> None:
        with self._lock:
            for path in self._files:
                self._repeat(path)

    def _repeat(self, path: Path) -> None:
        name, offset = self._files[path]
        if path.exists():
            with path.open("rb") as file:
                file.seek(offset)
                lines = [line for line in file if line.endswith(b"\n")]
            self._files[path] = name, offset + sum(map(len, lines))
            for line in lines:
                print_message(f"[{name}] {line.decode(errors='replace').rstrip()}")

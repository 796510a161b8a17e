"""Shows the jobs of a call while it waits: a table on a terminal, and plain lines elsewhere."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from servemake.messages import print_message
from servemake.study.live import LiveRow, row_display


@contextmanager
def live_view(rows: Callable[[], list[LiveRow]], relay: "Relay") -> Iterator[None]:
    stopped = threading.Event()
    # A running job's own progress lines tell what it does, so only its wait needs a line.
    with row_display(sys.stderr, only_phase="queued") as show:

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


class Relay:
    """Repeats the jobs' progress files here: a Slurm job's own output reaches no terminal."""

    def __init__(self) -> None:
        self._files: dict[Path, tuple[str, int]] = {}  # a job's name, and the bytes already read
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

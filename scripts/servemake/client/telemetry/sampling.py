"""Repeats a reading beside a point."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.25, 5.0

T = TypeVar("T")


@contextmanager
def sampled(read: Callable[[], T]) -> Iterator[list[T]]:
    """Engines answer from the loop that streams tokens, so they are asked sparingly."""
    done, started, samples = threading.Event(), time.monotonic(), list[T]()

    def sample() -> None:
        pause_s = _SHORTEST_PAUSE_S
        while not done.wait(pause_s):
            asked = time.monotonic()
            samples.append(read())
            pause_s = min((asked - started) / 4, _LONGEST_PAUSE_S)
            pause_s = max(pause_s, _SHORTEST_PAUSE_S, 20 * (time.monotonic() - asked))

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield samples
    finally:
        done.set()


class FollowedCommand:
    """Runs a script that prints readings until its input closes, and reads them in a thread."""

    def __init__(self, command: Sequence[str], read: Callable[[Iterable[str]], None]) -> None:
        self._child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        threading.Thread(target=self._follow, args=[read], daemon=True).start()

    def close(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()

    def _follow(self, read: Callable[[Iterable[str]], None]) -> None:
        assert self._child.stdout
        with self._child.stdout as output:
            read(output)
        self._child.wait()

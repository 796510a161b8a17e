"""Repeats a reading beside a point."""

import threading
import time
from collections.abc import Callable, Iterator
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

"""The processes of one phase share a scoreboard, which holds every request's outcome."""

import mmap
import multiprocessing
import time

import numpy as np
from numpy.typing import DTypeLike, NDArray

from servemake.client.load.slo_cutoff import SloCutoff
from servemake.formats.points import Limits

FORK = multiprocessing.get_context("fork")
ERROR_BYTES = 240

# Times are on the monotonic clock. 0 is what did not happen, or what the server did not count.
_ROW = np.dtype(
    [
        *((name, "f8") for name in ("sent", "delivered", "first", "last", "ended")),
        *((name, "f8") for name in ("send_lag", "read_lag")),
        *((name, "i8") for name in ("prompt", "output", "asked_prompt", "asked_output", "events")),
        ("first_event_tokens", "i8"),
        ("cached", "i8"),  # -1 if the server does not tell
        ("failed", "?"),
    ]
)


def _shared_array(count: int, dtype: DTypeLike) -> NDArray[np.void]:
    return np.frombuffer(mmap.mmap(-1, max(count, 1) * np.dtype(dtype).itemsize), dtype, count)


class Scoreboard:
    def __init__(self, requests: int, concurrency: int, limits: Limits) -> None:
        self.rows = _shared_array(requests, _ROW)
        self.errors = _shared_array(requests, f"S{ERROR_BYTES}")
        self.slo_cutoff = SloCutoff(limits, requests, concurrency) if limits else None
        self.lock = FORK.Lock()
        self.started = FORK.RawValue("d")
        self.last_token = FORK.RawValue("d")
        self.silent_s = FORK.RawValue("d")  # for how long open requests have had no token
        self.claimed = FORK.RawValue("q")
        self.done = FORK.RawValue("q")
        self.failed = FORK.RawValue("q")
        self.stalled = FORK.RawValue("b")

    def claim(self) -> int:
        """Returns the number of a conversation that no other process will start."""
        with self.lock:
            index: int = self.claimed.value
            self.claimed.value = index + 1
        return index

    def record(self, index: int, row: tuple[float, ...], error: str | None) -> None:
        self.rows[index] = (*row, error is not None)
        if error is not None:
            self.errors[index] = " ".join(error.split()).encode(errors="replace")[:ERROR_BYTES]
        with self.lock:
            self.done.value += 1
            self.silent_s.value = 0
            self.failed.value += error is not None
            if self.slo_cutoff and error is None:
                self.slo_cutoff.count(*self.rows[["sent", "first", "last", "output"]][index].item())

    @property
    def is_out_of_reach(self) -> bool:
        return bool(self.slo_cutoff and self.slo_cutoff.is_out_of_reach)


def unix_offset(previous: float = 0.0) -> float:
    """Returns Unix time minus monotonic time. A reading that was interrupted is repeated."""
    before, unix, after = time.monotonic(), time.time(), time.monotonic()
    if after - before < 5e-5:
        return unix - after
    return previous or unix_offset(unix - after)

"""Tells a deployment that has hung from one that works in silence."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from servemake.errors import LaunchError
from servemake.job.diagnosis.watch import Watch

LEAST_BYTES = 8 << 20
LEAST_CORES = 0.1  # on one node; answering our health checks takes far less
LEAST_GPU_PERCENT = 10
# These replace longer limits after a log line that usually means death.
SUSPECT_IDLE_S, SUSPECT_BUSY_S = 20, 120


class Activity(NamedTuple):
    """The work of a job's workers on one node. The first two only have meaning as differences."""

    loaded_bytes: float
    cpu_s: float
    gpu_percent: float


@dataclass(frozen=True)
class HangLimits:
    """Progress is a new log line, bytes read or memory taken. Computing alone counts for less,
    because a rank that waits for a dead peer also keeps its CPU and its GPU busy."""

    idle_s: float  # without progress and without computing
    busy_s: float  # without progress
    total_s: float = math.inf


class HangDetector:
    """One detector judges one wait. Call `why_hung` repeatedly; it asks the nodes only seldom."""

    def __init__(
        self,
        read_activity: Callable[[], Sequence[Activity]],
        watch: Watch,
        limits: HangLimits,
        waited_s: float = 0,
    ) -> None:
        self._read_activity, self._watch, self._limits = read_activity, watch, limits
        self._started = time.monotonic() - waited_s
        self._loaded_at = self._computed_at = self._sampled_at = self._started
        self._sample: Sequence[Activity] | None = None
        self._has_compared = False

    def why_hung(self) -> str | None:
        """Returns None for as long as the workers should be given more time."""
        idle_s, busy_s = self._limits.idle_s, max(self._limits.busy_s, self._limits.idle_s)
        if self._watch.suspects:
            idle_s, busy_s = min(idle_s, SUSPECT_IDLE_S), min(busy_s, SUSPECT_BUSY_S)
        if self._watch.last_progress > self._sampled_at:
            self._sample = None  # the work before a log line says nothing about the time after it
        if time.monotonic() - max(self._sampled_at, self._watch.last_progress) > idle_s / 4:
            self._take_sample()
        now, progress = time.monotonic(), max(self._loaded_at, self._watch.last_progress)
        if now - max(progress, self._computed_at) > idle_s and self._has_compared:
            return f"the workers did nothing for {idle_s:g} s"
        if now - progress > busy_s and self._has_compared:
            return f"the workers computed for {busy_s:g} s without a new log line"
        if now - self._started > max(self._limits.total_s, idle_s):
            return f"the workers were given {now - self._started:.0f} s"
        return None

    def _take_sample(self) -> None:
        before, since, asked = self._sample, self._sampled_at, time.monotonic()
        try:
            self._sample = self._read_activity()
        except LaunchError:  # a scheduler that does not answer is no evidence against the workers
            self._sample, self._has_compared = None, True
            self._sampled_at = self._computed_at = time.monotonic()
            return
        self._sampled_at = time.monotonic()
        self._has_compared |= before is not None
        for old, new in zip(before or (), self._sample, strict=False):
            if abs(new.loaded_bytes - old.loaded_bytes) > LEAST_BYTES:
                self._loaded_at = self._sampled_at
            cores = (new.cpu_s - old.cpu_s) / (asked - since)
            if cores > LEAST_CORES or new.gpu_percent >= LEAST_GPU_PERCENT:
                self._computed_at = self._sampled_at

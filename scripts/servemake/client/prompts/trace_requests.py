"""Makes the requests of a trace. Its prompts share what the traced ones shared."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count

import numpy as np
from numpy.typing import NDArray

from servemake.client.prompts.random_text import OPENING, Text
from servemake.client.prompts.requests import RandomRequests, Request
from servemake.client.prompts.traces import read_trace


class TraceRequests(RandomRequests):
    """Sessions are sent whole. A trace that is too short starts again, with other text."""

    def _plan_conversations(self) -> None:
        point = self.point
        self._trace = trace = read_trace(point)
        self._is_timed = point.trace_speed is not None and point.rate is None
        self._speed = point.trace_speed or 1
        sessions = list(trace.sessions(by_time=self._is_timed))
        self._rows = [number for session in sessions for number in session]
        self._places = np.argsort(self._rows).tolist()
        if self.is_warmup:  # each request stands alone, and waits for nothing
            super()._plan_conversations()
            return
        # Long sessions must not leave slots empty, unless just the file was asked for.
        must_fill = trace.children and not self._is_timed and self.count != len(trace)
        starts, index = [], 0
        for turn in count():
            if index >= self.count and not (must_fill and turn < point.concurrency):
                break
            starts.append(index)
            index += len(sessions[turn % len(sessions)])
        self.starts, self.count = starts, index

    def request(self, index: int) -> Request:
        number, scale = self._row(index), self.style.scale
        text = Text(self.style.pool, f"{self.salt} lap {index // len(self._rows)}")
        pieces, written = [OPENING], 0
        for name, end in self._trace.blocks(number):
            pieces.append(text.passage(name, scale.words(end) - written))
            written = scale.words(end)
        tokens = max(self._trace.input_tokens[number], round(scale.base))
        output_tokens = self._trace.rows[number].output_length
        return Request(self.style.frame("".join(pieces)), tokens, output_tokens)

    def followers(self, index: int) -> Sequence[int]:
        lap_start = index - index % len(self._rows)
        children = () if self.is_warmup else self._trace.children.get(self._row(index), ())
        return [lap_start + self._places[child] for child in children]

    def follow_up(self, index: int, previous: Request, answer: str) -> Request:
        return self.request(index)

    def pause_s(self, index: int) -> float:
        return 0 if self.is_warmup else self._trace.delays_s[self._row(index)] / self._speed

    def earliest_s(self, index: int) -> float:
        if not self._is_timed:
            return 0
        lap_s = index // len(self._rows) * self._times_s[1]
        return float(self._times_s[0][self._row(index)] + lap_s)

    def due_s(self, rate: float | None) -> list[float] | None:
        if rate is not None or not self._is_timed:
            return super().due_s(rate)
        return [self.earliest_s(index) for index in self.starts]

    def reusable_tokens(self, sent: NDArray[np.intp], lengths: NDArray[np.int64]) -> int | None:
        longest: dict[int, int] = {}
        reusable = lap = 0
        for index in sent.tolist():
            if index // len(self._rows) != lap:
                longest, lap = {}, index // len(self._rows)
            shared = 0
            for name, end in self._trace.blocks(self._row(index)):
                seen = longest.get(name, 0)
                shared, longest[name] = max(shared, min(seen, end)), max(seen, end)
            reusable += shared
        return None if self.point.repeat_prompts else reusable

    def _row(self, index: int) -> int:
        return self._rows[index % len(self._rows)]

    @cached_property
    def _times_s(self) -> tuple[NDArray[np.float64], float]:
        """When each row is due, and how long a lap takes."""
        times = self._trace.times_s
        known = times[~np.isnan(times)]
        times = np.nan_to_num(times - (known.min() if len(known) else 0)) / self._speed
        return times, float(times.max())

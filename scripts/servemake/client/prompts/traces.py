"""Reads traces of requests and sessions, in the layouts of Mooncake, aiperf and Bailian."""

from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from servemake.client.prompts.json_rows import (
    MAX_TOKENS,
    Fields,
    JsonRows,
    Length,
    read_once,
    refuse_unread,
    with_our_names,
)
from servemake.errors import InputError
from servemake.formats.points import Load

Id = int | str
Time = Annotated[float, Meta(ge=0, le=1e15)]
Block = tuple[int, int]  # names a text with all that precedes it, and gives the token where it ends

_ALIASES = {
    **dict.fromkeys(("input_tokens", "input_len", "prompt_tokens", "prompt_len"), "input_length"),
    **dict.fromkeys(("output_tokens", "output_len", "max_tokens"), "output_length"),
    "conversation_id": "session_id",
    "turn_index": "turn",
    "delay_ms": "delay",
    "think_time_ms": "delay",
    "think_time_s": "delay_s",
    "block_tokens": "block_size",
}
_USUAL_BLOCK_TOKENS = (512, *(1 << power for power in range(15)))
_UNIX_SECONDS = (1e9, 1e10)
# Below these mean gaps, timestamps are more likely seconds than milliseconds.
_SHORTEST_GAP_MS, _SHORTEST_FRACTIONAL_GAP_MS = 2, 10


class TraceRow(Struct):
    input_length: Length
    output_length: Length
    hash_ids: list[Id] = []
    block_size: Length | None = None
    timestamp: Time | None = None
    timestamp_ms: Time | None = None
    timestamp_s: Time | None = None
    delay: Time = 0  # milliseconds after the parent's answer
    delay_s: Time = 0
    session_id: Id | None = None
    turn: int | None = None
    chat_id: Id | None = None
    parent_chat_id: Id | None = None


class Trace:
    """Rows are known by their number in the file. A session is a tree of them."""

    def __init__(
        self, path: Path, block_tokens: int | None, time_unit: str | None, lengths: str | None
    ) -> None:
        self.rows = JsonRows(path, _trace_row)
        self.parents = array("q")  # -1 for the first turn of a session
        self.children: dict[int, list[int]] = {}
        self.delays_s = array("d")
        self._names: dict[tuple[str, str], int] = {}  # the latest row of each chat or session
        self._has_chat_ids, self._stated_block = False, block_tokens
        self._continues_ids = self._restarts_ids = self._shrinks = False
        columns = np.array([self._take(number, row) for number, row in enumerate(self.rows)])
        inputs, id_counts, stamps, stated_s = columns.T
        self.block_tokens = self._block_tokens(inputs, id_counts)
        self.time_doubt: InputError | None = None  # matters only if the timestamps are used
        self.times_s = np.where(np.isnan(stated_s), self._seconds(stamps, time_unit), stated_s)
        untimed = np.isnan(self.times_s)
        if not untimed.all() and (untimed := untimed & (np.array(self.parents) < 0)).any():
            cause = "This line has no `timestamp`, though others have one."
            self.time_doubt = self.rows.error(cause, int(untimed.argmax()))
        is_whole = self._has_chat_ids or self._continues_ids
        is_whole |= not (self._restarts_ids or self._shrinks)
        self.has_whole_prompts = is_whole if lengths is None else lengths == "whole"
        self.input_tokens = self._input_tokens()

    def __len__(self) -> int:
        return len(self.rows)

    def sessions(self, *, by_time: bool) -> Iterator[list[int]]:
        """Yields the rows of each session. A parent comes before its children."""
        roots = np.flatnonzero(np.array(self.parents) < 0)
        if by_time:
            roots = roots[np.argsort(np.nan_to_num(self.times_s[roots]), kind="stable")]
        for root in roots.tolist():
            session = [root]
            for number in session:
                session += self.children.get(number, ())
            yield session

    def blocks(self, number: int) -> list[Block]:
        """Returns the parts of a row's prompt. Prompts share a part if it has the same name."""
        line = [(number, self.rows[number])]
        while (parent := self.parents[line[-1][0]]) >= 0 and not (
            self.has_whole_prompts and line[-1][1].hash_ids
        ):
            line.append((parent, self.rows[parent]))
        blocks: list[Block] = []
        for turn, row in reversed(line):
            total = self.input_tokens[turn]
            start = total - row.input_length
            if self.has_whole_prompts:
                blocks = _cut(blocks, total)
            elif blocks:
                blocks.append((hash((turn, 1)), start))  # stands for the parent's answer
            name = blocks[-1][0] if blocks else 0
            for place, hash_id in enumerate(row.hash_ids, 1):
                name = hash((name, int.from_bytes(str(hash_id).encode(errors="replace"))))
                blocks.append((name, min(total, start + place * self.block_tokens)))
            if not blocks or blocks[-1][1] < total:
                blocks.append((hash((turn, 3, 0)), total))
        return blocks

    def _take(self, number: int, row: TraceRow) -> tuple[float, ...]:
        parent = self._parent(number, row)
        self.parents.append(parent)
        self.delays_s.append(row.delay_s or row.delay / 1000)
        if parent >= 0:
            self.children.setdefault(parent, []).append(number)
            before = self.rows[parent]
            if (row.turn or 0) < (before.turn or 0):
                raise self.rows.error("`turn` falls within a session. Sort the lines.", number)
            if row.hash_ids and before.hash_ids:
                self._continues_ids |= row.hash_ids[0] == before.hash_ids[0]
                self._restarts_ids |= row.hash_ids[0] != before.hash_ids[0]
            self._shrinks |= row.input_length < before.input_length + before.output_length
        self._stated_block = self._stated_block or row.block_size
        if row.block_size not in (None, self._stated_block):
            raise self.rows.error(f"`block_size` is not {self._stated_block} here.", number)
        stated_s = row.timestamp_s if row.timestamp_ms is None else row.timestamp_ms / 1000
        times = (np.nan if time is None else time for time in (row.timestamp, stated_s))
        return row.input_length, len(row.hash_ids), *times

    def _parent(self, number: int, row: TraceRow) -> int:
        """A parent that the file lacks was cut off when the trace was recorded."""
        names, parent = self._names, -1
        if row.session_id is not None:
            parent = names.get(key := ("session", str(row.session_id)), -1)
            names[key] = number
        if row.parent_chat_id is not None:
            parent = names.get(("chat", str(row.parent_chat_id)), -1)
            if parent < 0 and str(row.parent_chat_id) != "-1":
                names["awaited", str(row.parent_chat_id)] = number
        if row.chat_id is not None:
            if names.get(("awaited", str(row.chat_id)), number) != number:
                raise self.rows.error("This `chat_id` comes after its child's line.", number)
            if row.parent_chat_id is None and row.session_id is None:
                parent = names.get(("chat", str(row.chat_id)), -1)
            self._has_chat_ids, names["chat", str(row.chat_id)] = True, number
        return parent

    def _block_tokens(self, inputs: np.ndarray, id_counts: np.ndarray) -> int:
        numbers = np.flatnonzero(id_counts)
        inputs, id_counts = inputs[numbers], id_counts[numbers]
        if size := self._stated_block:
            if (excess := id_counts > np.ceil(inputs / size)).any():
                cause = f"There are more `hash_ids` than `input_length` has blocks of {size}."
                raise self.rows.error(cause, int(numbers[excess.argmax()]))
            return size
        # The last, partial block may have an id or not.
        typical = int(np.ceil(inputs / id_counts).max(initial=1))
        for size in (*_USUAL_BLOCK_TOKENS, typical):
            if (abs(id_counts - inputs / size) < 1).all():
                return size
        raise InputError(
            "No block size gives each line as many `hash_ids` as its `input_length` needs. "
            "State it with --trace-block-tokens, or `benchmark.trace_block_tokens`.",
            self.rows.path,
        )

    def _seconds(self, stamps: np.ndarray, unit: str | None) -> np.ndarray:
        known = stamps[~np.isnan(stamps)]
        if unit is None and len(known):
            is_unix = _UNIX_SECONDS[0] < known.min() < _UNIX_SECONDS[1]
            unit = "s" if self._has_chat_ids or is_unix else "ms"
            shortest = _SHORTEST_FRACTIONAL_GAP_MS if (known % 1).any() else _SHORTEST_GAP_MS
            if unit == "ms" and 0 < np.ptp(known) <= shortest * (len(known) - 1):
                self.time_doubt = InputError(
                    f"In milliseconds, `timestamp` would span only {np.ptp(known):g} ms. "
                    "State its unit with --trace-time-unit, or `benchmark.trace_time_unit`.",
                    self.rows.path,
                )
        return stamps if unit == "s" else stamps / 1000

    def _input_tokens(self) -> "array[int]":
        inputs, with_answers = array("q"), array("q")
        for number, row in enumerate(self.rows):
            parent = -1 if self.has_whole_prompts else self.parents[number]
            inputs.append(row.input_length + (with_answers[parent] if parent >= 0 else 0))
            with_answers.append(inputs[-1] + row.output_length)
            if inputs[-1] > MAX_TOKENS:
                raise self.rows.error(f"The session grows past {MAX_TOKENS:,} tokens.", number)
        return inputs


def read_trace(point: Load) -> Trace:
    options = point.trace_block_tokens, point.trace_time_unit, point.trace_lengths
    return read_once(Trace, point.trace or "", *options)


def _trace_row(written: Fields) -> TraceRow:
    fields = with_our_names(written, _ALIASES)
    refuse_unread(fields, TraceRow.__struct_fields__, "`benchmark.type: aiperf` may replay it. ")
    return msgspec.convert(fields, TraceRow, strict=False)


def _cut(blocks: list[Block], tokens: int) -> list[Block]:
    kept = [block for block in blocks if block[1] < tokens]
    return [*kept, (blocks[len(kept)][0], tokens)] if len(kept) < len(blocks) else kept

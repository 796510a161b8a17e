"""Makes the requests of a point. Any request can be made from its index alone."""

from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from servemake.client.prompts.chat_template import ChatTemplate, Message
from servemake.client.prompts.datasets import PromptRow, Rows, TraceRow, read_rows
from servemake.client.prompts.random_text import OPENING, UNIQUE_WORDS, Scale, Text
from servemake.formats.points import Load

_TRACE_BLOCK_TOKENS = 512


@dataclass(frozen=True, slots=True)
class Request:
    prompt: str | list[Message]
    prompt_tokens: int  # 0 when the workload does not set it
    output_tokens: int


@dataclass(frozen=True, kw_only=True)
class RequestStyle:
    """A style describes how text becomes a request for one server."""

    model: str
    words: tuple[str, ...]
    scale: Scale
    chat_endpoint: bool
    template: ChatTemplate | None

    def frame(self, text: str) -> str | list[Message]:
        if self.chat_endpoint:
            return [{"role": "user", "content": text}]
        return f"{self.template.before}{text}{self.template.after}" if self.template else text


class RandomRequests:
    """Makes random prompts, alone or as conversations, with or without a shared prefix."""

    def __init__(
        self,
        point: Load,
        style: RequestStyle,
        salt: str,
        *,
        warmup: bool = False,
        run_number: int = 0,
    ) -> None:
        """Each `run_number` has the same lengths and shared prefix, and otherwise other text."""
        self.point = point
        self.style = style
        self.turns = point.turns
        self.count = point.warmup if warmup else point.requests
        salt = f"{point.seed}" if point.repeat_prompts else f"{point.seed} {salt}"
        self.salt = (
            salt if point.repeat_prompts else f"{salt} {'warm-up' if warmup else run_number}"
        )
        self.text = Text(style.words, self.salt)
        self._prefix_words = style.scale.words(point.prefix_tokens)
        self._prefix = OPENING + Text(style.words, f"{salt} prefix").passage(0, self._prefix_words)
        # As in InferenceX, the template is not part of the range that lengths are drawn from.
        overhead = min(round(style.scale.base), point.isl) - 1
        self._prompt_tokens = self._draw(point.isl - overhead, 0) + overhead
        self._output_tokens = self._draw(point.osl, 1)

    def request(self, index: int) -> Request:
        tokens = int(self._prompt_tokens[index])
        words = self.style.scale.words(tokens) - self._prefix_words
        text = self._prefix + self.text.passage(index, words)
        return Request(self.style.frame(text), tokens, self.output_tokens(index))

    def follow_up(self, index: int, previous: Request, answer: str) -> Request:
        """Returns the next turn: the conversation so far, the model's answer, and new text."""
        assert isinstance(previous.prompt, list)
        words = self.style.scale.words(int(self._prompt_tokens[index])) - self._prefix_words
        messages = [
            *previous.prompt,
            {"role": "assistant", "content": answer},
            {"role": "user", "content": OPENING + self.text.passage(index, words)},
        ]
        return Request(messages, 0, self.output_tokens(index))

    def output_tokens(self, index: int) -> int:
        return int(self._output_tokens[index])

    def due_s(self, rate: float | None) -> list[float] | None:
        """Returns when each conversation starts, at `rate` of them a second."""
        if rate is None or rate == float("inf"):
            return None
        count = -(-self.count // self.turns)
        shape = self.point.burstiness if self.point.arrivals == "gamma" else 1.0
        gaps = (
            np.full(count, 1 / rate)
            if self.point.arrivals == "constant"
            else self._random(2).gamma(shape, 1 / (rate * shape), count)
        )
        return list((np.cumsum(gaps) - gaps).tolist())

    def encode(self, request: Request) -> tuple[str, bytes]:
        """Returns the route and the body."""
        chat = isinstance(request.prompt, list)
        body = {
            "model": self.style.model,
            "max_tokens": request.output_tokens,
            "temperature": 0.0,
            "stream": True,
            "stream_options": {"include_usage": True},
            **({"ignore_eos": True} if self.point.ignore_eos else {}),
            "messages" if chat else "prompt": request.prompt,
        }
        return "/chat/completions" if chat else "/completions", msgspec.json.encode(body)

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.point.seed % 2**64, purpose])

    def _draw(self, most: int, purpose: int) -> NDArray[np.int64]:
        least = max(1, int(self.point.range_ratio * most))
        return self._random(purpose).integers(least, max(least, most), self.count, endpoint=True)


class FileRequests(RandomRequests):
    """Cycles through a file's prompts. A few random words in front keep each one new."""

    @cached_property
    def rows(self) -> Rows[PromptRow]:
        return read_rows(self.point.dataset or "", PromptRow)

    def request(self, index: int) -> Request:
        row = self.rows[index % len(self.rows)]
        mark = f"{self.text.passage(index, UNIQUE_WORDS).lstrip()}\n"
        mark = "" if self.point.repeat_prompts else mark
        output_tokens = row.max_tokens or self.output_tokens(index)
        if not row.messages:
            return Request(self.style.frame(f"{mark}{row.prompt}"), 0, output_tokens)
        first, *rest = row.messages
        return Request([{**first, "content": mark + first["content"]}, *rest], 0, output_tokens)


class TraceRequests(RandomRequests):
    """Equal hash ids give equal blocks of text, so prompts share what the traced ones shared."""

    @cached_property
    def rows(self) -> Rows[TraceRow]:
        return read_rows(self.point.trace or "", TraceRow)

    def request(self, index: int) -> Request:
        lap, place = divmod(index, len(self.rows))
        row = self.rows[place]
        blocks = Text(self.style.words, f"{self.salt} lap {lap}")
        scale = self.style.scale
        words = scale.words(row.input_length)
        pieces, written = [OPENING], 0
        for number, hash_id in enumerate(row.hash_ids, 1):
            end = min(words, scale.words(number * _TRACE_BLOCK_TOKENS))
            pieces.append(blocks.passage(hash_id, end - written))
            written = end
        pieces.append(self.text.passage(index, words - written))
        tokens = max(row.input_length, round(scale.base))
        return Request(self.style.frame("".join(pieces)), tokens, row.output_length)

    def due_s(self, rate: float | None) -> list[float] | None:
        if rate is not None or self.point.trace_speed is None:
            return super().due_s(rate)
        rows = self.rows
        stamps = np.array([rows[index].timestamp for index in range(min(len(rows), self.count))])
        seconds = (stamps - stamps[0]) / 1000 / self.point.trace_speed
        laps, places = np.divmod(np.arange(self.count), len(seconds))
        return list((seconds[places] + laps * seconds[-1]).tolist())


def make_workload(
    point: Load, style: RequestStyle, salt: str, *, warmup: bool = False, run_number: int = 0
) -> RandomRequests:
    kind = TraceRequests if point.trace else FileRequests if point.dataset else RandomRequests
    return kind(point, style, salt, warmup=warmup, run_number=run_number)

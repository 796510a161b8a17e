"""Makes the requests of a point. Any request can be made from its index alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np
from numpy.typing import NDArray

from servemake.client.prompts.chat_template import ChatTemplate, Message
from servemake.client.prompts.datasets import Dataset, read_dataset
from servemake.client.prompts.json_rows import Fields
from servemake.client.prompts.random_text import OPENING, UNIQUE_WORDS, Pool, Scale, Text
from servemake.formats.points import Load


@dataclass(frozen=True, slots=True)
class Request:
    prompt: str | list[Message]
    prompt_tokens: int  # 0 when the workload does not set it
    output_tokens: int
    parameters: Fields | None = None  # further fields of the body


@dataclass(frozen=True, kw_only=True)
class RequestStyle:
    """A style describes how text becomes a request for one server."""

    model: str
    pool: Pool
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
        self.count = point.warmup if warmup else point.requests
        self.is_warmup = warmup
        self.needs_answers = point.turns > 1
        salt = f"{point.seed}" if point.repeat_prompts else f"{point.seed} {salt}"
        self.salt = (
            salt if point.repeat_prompts else f"{salt} {'warm-up' if warmup else run_number}"
        )
        self.text = Text(style.pool, self.salt)
        self._prefix_words = style.scale.words(point.prefix_tokens)
        self._prefix = OPENING + Text(style.pool, f"{salt} prefix").passage(0, self._prefix_words)
        # As in InferenceX, the template is not part of the range that lengths are drawn from.
        overhead = min(round(style.scale.base), point.isl) - 1
        self._prompt_tokens = self._draw(point.isl - overhead, 0) + overhead
        self._output_tokens = self._draw(point.osl, 1)
        self._plan_conversations()

    def request(self, index: int) -> Request:
        tokens = int(self._prompt_tokens[index])
        words = self.style.scale.words(tokens) - self._prefix_words
        text = self._prefix + self.text.passage(index, words)
        return Request(self.style.frame(text), tokens, self.output_tokens(index))

    def followers(self, index: int) -> Sequence[int]:
        """Returns the requests that wait for this one's answer."""
        following = index + 1
        return (following,) if following % self.point.turns and following < self.count else ()

    def pause_s(self, index: int) -> float:
        """Returns the think time before a request."""
        return 0

    def earliest_s(self, index: int) -> float:
        """Returns the time from the start before which a follower is not sent."""
        return 0

    def reusable_tokens(self, sent: NDArray[np.intp], lengths: NDArray[np.int64]) -> int | None:
        """Returns the prompt tokens that one endless cache would hold, if that is of interest.

        `lengths` has the prompt and output tokens of each request that was `sent`.
        """
        point = self.point
        if point.repeat_prompts or not (point.prefix_tokens or point.turns > 1):
            return None
        follows = sent % point.turns > 0
        first_turns = len(sent) - int(follows.sum()) - (not point.warmup)
        return first_turns * point.prefix_tokens + int(lengths[:-1][follows[1:]].sum())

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
        count = len(self.starts)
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
            **(request.parameters or {}),
            "messages" if chat else "prompt": request.prompt,
        }
        return "/chat/completions" if chat else "/completions", msgspec.json.encode(body)

    def _plan_conversations(self) -> None:
        """Sets `starts`, the index of the first request of each."""
        self.starts: Sequence[int] = range(0, self.count, self.point.turns)

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.point.seed % 2**64, purpose])

    def _draw(self, most: int, purpose: int) -> NDArray[np.int64]:
        least = max(1, int(self.point.range_ratio * most))
        return self._random(purpose).integers(least, max(least, most), self.count, endpoint=True)


class FileRequests(RandomRequests):
    """Cycles through a file's prompts. A few random words in front keep each one new."""

    @cached_property
    def rows(self) -> Dataset:
        return read_dataset(self.point.dataset or "")

    def request(self, index: int) -> Request:
        row = self.rows[index % len(self.rows)]
        mark = f"{self.text.passage(index, UNIQUE_WORDS).lstrip()}\n"
        mark = "" if self.point.repeat_prompts else mark
        tokens = row.max_tokens or self.output_tokens(index)
        if not row.messages:
            return Request(self.style.frame(f"{mark}{row.prompt}"), 0, tokens, row.parameters)
        first, *rest = row.messages
        content = first["content"]
        if mark:
            is_text = isinstance(content, str)
            content = mark + content if is_text else [{"type": "text", "text": mark}, *content]
        return Request([{**first, "content": content}, *rest], 0, tokens, row.parameters)

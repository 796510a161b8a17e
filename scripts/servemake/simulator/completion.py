"""Parses one request of the OpenAI API, and writes its answer."""

import json
import os
import time
from typing import Any

from servemake.simulator.server import Exchange, RequestError
from servemake.simulator.text import answer_words, prompt_words

COMPLETION_PATHS = ("/v1/completions", "/v1/chat/completions")


def model_list(*names: str) -> dict[str, Any]:
    models = [{"id": name, "object": "model", "owned_by": "servemake-simulator"} for name in names]
    return {"object": "list", "data": models}


class Completion:
    def __init__(self, exchange: Exchange, model: str, sane_tokens: float) -> None:
        self.exchange = exchange
        self.body = exchange.json()
        prompt = prompt_words(self.body)
        self.prompt_tokens = len(prompt)
        asked = self.body.get("max_completion_tokens") or self.body.get("max_tokens")
        self.length: int = 16 if asked is None else asked
        if not isinstance(self.length, int) or self.length < 1:
            raise RequestError(400, f"max_tokens must be at least 1, got {asked}.")
        self.words = answer_words(prompt, garbage=len(prompt) > sane_tokens)
        self.chat = "chat" in exchange.path
        self.streamed = bool(self.body.get("stream"))
        chat_kind = "chat.completion.chunk" if self.streamed else "chat.completion"
        self.head = {
            "id": f"cmpl-{os.urandom(12).hex()}",
            "object": chat_kind if self.chat else "text_completion",
            "created": int(time.time()),
            "model": model,
        }
        self._event_of_text: dict[str, bytes] = {}

    def begin(self) -> None:
        if self.streamed:
            self.exchange.begin_stream()

    def on_tokens(self, start: int, end: int) -> None:
        if not self.streamed:
            return
        text = self._text(start, end)
        if end == self.length:
            self.exchange.send(self._event(choices=[self._choice(text, "length")]))
            return
        if text not in self._event_of_text:
            self._event_of_text[text] = self._event(choices=[self._choice(text, None)])
        self.exchange.send(self._event_of_text[text])

    def finish(self, tokens: int, extra: dict[str, Any]) -> None:
        usage = {
            "prompt_tokens": self.prompt_tokens,
            "completion_tokens": tokens,
            "total_tokens": self.prompt_tokens + tokens,
        }
        if not self.streamed:
            choices = [self._choice(self._text(0, tokens), "length")]
            self.exchange.reply({**self.head, "choices": choices, "usage": usage, **extra})
            return
        if (self.body.get("stream_options") or {}).get("include_usage"):
            self.exchange.send(self._event(choices=[], usage=usage))
        self.exchange.send(b"data: [DONE]\n\n")
        self.exchange.end_stream()

    def _text(self, start: int, end: int) -> str:
        return "".join(f" {self.words[index % len(self.words)]}" for index in range(start, end))

    def _choice(self, text: str, finish_reason: str | None) -> dict[str, Any]:
        choice = {"index": 0, "logprobs": None, "finish_reason": finish_reason}
        if not self.chat:
            return {**choice, "text": text}
        message = {"role": "assistant", "content": text}
        return {**choice, "delta" if self.streamed else "message": message}

    def _event(self, **fields: object) -> bytes:
        return f"data: {json.dumps({**self.head, **fields})}\n\n".encode()

"""Decides what the simulated model reads and writes. A token is a word."""

import re
from typing import Any

from servemake.simulator.server import RequestError

SENTENCE = "This answer comes from a simulator and says nothing about any real model ."
_HIDDEN = re.compile(r"secret number is (\d+)")  # the needle is all that it can recall


def prompt_words(body: dict[str, Any]) -> list[str]:
    if "messages" in body:
        return [word for message in body["messages"] for word in _words(message.get("content"))]
    if "prompt" not in body:
        raise RequestError(400, "The request has neither prompt nor messages.")
    return _words(body["prompt"])


def _words(content: object) -> list[str]:
    if isinstance(content, list):
        return [word for part in content for word in _words(part)]
    if isinstance(content, dict):
        return _words(content.get("text"))
    return [] if content is None else str(content).split()


def answer_words(prompt: list[str], garbage: bool) -> list[str]:
    """Returns the answer, repeated until it has the length that was asked for."""
    if garbage:
        return ["!!!!"]
    if prompt[-1:] in (["is"], ["number?"]) and (hidden := _HIDDEN.search(" ".join(prompt))):
        return [hidden[1], *SENTENCE.split()]
    return SENTENCE.split()

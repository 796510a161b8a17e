"""Tells whether a model answers with garbage. A model gets the benefit of any doubt."""

import re
from concurrent.futures import ThreadPoolExecutor

from servemake.client.endpoint import Endpoint
from servemake.client.http.single_request import ask

# A prompt, what any model of language goes on with, whether it is a chat, and tokens to allow.
QUESTIONS = (
    ("1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,", "13", False, 8),
    ("red fish, blue fish. " * 4 + "red fish,", "blue", False, 8),
    ("Monday, Tuesday, Wednesday, Thursday,", "friday", False, 8),
    ("What is the capital of France?", "paris", True, 48),
)
MOST_AT_ONCE = 8
_FUNCTION_WORDS = frozenset(
    "a an and are for from i in is it of that the this to we what with you".split()  # noqa: SIM905
)


def garbage(endpoint: Endpoint, workers: int, timeout_s: float) -> str | None:
    """Returns a sample of the garbage, if any. A healthy deployment gets only one question."""
    count, samples = min(workers, MOST_AT_ONCE), list[str]()
    for prompt, expected, chat, tokens in QUESTIONS:
        with ThreadPoolExecutor(count) as pool:
            # Requests that overlap go to different workers.
            asked = [
                pool.submit(ask, endpoint, prompt, tokens, timeout_s, chat=chat)
                for _ in range(count)
            ]
        texts = [text for reply in asked if (text := reply.result().text).strip()]
        bad = [text for text in texts if not is_sane(text, expected)]
        if texts and not bad:
            return None
        samples += bad[:1]
    return samples[0] if len(samples) >= len(QUESTIONS) - 1 else None


def is_sane(text: str, expected: str) -> bool:
    words = set(re.findall(r"[a-z]+|[0-9]+", text.lower()))
    return expected in words or len(words & _FUNCTION_WORDS) >= 2

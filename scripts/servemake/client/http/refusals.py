"""Recognises the errors that every request will get, and names the setting that mends them."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Remedy(NamedTuple):
    pattern: str
    in_recipe: str
    on_command_line: str


_REMEDIES = (
    Remedy(
        r"^HTTP 4.*ignore_eos",
        "The server does not know ignore_eos. Set `benchmark.ignore_eos: false`.",
        "The server does not know ignore_eos. Add --no-ignore-eos.",
    ),
    Remedy(
        r"^HTTP 40[13]",
        "Give the server's API key in SERVEMAKE_API_KEY.",
        "Give the server's API key in SERVEMAKE_API_KEY.",
    ),
    Remedy(
        r"^HTTP 4.*(context.(length|size|window)|max_model_len|too long)",
        "Raise the engine's context length, or lower `benchmark.isl` or `benchmark.osl`.",
        "Raise the server's context length, or lower --isl or --osl.",
    ),
    Remedy(
        r"^HTTP 4.*chat.template",
        "The model has no chat template. Set `benchmark.use_chat_template: false`.",
        "The model has no chat template. Leave out --chat and --chat-template.",
    ),
    Remedy(
        r"^HTTP 4.*(model\b.*(not (found|exist)|unknown)|(unknown|invalid) model|pinned to)",
        "Set `engine.served_model_name` to the name that the server expects. "
        "{model} stands for the model's path.",
        "Give the name that the server expects with --model.",
    ),
    Remedy(
        r"^HTTP (40[45]|501)",
        "If the server answers only chats, set `benchmark.chat_endpoint: true`.",
        "If the server answers only chats, add --chat.",
    ),
    Remedy(
        r"^the output was short",
        "If the server cannot ignore the end of a text, set `benchmark.ignore_eos: false`. "
        "Dynamo 1.4 drops ignore_eos on TensorRT-LLM's prefill, and SGLang needs a context that "
        "exceeds isl + osl by two tokens and its draft tokens.",
        "If the server cannot ignore the end of a text, add --no-ignore-eos.",
    ),
)
# A timeout, a conflict, a request that came too early and a rate limit all pass.
_LASTING = re.compile(r"HTTP (4(?!08|09|25|29)\d\d|501)")


def remedy_for(errors: Iterable[str | None]) -> Remedy | None:
    """Returns the remedy for the commonest of these errors, if one is known."""
    commonest = Counter(filter(None, errors)).most_common(1)
    error = commonest[0][0] if commonest else ""
    flags = re.IGNORECASE | re.DOTALL
    return next((one for one in _REMEDIES if re.search(one.pattern, error, flags)), None)


def is_lasting(error: str | None) -> bool:
    """Whether the server has refused the request itself, as opposed to being busy or broken."""
    return bool(_LASTING.match(error or ""))

"""Sends one greedy request, for callers that need its text and not its timing."""

from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec
import requests
from msgspec import Meta, Struct

from servemake.client.endpoint import Endpoint
from servemake.client.http.reply import ABORTED, Delta, Usage
from servemake.client.http.session import direct_session
from servemake.client.http.target import Target

CONNECT_TIMEOUT_S = 10


class Answer(NamedTuple):
    text: str = ""
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    error: str | None = None


class _Choice(Struct):
    text: str | None = None
    message: Delta | None = None
    finish_reason: str | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: Usage | None = None


def ask(
    endpoint: Endpoint,
    prompt: str,
    tokens: int,
    timeout_s: float | None,
    *,
    chat: bool,
    ignore_eos: bool = False,
) -> Answer:
    target = Target(endpoint.url)
    body = {
        "model": endpoint.model,
        **({"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}),
        **({"ignore_eos": True} if ignore_eos else {}),
        "max_tokens": tokens,
        "temperature": 0,
    }
    try:
        with direct_session() as http:
            response = http.post(
                target.url("/chat/completions" if chat else "/completions"),
                json=body,
                headers=target.headers,
                timeout=(CONNECT_TIMEOUT_S, timeout_s),
                allow_redirects=False,
            )
    except requests.ReadTimeout:
        return Answer(error=f"no answer within {timeout_s:g} s")
    except requests.RequestException as error:
        return Answer(error=f"the connection failed ({type(error).__name__})")
    said = response.content.decode(errors="replace")
    if response.status_code == 200:
        with suppress(ValueError, RecursionError):
            return _read(msgspec.json.decode(said, type=_Completion))
    said = said.replace(target.key, "<secret>") if target.key else said
    return Answer(error=f"HTTP {response.status_code}: {' '.join(said[:300].split())}")


def _read(completion: _Completion) -> Answer:
    choice = completion.choices[0]
    if choice.finish_reason in ABORTED:
        return Answer(error=f"the server ended the request ({choice.finish_reason})")
    message = choice.message or Delta()
    text = choice.text or message.content or message.reasoning_content or message.reasoning
    usage = completion.usage or Usage()
    return Answer(text or "", usage.prompt_tokens, usage.completion_tokens)

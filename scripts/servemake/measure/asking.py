"""One greedy request whose text matters, and not its timing."""

import os
from typing import Any, NamedTuple

import requests

from servemake.measure.endpoint import Endpoint
from servemake.measure.target import Target

CONNECT_TIMEOUT_S = 10


class Reply(NamedTuple):
    text: str = ""
    prompt_tokens: int | None = None
    error: str | None = None


def ask(endpoint: Endpoint, prompt: str, tokens: int, timeout_s: float, *, chat: bool) -> Reply:
    target = Target(endpoint.url)
    content = {"messages": [{"role": "user", "content": prompt}]} if chat else {"prompt": prompt}
    with requests.Session() as http:
        http.trust_env = False  # as for load, which takes no proxy either
        http.verify = os.environ.get("SSL_CERT_FILE") or True
        try:
            response = http.post(
                target.url("/chat/completions" if chat else "/completions"),
                json={"model": endpoint.model, "max_tokens": tokens, "temperature": 0, **content},
                headers=target.headers,
                timeout=(CONNECT_TIMEOUT_S, timeout_s),
            )
        except requests.Timeout:
            return Reply(error=f"no answer within {timeout_s:g} s")
        except requests.RequestException as error:
            return Reply(error=f"the connection failed ({type(error).__name__})")
    said = response.text.replace(target.key, "<secret>") if target.key else response.text
    try:
        if response.ok:
            return _read(response.json())
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    return Reply(error=f"HTTP {response.status_code}: {' '.join(said[:300].split())}")


def _read(answer: dict[str, Any]) -> Reply:
    choice = answer["choices"][0]
    message = choice.get("message") or {}
    texts = (choice.get("text"), *map(message.get, ("content", "reasoning_content", "reasoning")))
    return Reply(
        str(next(filter(None, texts), "")), (answer.get("usage") or {}).get("prompt_tokens")
    )

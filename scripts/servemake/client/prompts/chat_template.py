"""Reads a model's chat template."""

import json
import runpy
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from servemake.errors import InputError
from servemake.formats.records import Template

Message = dict[str, Any]
_MARK = "SERVEMAKEPROMPT"
_STANDARD_TOKENIZERS = (None, "", "auto", "hf", "slow")  # values of vLLM's tokenizer mode


@dataclass(frozen=True)
class ChatTemplate:
    kind: Template
    before: str
    after: str


@cache
def read_template(
    tokenizer: str | None, custom_tokenizer: str | None, trusts_remote_code: bool
) -> ChatTemplate | None:
    """Returns the text around one user message. None leaves that to the server's chat endpoint."""
    if tokenizer is None:
        return None
    folder = Path(tokenizer) if Path(tokenizer).is_dir() else Path(tokenizer).parent
    kind: Template = "jinja"
    # A custom tokenizer replaces the Jinja template, which is then not to be trusted.
    render = _jinja_template(folder) if custom_tokenizer in _STANDARD_TOKENIZERS else None
    if render is None and trusts_remote_code:
        kind, render = "model encoder", _model_encoder(folder)
    if render is None:
        return None
    try:
        before, after = render([{"role": "user", "content": _MARK}]).split(_MARK)
    except Exception:  # the model's code can raise anything, and its server knows it best
        return None
    return ChatTemplate(kind, before, after)


def _model_encoder(folder: Path) -> Callable[[list[Message]], str] | None:
    """DeepSeek ships Python in place of a template. It runs here, outside any container."""
    path = min(folder.glob("encoding/encoding_*.py"), default=None)
    if path is None:
        return None
    return lambda messages: str(
        runpy.run_path(str(path))["encode_messages"](messages, thinking_mode="chat")
    )


def _jinja_template(folder: Path) -> Callable[[list[Message]], str] | None:
    config = read_config(folder / "tokenizer_config.json")
    source = config.get("chat_template")
    if (path := folder / "chat_template.jinja").is_file():
        source = path.read_text(encoding="utf-8-sig")
    if isinstance(source, list):
        source = next((each["template"] for each in source if each["name"] == "default"), None)
    if not source:
        return None
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    special_tokens = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in config.items()
        if name.endswith("_token") and value
    }
    return lambda messages: environment.from_string(source).render(
        special_tokens,
        messages=messages,
        add_generation_prompt=True,
        tools=None,
        raise_exception=_raise,
        strftime_now=datetime.now().strftime,
    )


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"This is not a JSON object: {error}", path) from None


def _raise(message: str) -> NoReturn:
    raise ValueError(message)

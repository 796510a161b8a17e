"""Reads files of prompts, in the layouts of sa-bench, vLLM, ShareGPT and OpenAI's batches."""

from array import array
from pathlib import Path
from typing import Any, TypedDict

import msgspec
from msgspec import Struct

from servemake.client.prompts.chat_template import Message
from servemake.client.prompts.json_rows import (
    Fields,
    JsonRows,
    Length,
    read_once,
    refuse_unread,
    with_our_names,
)
from servemake.errors import InputError

_ALIASES = {
    **dict.fromkeys(("text", "text_input", "input_text"), "prompt"),
    **dict.fromkeys(("conversations", "conversation"), "messages"),
    "system_prompt": "system",
    **dict.fromkeys(
        (
            *("output_tokens", "output_length", "output_len", "output_tokens_count", "osl"),
            *("expected_output_len", "max_completion_tokens", "max_new_tokens"),
        ),
        "max_tokens",
    ),
}
_WRAPPERS = ("input", "body", "payload", "sampling_params", "extra_body")
# The server counts a prompt's tokens itself, and no answer is graded.
_WITHOUT_EFFECT = (
    *("prompt_len", "num_tokens", "input_len", "input_length", "input_tokens", "prompt_tokens"),
    *("answer", "reference", "solution", "completion", "response", "output", "target"),
    *("method", "url", "stream", "stream_options"),
)
_ROLES = {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot"), "assistant")
_MESSAGE_KEYS = ("name", "tool_calls", "tool_call_id", "reasoning_content")
_KNOWN_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class _Parameters(TypedDict, total=False):
    """These fields go to the server."""

    tools: Any
    tool_choice: Any
    parallel_tool_calls: bool
    response_format: Any
    reasoning_effort: Any
    chat_template_kwargs: Any
    temperature: float
    top_p: float
    top_k: int
    min_p: float
    seed: int
    priority: int
    presence_penalty: float
    frequency_penalty: float
    repetition_penalty: float


class PromptRow(Struct):
    prompt: str | None = None
    messages: list[Message] | None = None  # empty if the user never speaks
    system: str | None = None
    max_tokens: Length | None = None
    model: str | None = None
    parameters: Fields = {}


_KNOWN = {*PromptRow.__struct_fields__, *_Parameters.__annotations__, *_WITHOUT_EFFECT} - {
    "parameters"
}


class Dataset:
    def __init__(self, path: Path) -> None:
        self._rows = rows = JsonRows(path, _prompt_row)
        self._usable = array("q")
        self.has_messages = False
        self.without_length: InputError | None = None  # about the first row that has none
        models = set()
        for index, row in enumerate(rows):
            if not row.prompt and not row.messages:
                continue  # ShareGPT has such conversations, and its other readers skip them too
            self._usable.append(index)
            self.has_messages |= bool(row.messages)
            if not row.max_tokens and not self.without_length:
                self.without_length = rows.error("Give `max_tokens` here, or set osl.", index)
            models |= {row.model} - {None}
            if len(models) > 1:
                raise rows.error("`model` differs between rows, but a point has one model.", index)
        if not self._usable:
            raise InputError("No conversation has a message of the user.", path)

    def __len__(self) -> int:
        return len(self._usable)

    def __getitem__(self, index: int) -> PromptRow:
        return self._rows[self._usable[index]]


def read_dataset(name: str) -> Dataset:
    return read_once(Dataset, name)


def _prompt_row(written: Fields) -> PromptRow:
    fields = with_our_names(_unwrapped(written), _ALIASES)
    if not fields.keys() & {"prompt", "messages"}:
        hint = ". This looks like a trace" if fields.keys() & {"hash_ids", "input_length"} else ""
        raise ValueError(f"A line needs `prompt`, `messages` or ShareGPT's `conversations`{hint}")
    refuse_unread(fields, _KNOWN)
    parameters = msgspec.convert(fields, _Parameters, strict=False)
    row = msgspec.convert(fields | {"parameters": parameters}, PromptRow, strict=False)
    if row.prompt and row.messages:
        raise ValueError("A line has either `prompt` or `messages`, not both")
    if row.prompt and (row.system or "tools" in parameters):
        row.prompt, row.messages = None, [{"role": "user", "content": row.prompt}]
    if row.messages:
        system = [{"role": "system", "content": row.system}] if row.system else []
        row.messages = _up_to_the_last_question([*system, *map(_message, row.messages)])
    return row


def _unwrapped(fields: Fields) -> Fields:
    flat: Fields = {}
    for name, value in fields.items():
        is_wrapper = name.lower() in _WRAPPERS and isinstance(value, dict)
        flat |= _unwrapped(value) if is_wrapper else {name: value}
    return flat


def _message(written: dict[str, Any]) -> Message:
    message = with_our_names(written, {"from": "role", "value": "content"})
    role = str(message.get("role")).strip().lower()
    if (role := _ROLES.get(role, role)) not in _KNOWN_ROLES:
        raise ValueError(f"A message has the role `{role}`, which no chat endpoint knows")
    if not isinstance(content := message.get("content", ""), str | list):
        raise ValueError("A message needs text, or a list of parts, as its `content`")
    if "from" not in written:  # ShareGPT has empty turns, and further keys that repeat the text
        if role == "user" and not content:
            raise ValueError("A message of the user has no `content`")
        refuse_unread(message, ("role", "content", *_MESSAGE_KEYS))
    return {"role": role, "content": content} | {
        key: value for key, value in message.items() if key in _MESSAGE_KEYS
    }


def _up_to_the_last_question(messages: list[Message]) -> list[Message]:
    """The recorded last answer is left for the model to write."""
    while messages and messages[-1]["role"] == "assistant":
        messages.pop()
    return messages if any(one["role"] == "user" and one["content"] for one in messages) else []

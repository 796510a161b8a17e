"""Describes the server that the client measures."""

from msgspec import Struct


class Endpoint(Struct, frozen=True, kw_only=True):
    """An OpenAI-compatible server. Its API key, if any, comes from the environment."""

    url: str
    model: str
    tokenizer: str | None = None  # a local folder or file; None calibrates on the server's usage
    trusts_remote_code: bool = False  # whether the client may run Python files of the model

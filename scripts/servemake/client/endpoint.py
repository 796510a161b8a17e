from msgspec import Struct


class Endpoint(Struct, frozen=True, kw_only=True):
    """An OpenAI-compatible server. Its API key, if any, comes from the environment."""

    url: str
    model: str
    tokenizer: str | None = None  # a local folder or file; None calibrates on the server's usage

"""Finds a model's tokenizer, and the words that are one token each in it."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from servemake.errors import InputError

_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "encoding/encoding_*.py",
]
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_WORD_TOKEN = re.compile(r"[Ġ▁ ]?([A-Za-z]{3})")
_FEWEST_WORDS = 50
_HUB_TIMEOUT_S = 3


@dataclass(frozen=True)
class Vocabulary:
    words: tuple[str, ...]  # each is one token after a space, whatever its neighbours
    count: Callable[[str], int]  # as a server counts: with the special tokens that it adds


def resolve_tokenizer(model: str, *, named: bool = False) -> str | None:
    """Returns the local path of a model's tokenizer, or None if it cannot be had.

    What the user `named` as a tokenizer needs no owner (`gpt2`), and must be readable.
    """
    model = model.removeprefix("hf:")
    path: Path | None = Path(model).expanduser() if model.startswith("~/") else Path(model)
    if path and not os.access(path, os.R_OK):  # a server's model path may be closed to us
        path = _download(model) if named or _HUB_ID.fullmatch(model) else None
    if path is None or not (path.suffix == ".json" or any(any(path.glob(f)) for f in _FILES)):
        return None
    found = str(path.absolute())
    try:
        read_vocabulary(found)
    except InputError:
        if named:
            raise
        return None
    return found


def _download(hub_id: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(hub_id, name) for name in _FILES[:2]]
        if all(isinstance(each, str) for each in cached):
            return Path(str(cached[0])).parent
        from huggingface_hub import model_info, snapshot_download

        model_info(hub_id, timeout=_HUB_TIMEOUT_S)  # a download waits for ever behind a firewall
        return Path(snapshot_download(hub_id, allow_patterns=_FILES))
    except Exception:  # offline, gated, unknown: the hub's errors share no base class
        return None


@cache
def read_vocabulary(tokenizer: str | None) -> Vocabulary | None:
    """Returns None if there is no tokenizer.json, or if it has too few whole words."""
    if tokenizer is None:
        return None
    path = Path(tokenizer)
    if not path.exists():
        raise InputError("The tokenizer does not exist.", path)
    path = path / "tokenizer.json" if path.is_dir() else path
    if not path.is_file():
        return None
    from tokenizers import Tokenizer

    try:
        editable = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        editable.truncation = editable.padding = None
        compiled = editable.compile()
    except ValueError as error:
        raise InputError(f"This is not a tokenizer: {error}", path) from None

    def count(text: str) -> int:
        return len(compiled.encode(text).ids)

    matches = map(_WORD_TOKEN.fullmatch, compiled.get_vocab())
    candidates = sorted({match[1] for match in matches if match})
    expected = count("the") + 2
    words = tuple(word for word in candidates if count(f"the {word} {word}") == expected)
    additive = count(" ".join(("the", *words))) == count("the") + len(words)
    return Vocabulary(words, count) if additive and len(words) >= _FEWEST_WORDS else None

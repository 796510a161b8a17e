"""Finds a model's tokenizer, and makes a pool of text from its whole vocabulary."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from servemake.client.prompts import tiktoken_model
from servemake.errors import InputError
from servemake.formats.results import FEW_WORDS
from servemake.recipes.paths import with_home

if TYPE_CHECKING:
    from servemake.client.prompts.random_text import Pool

_FILES = [
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "encoding/encoding_*.py",
    *tiktoken_model.FILES,
    tiktoken_model.CODE,
]
_HUB_ID = re.compile(r"(hf:)?\w[\w.-]*/\w[\w.-]*")
_LONGEST_CHUNK = 64  # tokens
_CHECKED_CHUNKS = 4096
_FEWEST_WORDS = 50
_HUB_TIMEOUT_S = 3


@dataclass(frozen=True)
class Vocabulary:
    pool: "Pool"
    count: Callable[[str], int]  # as a server counts: with the special tokens that it adds


class _Codec(NamedTuple):
    ids: list[int]  # without those of special tokens
    decode: Callable[[list[int]], str]
    count: Callable[[str], int]


def prompt_kind(tokenizer: str | None) -> str:
    return "whole vocabulary" if read_vocabulary(tokenizer) else FEW_WORDS


def resolve_tokenizer(model: str | None, named: str | None = None) -> str | None:
    """Returns the local path of a model's tokenizer, or None if it cannot be had.

    One that the user has `named` takes its place. It must exist, and needs no owner (`gpt2`).
    """
    if named:
        if not (found := _find(named, may_download=True)):
            raise InputError(f"There is no tokenizer at {named}, here or on the model hub.")
        return found
    with suppress(InputError):
        return _find(model, may_download=bool(_HUB_ID.fullmatch(model))) if model else None
    return None


def _find(name: str, *, may_download: bool) -> str | None:
    """Raises an InputError if the tokenizer is there, but cannot be read."""
    name = name.removeprefix("hf:")
    path: Path | None = with_home(name)
    if path and not os.access(path, os.R_OK):  # a server's model path may be closed to us
        path = _download(name) if may_download else None
    if path is None or not (path.suffix == ".json" or any(any(path.glob(f)) for f in _FILES)):
        return None
    _read_codec(found := str(path.absolute()))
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
    """Returns None if there is no tokenizer, or if it joins tokens across spaces.

    As in sa-bench, the text is decoded token ids, and so it has other tokens once it is encoded.
    """
    if not (codec := _read_codec(tokenizer)):
        return None
    import numpy as np

    from servemake.client.prompts.random_text import Pool

    count = codec.count
    shuffled = np.random.default_rng(0).permutation(codec.ids).tolist()
    # A part of a character decodes as U+FFFD.
    parts = codec.decode(shuffled).replace("\ufffd", " ").split()
    base = count("the")
    counted = ((f" {part}", count(f"the {part}") - base) for part in parts if part.isprintable())
    chunks = [(chunk, tokens) for chunk, tokens in counted if 0 < tokens <= _LONGEST_CHUNK]
    words = sorted({chunk for chunk, tokens in chunks if tokens == 1 and chunk[1:].isalpha()})
    pool = Pool(
        words=words,
        text="".join(chunk for chunk, _ in chunks),
        characters=[0, *accumulate(len(chunk) for chunk, _ in chunks)],
        tokens=[0, *accumulate(tokens for _, tokens in chunks)],
    )
    checked = min(len(chunks), _CHECKED_CHUNKS)
    adds_up = count(f"the{pool.text[: pool.characters[checked]]}") == base + pool.tokens[checked]
    return Vocabulary(pool, count) if adds_up and len(words) >= _FEWEST_WORDS else None


@cache
def _read_codec(tokenizer: str | None) -> _Codec | None:
    if tokenizer is None:
        return None
    path = Path(tokenizer)
    if not path.exists():
        raise InputError("The tokenizer does not exist.", path)
    if (file := path / "tokenizer.json" if path.is_dir() else path).is_file():
        return _hugging_face_codec(file)
    if not (encoding := tiktoken_model.read_tiktoken(path)):
        return None
    return _Codec(
        sorted(map(encoding.encode_single_token, encoding.token_byte_values())),
        encoding.decode,
        lambda text: len(encoding.encode(text, allowed_special="all")),
    )


def _hugging_face_codec(path: Path) -> _Codec:
    from tokenizers import Tokenizer

    try:
        editable = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        editable.truncation = editable.padding = None
        compiled = editable.compile()
    except ValueError as error:
        raise InputError(f"This is not a tokenizer: {error}", path) from None
    ids = sorted(set(range(compiled.get_vocab_size())) - set(compiled.added_tokens))
    return _Codec(ids, compiled.decode, lambda text: len(compiled.encode(text)))

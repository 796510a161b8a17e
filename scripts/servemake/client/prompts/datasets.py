"""Reads JSON Lines files of prompts, and traces in Mooncake's format."""

import codecs
import mmap
from array import array
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec import Meta, Struct

from servemake.client.prompts.chat_template import Message
from servemake.errors import InputError

MAX_TOKENS = 10_000_000
Length = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]


class PromptRow(Struct):
    prompt: str | None = None
    text: str | None = None
    messages: list[Message] | None = None
    max_tokens: Length | None = None
    output_tokens: Length | None = None
    output_length: Length | None = None

    def __post_init__(self) -> None:
        self.prompt = self.prompt or self.text
        self.max_tokens = self.max_tokens or self.output_tokens or self.output_length
        if not self.prompt and not self.messages:
            raise ValueError("A line needs `prompt` or `messages`")
        if not all(isinstance(each.get("content"), str) for each in (self.messages or ())[:1]):
            raise ValueError("The first message needs text as its `content`")


class TraceRow(Struct):
    input_length: Length
    output_length: Length
    timestamp: Annotated[float, Meta(ge=0, le=1e15)] = 0  # milliseconds
    hash_ids: list[int] = []


Row = TypeVar("Row", PromptRow, TraceRow)


class Rows(Generic[Row]):
    """Checks every line once, then keeps only where it is, so that any file fits in memory."""

    def __init__(self, path: Path, kind: type[Row]) -> None:
        self._decoder: msgspec.json.Decoder[Row] = msgspec.json.Decoder(kind, strict=False)
        self._spans = array("q")
        self.has_messages = False
        with path.open("rb") as file:
            head = file.read(3)
            if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InputError("The file is UTF-16. Save it as UTF-8.", path)
            position = file.seek(3 if head == codecs.BOM_UTF8 else 0)
            for number, line in enumerate(file, 1):
                if line.strip():
                    row = self._check(line, path, number)
                    self.has_messages |= isinstance(row, PromptRow) and bool(row.messages)
                    self._spans.extend((position, position + len(line)))
                position += len(line)
            if not self._spans:
                raise InputError("The file holds no requests.", path)
            self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._spans) // 2

    def __getitem__(self, index: int) -> Row:
        start, end = self._spans[2 * index], self._spans[2 * index + 1]
        return self._decoder.decode(self._content[start:end])

    def _check(self, line: bytes, path: Path, number: int) -> Row:
        try:
            return self._decoder.decode(line)
        except UnicodeDecodeError:
            raise InputError("The text is not UTF-8. Save it as UTF-8.", path, number) from None
        except (ValueError, RecursionError) as error:
            cause = f"{error}. Each line is one JSON object."
            raise InputError(cause, path, number) from None


def read_rows(name: str, kind: type[Row]) -> Rows[Row]:
    path = Path(name)
    if not path.is_file():
        raise InputError("There is no such file.", path)
    rows: Rows[Row] = _cached_rows(path, kind, path.stat().st_mtime_ns)
    return rows


@lru_cache(maxsize=4)
def _cached_rows(path: Path, kind: type[Row], _modified: int) -> Rows[Row]:
    return Rows(path, kind)

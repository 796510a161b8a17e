"""Reads the objects of a JSON Lines file or a JSON array, and refuses fields that nothing reads."""

import codecs
import mmap
import re
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta

from servemake.errors import InputError

MAX_TOKENS = 10_000_000
Length = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
Fields = dict[str, Any]
Row = TypeVar("Row")

# These describe a row, and say nothing about the request that is to be sent.
_DESCRIPTIVE = re.compile(
    r"_.*|(request_|question_|task_|custom_|sample_|trace_)?(id|uuid)|idx|index|key|name|title"
    r"|meta(data)?|notes?|remarks?|comments?|description|tags?|labels?|(sub_?)?category|type|kind|topic"
    r"|subject|domain|task|source|dataset|split|lang(uage)?|difficulty|level|score|license"
)
_decode_object = msgspec.json.Decoder(Fields).decode


class JsonRows(Generic[Row]):
    """Keeps only where each row is, so that any file fits in memory."""

    def __init__(self, path: Path, read: Callable[[Fields], Row]) -> None:
        self.path, self._read = path, read
        self._spans, self._lines = array("q"), array("q")
        self._items: list[msgspec.Raw] = []
        if not path.stat().st_size:
            raise InputError("The file holds no requests.", path)
        with path.open("rb") as file:
            self._content = content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if content[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise InputError("The file is UTF-16. Save it as UTF-8.", path)
        start = 3 if content[:3] == codecs.BOM_UTF8 else 0
        if content[start : start + 4096].lstrip().startswith(b"["):
            self._find_items(start)
        else:
            self._find_lines(start)
        if not len(self):
            raise InputError("The file holds no requests.", path)

    def __len__(self) -> int:
        return len(self._items or self._lines)

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Row:
        spans = self._spans[2 * index : 2 * index + 2]
        raw = self._items[index] if self._items else self._content[spans[0] : spans[1]]
        try:
            fields = _decode_object(raw)
        except UnicodeDecodeError:
            raise self.error("The text is not UTF-8. Save it as UTF-8.", index) from None
        except (ValueError, RecursionError) as error:
            cause = f"{error}. The file must be JSON Lines, or one JSON array, of objects."
            raise self.error(cause, index) from None
        try:
            return self._read(fields)
        except ValueError as error:
            raise self.error(f"{error}.", index) from None

    def error(self, cause: str, index: int) -> InputError:
        if self._items:
            return InputError(f"Item {index + 1}: {cause}", self.path)
        return InputError(cause, self.path, self._lines[index])

    def _find_items(self, start: int) -> None:
        try:
            content = memoryview(self._content)[start:]
            self._items = msgspec.json.decode(content, type=list[msgspec.Raw])
        except (ValueError, RecursionError) as error:
            raise InputError(f"This is not one JSON array: {error}.", self.path) from None

    def _find_lines(self, position: int) -> None:
        self._content.seek(position)
        for number, line in enumerate(iter(self._content.readline, b""), 1):
            if line.strip():
                self._spans.extend((position, position + len(line)))
                self._lines.append(number)
            position += len(line)


def with_our_names(fields: Fields, aliases: Mapping[str, str]) -> Fields:
    """Renames the fields that other tools spell otherwise, and drops those without a value."""
    renamed: Fields = {}
    for written, value in fields.items():
        name = aliases.get(lowered := written.strip().lower(), lowered)
        if value not in (None, "") and str(renamed.setdefault(name, value)) != str(value):
            raise ValueError(f"`{written}` contradicts another field that also gives the {name}")
    return renamed


def refuse_unread(fields: Fields, known: Collection[str], hint: str = "") -> None:
    for name in fields:
        if name not in known and not _DESCRIPTIVE.fullmatch(name):
            raise ValueError(
                f"`{name}` may change the load, and servemake cannot send it. {hint}"
                "If it only describes the row, remove it or put it under `metadata`"
            )


File = TypeVar("File")


def read_once(kind: Callable[..., File], name: str, *options: object) -> File:
    """Returns the same object for as long as the file is not edited."""
    path = Path(name)
    if not path.is_file():
        raise InputError("There is no such file.", path)
    try:
        file: File = _cached(kind, path, options, path.stat().st_mtime_ns)
    except OSError as error:
        raise InputError(f"The file cannot be read: {error.strerror}.", path) from None
    return file


@lru_cache(maxsize=4)
def _cached(kind: Callable[..., Any], path: Path, options: tuple[object, ...], _at: int) -> Any:
    return kind(path, *options)

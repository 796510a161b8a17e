"""Keeps values that are slow to work out, in a file that may be deleted."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

import servemake
from servemake.formats.keys import content_key
from servemake.store.files import write_atomically

T = TypeVar("T")


@cache
def code_stamp() -> str:
    """Returns a key that changes when servemake is upgraded or edited."""
    stamps = []
    for folder, folders, names in os.walk(Path(servemake.__file__).parent):
        folders[:] = set(folders) - {"__pycache__"}
        stamps += [os.stat(f"{folder}/{name}").st_mtime_ns for name in names]  # noqa: PTH116
    return content_key(sorted(stamps))


class Cache(Generic[T]):
    """Its values hold until the code changes, or `premises`: the other things they depend on."""

    def __init__(self, folder: Path, name: str, kind: type[T], premises: object) -> None:
        self._folder, self._name = folder, name
        self._path = folder / f"{name}-{content_key((code_stamp(), premises))}.msgpack"
        self._changed = False
        self._values: dict[str, T] = {}
        with suppress(OSError, msgspec.DecodeError):
            table: Any = dict
            self._values = msgspec.msgpack.decode(self._path.read_bytes(), type=table[str, kind])

    def get(self, key: str) -> T | None:
        return self._values.get(key)

    def put(self, key: str, value: T) -> T:
        self._values[key], self._changed = value, True
        return value

    def save(self) -> None:
        if self._changed:
            with suppress(OSError):
                for outdated in self._folder.glob(f"{self._name}-*.msgpack"):
                    outdated.unlink(missing_ok=True)
                write_atomically(
                    self._path, msgspec.msgpack.encode(dict(self._values)), durable=False
                )
            self._changed = False

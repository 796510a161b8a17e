"""What is slow to work out and safe to forget."""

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
    """Changes when servemake is upgraded or edited."""
    files = sorted(Path(servemake.__file__).parent.rglob("*.*"))
    return content_key([file.stat().st_mtime_ns for file in files if file.suffix != ".pyc"])


class Cache(Generic[T]):
    """Holds until the code or the premises change."""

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
                    outdated.unlink()
                write_atomically(self._path, msgspec.msgpack.encode(self._values), durable=False)
            self._changed = False

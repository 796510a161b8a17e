"""Tells by content whether a derived file is up to date. Its date does not matter."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from servemake.store.files import write_atomically


class Stamp:
    """Remembers what some files were made from, and what they held then."""

    def __init__(self, work: Path, name: str, files: Iterable[Path]) -> None:
        self.files = list(files)
        self._path = work / "stamps" / name

    def holds(self, key: str) -> bool:
        with suppress(OSError):
            return self._path.read_bytes() == self._content(key)
        return False

    def write(self, key: str) -> None:
        write_atomically(self._path, self._content(key), durable=False)

    def _content(self, key: str) -> bytes:
        return f"{key} {[zlib.crc32(file.read_bytes()) for file in self.files]}".encode()

"""Keys for what is kept in the work folder between builds."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")
PACKAGE = Path(__file__).parents[1]


def source_key(*globs: str) -> str:
    """A cached result is only as good as the code that made it."""
    paths: Iterable[Path] = sorted(path for glob in globs for path in PACKAGE.glob(glob))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def recall(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):
        return None

"""Expands paths as users write them, and takes the digest of their content."""

import hashlib
import os.path
from pathlib import Path


def with_home(name: object) -> Path:
    """Expands ~. Unlike Path's method, it does not raise for a user of another machine."""
    return Path(os.path.expanduser(str(name)))  # noqa: PTH111


def file_digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None

"""Paths as users write them."""

import os.path
from pathlib import Path


def with_home(name: object) -> Path:
    """~ expanded. Unlike Path's method, it does not raise for a user of another machine."""
    return Path(os.path.expanduser(str(name)))  # noqa: PTH111

"""Tells whether a file of results/metrics/ is up to date, without the code that derives it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from servemake.formats.keys import content_key
from servemake.store.attempts import stamp_of
from servemake.store.cache import code_stamp
from servemake.store.layout import Layout

ATTEMPTS_PER_PROCESS = 200  # fewer do not repay the start of a process


class _Keyed(msgspec.Struct):
    key: str


def metrics_key(layout: Layout, stored: Sequence[str], settings: object) -> str:
    return content_key((code_stamp(), settings, {file: stamp_of(layout, file) for file in stored}))


def stored_key(path: Path) -> str | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=_Keyed).key
    return None

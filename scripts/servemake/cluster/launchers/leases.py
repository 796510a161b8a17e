"""Shares machines that have no scheduler among this user's jobs, in all studies."""

import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from servemake.cluster.launchers.base import Pause
from servemake.store.locks import try_lock

LEASES = Path(tempfile.gettempdir()) / f"servemake-leases-{os.getuid()}"


@contextmanager
def lease(names: Sequence[str], count: int, pause: Pause, *, shared: bool) -> Iterator[list[str]]:
    """Waits until it can hold `count` of the named machines."""
    while True:
        held: list[str] = []
        with ExitStack() as stack:
            for name in names:
                path = LEASES / quote(name, safe="")
                if len(held) < count and (lock := try_lock(path, shared=shared)):
                    stack.enter_context(lock)
                    held.append(name)
            if len(held) == count:
                yield held
                return
        pause(random.uniform(0.1, 0.5))

"""Keeps Python's garbage collector from slowing the work on a large study."""

import atexit
import gc


def collect_garbage_seldom() -> None:
    """A large study is millions of objects that stay in use, so collecting finds little."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Python would walk them all several times as it exits

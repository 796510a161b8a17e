"""A running point reports to whoever started it through an observer."""

from collections.abc import Callable
from dataclasses import dataclass


def _ignore(*_: float) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class Observer:
    """Any of these may raise, which ends the point."""

    # Takes the requests that are done and their total, warm-up included, five times a second.
    progress: Callable[[int, int], None] = _ignore
    # Runs between the last unmeasured request and the first measured one.
    warmed_up: Callable[[], None] = _ignore
    # Takes the seconds for which requests have been waiting without a token on any stream.
    silent: Callable[[float], None] = _ignore

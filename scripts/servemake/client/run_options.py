"""Defines how a point is run, and how it reports to whoever started it."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import Struct

from servemake.formats.points import Limits


class RunOptions(Struct, frozen=True, kw_only=True):
    salt: str = ""  # makes the prompts differ from those of every other point
    stall_timeout_s: float = 300
    warmup_timeout_s: float | None = None  # replaces stall_timeout_s for unmeasured requests
    steady_s: float = 0  # a point shorter than this first runs unmeasured, if it has a warm-up
    give_up_above: float | None = None  # the share of failed requests that ends a point
    limits: Limits = ()  # a point ends once it cannot stay within them
    folder: str = ""  # where another tool leaves its files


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


UNOBSERVED = Observer()

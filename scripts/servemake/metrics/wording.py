"""Puts numbers and lists into words for the reader."""

import math
from collections.abc import Sequence


def figure(value: float | None) -> str:
    """Formats three significant digits, and all those before the point."""
    if value is None:
        return ""
    if value == 0:
        return "0"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def margin(value: float) -> str:
    """Formats an uncertainty, for which two digits are enough."""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}" if value >= 0.001 else "0"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def odds(chance: float) -> str:
    """A model is never certain, so this never says 0% or 100%."""
    return "under 1%" if chance < 0.01 else "over 99%" if chance > 0.99 else f"{chance:.0%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(items: Sequence[str], most: int, separator: str = "; ") -> str:
    """Joins the first items, and counts the rest."""
    rest = [f"and {len(items) - most} more"] if items[most:] else []
    return separator.join([*items[:most], *rest])

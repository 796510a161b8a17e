"""Reads numbers, dates and names from a result file, for all importers."""

import math
import re
from datetime import UTC, datetime
from typing import Any

from servemake.errors import InputError
from servemake.masking.published import printable

Document = dict[str, Any]

STATISTICS = {"mean": "mean", "median": "p50", "std": "std", "p99.9": "p99.9"} | {
    f"p{percentile}": f"p{percentile}" for percentile in (50, 90, 95, 99)
}


class UnknownFormat(InputError):
    """The file holds no point of its own. In a folder, it is passed over."""


def find(document: object, *path: str | int) -> Any:
    """Returns the value at this path, or None."""
    for step in path:
        if isinstance(step, int):
            document = document[step] if isinstance(document, list) and document else None
        else:
            document = document.get(step) if isinstance(document, dict) else None
    return document


def number(document: object, *path: str | int) -> float | None:
    value = find(document, *path)
    if value is None or value == "":
        return None
    try:
        result = float(value)
    except (TypeError, ValueError):
        result = -1
    if result < 0 or isinstance(value, bool):
        place = ".".join(map(str, path))
        raise ValueError(f"{place} must be a number of 0 or more, but is {str(value)[:40]!r}")
    return result if math.isfinite(result) else None


def count(document: object, *path: str | int) -> int | None:
    value = number(document, *path)
    return None if value is None else round(value)


def flag(document: object, *path: str) -> bool:
    return str(find(document, *path)).lower() == "true"


def text(document: object, *path: str | int) -> str | None:
    value = find(document, *path)
    return (" ".join(printable(value).split()) or None) if isinstance(value, str) else None


def moment(value: object) -> datetime | None:
    """A time without a zone stays without one, since the file does not tell it."""
    try:
        if re.fullmatch(r"\d{9,}(\.\d+)?", str(value)):
            return datetime.fromtimestamp(round(float(str(value))), UTC)
        if re.fullmatch(r"\d{8}-\d{6}", str(value)):
            return datetime.strptime(str(value), "%Y%m%d-%H%M%S")
        return datetime.fromisoformat(str(value)).replace(microsecond=0)
    except (ValueError, OverflowError, OSError):
        return None

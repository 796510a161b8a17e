"""Defines the errors that a user can cause. They are printed without a traceback.

ServemakeError
├── InputError      a file or setting is wrong
│   └── Skipped     something cannot be measured here, though nobody made a mistake
├── EndpointError   a server cannot be measured
└── LaunchError     a deployment did not start, or stopped
"""

import difflib
from collections.abc import Iterable


class ServemakeError(Exception):
    pass


class InputError(ServemakeError):
    def __init__(self, cause: str, path: object = None, line: int | None = None) -> None:
        self.cause = cause
        self.path = None if path is None else str(path)
        self.line = line
        place = ":".join(str(part) for part in (path, line) if part is not None)
        super().__init__(f"{place}: {cause}" if place else cause)


class Skipped(InputError):
    pass


class EndpointError(ServemakeError):
    pass


class LaunchError(ServemakeError):
    pass


def nearest(word: str, known: Iterable[str], count: int = 1, cutoff: float = 0.5) -> list[str]:
    """Returns the known words that are spelt most like this one, ignoring letter case."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(word.lower(), by_lower, count, cutoff)
    return [by_lower[match] for match in matches]


def suggestion(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that ends a message about an unknown word."""
    known = list(known)
    if close := nearest(word, known):
        return f"Did you mean `{close[0]}`?"
    return f"Known: {', '.join(known[:20]) or 'none'}."

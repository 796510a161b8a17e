"""Messages and progress go to stderr, so that stdout holds only results."""

import io
import sys


def print_message(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def tolerate_any_locale() -> None:
    """A character that the terminal's encoding lacks is then escaped, and raises no error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

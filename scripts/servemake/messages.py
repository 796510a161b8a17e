"""Messages and progress go to stderr, so that stdout holds only results."""

import sys


def print_message(text: str) -> None:
    print(text, file=sys.stderr, flush=True)

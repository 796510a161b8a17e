"""Writes Markdown in which the text of users stays text."""

import re
from collections.abc import Iterator, Sequence


def escaped(text: object, longest: int = 400) -> str:
    """Returns one line that makes no markup, link, mention, formula or table cell."""
    line = " ".join(str(text).split())
    line = line if len(line) <= longest else f"{line[:longest]}..."
    parts = re.split(r"(`[^`\\]+`)", line)  # code spans are kept
    parts[::2] = (re.sub(r"[\\`*\[\]<>&~$]|\b_|_\b", r"\\\g<0>", part) for part in parts[::2])
    parts[::2] = (re.sub(r"(?<!\w)@", "@&#8203;", part) for part in parts[::2])
    return "".join(parts).replace("|", "\\|")


def table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], most: int | None = None
) -> Iterator[str]:
    yield f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}"
    for row in rows[:most]:
        yield f"| {' | '.join(map(escaped, row))} |"
    if most and len(rows) > most:
        yield f"\nAnd {len(rows) - most} more."

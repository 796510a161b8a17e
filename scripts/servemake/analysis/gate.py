"""Finds the regressions that are no matter of speed: crashes, lost points and stale numbers."""

from collections.abc import Iterator

from servemake.metrics.tables import Row, Series

MISSING = "missing"  # the state of a recipe that B's table lacks


def failures(before: Series, after: Series) -> Iterator[str]:
    """Yields a sentence for each. Any of them fails the comparison."""
    if after.state == MISSING:
        yield f"{after.name} is missing from B."
        return
    if after.failure_text and (after.stale or all(row.status != "failed" for row in after.rows)):
        yield f"{after.name} failed: {_sentence(after.failure_text)}"
    if after.stale:
        yield f"{after.name} is stale: its numbers are not those of its current recipe."
    if after.disqualified and not before.disqualified:
        yield f"{after.name} is disqualified: {after.disqualified}."
    several = len({row.workload for row in (*before.rows, *after.rows)}) > 1
    for row, what, why in _broken_points(before, after):
        place = row.load_label + f" ({row.workload.label})" * several
        yield f"{what} at {place}: {_sentence(why)}"


def _broken_points(before: Series, after: Series) -> Iterator[tuple[Row, str, str]]:
    worked = {row.place: row for row in before.rows if row.is_usable}
    crashed = {row.place for row in before.rows if row.status == "failed"}
    works = {row.place for row in after.rows if row.is_usable}
    # A search chooses its own loads, and may well go on until one crashes.
    searched = {finding.workload for finding in after.findings}
    for place, row in {row.place: row for row in after.rows if row.status == "invalid"}.items():
        if place in worked and place not in works:
            yield row, "Now invalid", row.reason
    for place, row in {row.place: row for row in after.rows if row.status == "failed"}.items():
        if place in worked or not (place in crashed or row.workload in searched):
            yield row, "Crashed", row.reason
    tried = {row.place for row in after.rows}
    asked = {row.place for row in after.unmeasured}
    # Other tools' files do not tell what was asked, but a sweep that only shrank has lost points.
    shrank = before.imported_from and after.imported_from and tried and tried < worked.keys()
    is_same_sweep = before.recipe == after.recipe or shrank
    for place, row in worked.items():
        is_due = place in asked or (is_same_sweep and row.workload not in searched)
        if is_due and place not in tried:
            yield row, "Lost", "A has a valid point there, and B has none"


def _sentence(text: str) -> str:
    return text.rstrip(".") + "."

"""Finds the regressions other than of speed: crashes, lost points and stale numbers."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from msgspec.structs import replace

from servemake.metrics.tables import LongestInput, Row, Series, by_cause

MISSING = "missing"  # the state of a recipe that B's table lacks


def failures(before: Series, after: Series) -> Iterator[str]:
    """Yields a sentence for each such regression. Any of them fails the comparison."""
    if after.state == MISSING:
        yield f"{after.name} is missing from B."
        return
    works = not after.stale and any(row.is_usable for row in after.rows)
    if after.failure_text and not (works and after.crashes):
        yield f"{after.name} failed: {after.failure_text.rstrip('.')}."
    if after.stale:
        yield f"{after.name} is stale: its numbers are not those of its current recipe."
    if after.disqualified and not before.disqualified:
        yield f"{after.name} is disqualified: {after.disqualified}."
    yield from (str(change) for change in length_changes(before, after) if change.fell)
    if works or not (after.stale or after.failure_text):
        several = len({row.workload for row in (*before.rows, *after.rows)}) > 1
        for what, rows in _broken_points(before, after).items():
            yield from (f"{what} at {text}" for text in by_cause(rows, several))


class LengthChange(NamedTuple):
    """Two searches for the longest input seldom share a point, so their answers are compared."""

    old: LongestInput
    new: LongestInput

    @property
    def fell(self) -> bool:
        """Each answer may be off by its tolerance."""
        return self.new.isl < self.old.isl * (1 - self.old.tolerance - self.new.tolerance)

    def __str__(self) -> str:
        return (
            f"The longest input with {self.new.slo} at concurrency {self.new.concurrency} "
            f"{'fell' if self.fell else 'went'} from {self.old.isl:,} to {self.new.isl:,} tokens."
        )


def length_changes(before: Series, after: Series) -> Iterator[LengthChange]:
    if after.stale or before.setup.simulated != after.setup.simulated:
        return
    for earlier, later in product(before.searches, after.searches):
        old, new = earlier.longest_input, later.longest_input
        is_alike = replace(earlier.workload, isl=later.workload.isl) == later.workload
        if old and new and is_alike and (old.concurrency, old.slo) == (new.concurrency, new.slo):
            yield LengthChange(old, new)


def _broken_points(before: Series, after: Series) -> dict[str, list[Row]]:
    worked = {row.place: row for row in before.rows if row.is_usable}
    crashed = {row.place for row in before.rows if row.status == "failed"}
    works = {row.place for row in after.rows if row.is_usable}
    tried = {row.place for row in after.rows}
    # A search chooses its own loads, and may well go on until one crashes.
    searches = [*after.searches, *before.searches] if after.searches else []
    rows = (*before.rows, *after.rows)
    searched = {row.workload for row in rows if any(one.covers(row) for one in searches)}
    due = {row.place for row in after.unmeasured}
    # Other tools' files do not tell what was asked, but a sweep that only shrank has lost points.
    shrank = before.imported_from and after.imported_from and tried and tried < worked.keys()
    if before.recipe == after.recipe or shrank:
        due |= {place for place, row in worked.items() if row.workload not in searched}
    return {
        "Crashed": [
            row
            for row in after.rows
            if row.status == "failed"
            if row.place in worked or not (row.place in crashed or row.workload in searched)
        ],
        "Now invalid": [
            row
            for row in after.rows
            if row.status == "invalid" and row.place in worked and row.place not in works
        ],
        "Lost": [
            replace(row, reason="A has a valid point there, and B has none")
            for place, row in worked.items()
            if place in due and place not in tried
        ],
    }

"""Collects the results that aiperf or an external harness leaves in a job's log folder."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from servemake.formats.imports import ImportedPoint
from servemake.formats.records import CommandRecords, Records


class ToolResults:
    def __init__(self, results: Path, logs: Path) -> None:
        self._results, self._logs = results, logs
        self._earlier_points: list[ImportedPoint] = []

    def collect(self, run: Callable[[], Records]) -> CommandRecords:
        """Runs the tool, and adds to its records the files that it wrote and the results in them.

        A tool may overwrite the result file of its earlier run, or append to it.
        """
        from servemake.metrics.importers.harness_files import with_results

        before = self._versions()
        records = run()
        assert isinstance(records, CommandRecords)
        written = [path for path, now in self._versions().items() if before.get(path) != now]
        files = [str(path.relative_to(self._results)) for path in sorted(written)]
        records = with_results(self._results, replace(records, files=files))
        if any(path in before for path in written):
            records.points = [one for one in records.points if one not in self._earlier_points]
        self._earlier_points += records.points
        return records

    def _versions(self) -> dict[Path, int]:
        """Only JSON files can hold results, so a log that grows keeps its version."""
        return {
            path: path.stat().st_mtime_ns if path.suffix.lower() in (".json", ".jsonl") else 0
            for path in self._logs.rglob("*")
            if path.is_file()
        }

"""Reads the results of an external harness from the files that it left."""

from pathlib import Path

from msgspec.structs import replace

from servemake.errors import InputError
from servemake.formats.records import CommandRecords
from servemake.metrics.importers.result_files import read_result


def with_results(root: Path, records: CommandRecords) -> CommandRecords:
    """The job calls this. The records of version 0.1.0 are completed when they are read."""
    if records.points or records.scores:
        return records
    names = (name for name in records.files if name.lower().endswith((".json", ".jsonl")))
    read = (read_result(root / name) for name in names)
    results = [found for found in read if not isinstance(found, InputError)]
    # InferenceX leaves its aggregate beside the file that it was made from.
    loads = [found for found in results if found.points]
    loads = [found for found in loads if found.tool != "InferenceX aggregate"] or loads
    return replace(
        records,
        points=[point for found in loads for point in found.points],
        scores=[score for found in results for score in found.scores],
        client=", ".join(dict.fromkeys(found.tool for found in loads)),
    )

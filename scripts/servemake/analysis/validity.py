"""The verdict on a stored attempt, whatever its kind."""

from servemake.analysis.verdict import judge, prompt_slack
from servemake.planning.points import Load, Needle
from servemake.store.formats import Measurement
from servemake.store.records import (
    CommandRecords,
    EvalRecords,
    LoadRecords,
    NeedleRecords,
    ProfileRecords,
    SearchRecords,
)


def reasons_against(measurement: Measurement, max_failed_fraction: float) -> list[str]:
    point, records = measurement.point, measurement.records
    own = []
    if isinstance(point, Load) and isinstance(records, LoadRecords):
        own = judge(point, records, max_failed_fraction=max_failed_fraction)
    elif isinstance(records, CommandRecords) and records.exit_status:
        own = [f"the command exited with status {records.exit_status}"]
    elif isinstance(point, Needle) and isinstance(records, NeedleRecords):
        own = needle_faults(point, records)
    elif isinstance(records, EvalRecords | ProfileRecords) and records.error:
        own = [records.error]
    elif isinstance(records, SearchRecords) and records.ended_by == "invalid" and not records.found:
        own = ["none of its points was valid"]
    return [*measurement.faults, *own]


def needle_faults(point: Needle, records: NeedleRecords) -> list[str]:
    """A wrong answer is a valid measurement. A request that failed or was cut is none."""
    if records.error:
        return [records.error]
    counted = records.prompt_tokens or point.length
    if abs(counted - point.length) > prompt_slack(point.length):
        return [f"the server counted {counted} tokens, not {point.length}"]
    return []

"""The verdict on a stored attempt, whatever its kind."""

from servemake.analysis.verdict import judge
from servemake.planning.points import Load
from servemake.store.formats import Measurement
from servemake.store.records import CommandRecords, LoadRecords


def reasons_against(measurement: Measurement, max_failed_fraction: float) -> list[str]:
    point, records = measurement.point, measurement.records
    own = []
    if isinstance(point, Load) and isinstance(records, LoadRecords):
        own = judge(point, records, max_failed_fraction=max_failed_fraction)
    elif isinstance(records, CommandRecords) and records.exit_status:
        own = [f"the command exited with status {records.exit_status}"]
    return [*measurement.faults, *own]

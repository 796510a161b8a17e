"""Changes the made-up studies of benchmarks/studies.py, and reads the report of one."""

from msgspec.structs import replace

from benchmarks.studies import START, deployment, entry, version
from servemake.formats.results import Diagnosis, Measurement
from servemake.store import files
from servemake.store.inventory import Crash, StoredPoint


def add_point(layout, shown, point, records):
    """Stores one more measurement of this version, and returns it."""
    file = f"points/{shown.deployment.key}-{len(shown.points)}.json.gz"
    stored = Measurement(
        deployment_key="", point=point, job="1", measured_at=START, records=records
    )
    files.save(layout.root / file, stored, durable=False)
    shown.points.append(StoredPoint(key=file, file=file, attempts=1))
    return stored


def edit_first_point(layout, shown, **fields):
    path = layout.root / shown.points[0].file
    files.save(path, replace(files.load(path, Measurement), **fields))


def crashed_entry(layout, name, cause, log_lines=(), speed=1.0):
    """Returns a recipe that once served concurrency 16, and crashes there since a flag changed."""
    old = version(layout, deployment(), [2, 16])
    found = Diagnosis(cause=cause, log_lines=list(log_lines), point=old.asked[1])
    now = version(layout, deployment(flag=1), [2], speed=speed)
    now = replace(now, crashes=[Crash(point=old.asked[1], diagnosis=found, at=START)])
    failure = replace(now.jobs[0], state="failed", diagnosis=found)
    return entry(name, now, history=[old], failure=failure)


def section(page, name):
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]

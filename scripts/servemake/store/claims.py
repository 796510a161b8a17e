"""A claim tells every call of the workflow which points a job has taken on.

It lies in results/jobs/.open/ from before the job is submitted until it has been seen to end.
"""

from typing import Any, BinaryIO

from msgspec import Struct

from servemake.errors import InputError
from servemake.formats.keys import content_key
from servemake.formats.version import FORMAT
from servemake.store.files import load, save
from servemake.store.layout import Layout, job_name
from servemake.store.locks import wait_for_lock


class Claim(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    job_id: str
    recipe: str
    deployment_key: str
    point_keys: tuple[str, ...]
    nodes: int
    has_scheduler: bool
    partition: str | None = None
    call_id: str = ""  # of the call that submits it
    is_submitted: bool = False
    slurm_id: str | None = None
    keeps_alive: bool = False  # its deployment stays up after its points, and takes others
    host: str | None = None  # the job whose deployment it uses, in place of launching one

    @property
    def job(self) -> str:
        return job_name(self.job_id)


def lock_claims(layout: Layout) -> BinaryIO:
    """Whoever adds, changes or removes a claim holds this lock."""
    return wait_for_lock(layout.jobs / ".lock")


def read_claims(layout: Layout, jobs: str = "*") -> list[Claim]:
    found = (
        read_claim(layout, path.name)
        for path in sorted(layout.open_jobs.glob(jobs))
        if path.name[0] != "."
    )
    return [claim for claim in found if claim]


def read_claim(layout: Layout, job: str) -> Claim | None:
    """A claim that cannot be read is an error: its job might be submitted a second time."""
    path = layout.open_jobs / job
    try:
        return load(path, Claim) if path.stat().st_size else _of_format_1(layout, job)
    except (FileNotFoundError, InputError, KeyError, TypeError) as error:
        if not path.exists():
            return None
        raise InputError(
            f"The job {job} may still be queued or running, but its files cannot be read "
            f"({error}). Wait for it or cancel it with scancel, then delete this file.",
            path,
        ) from None


def save_claim(layout: Layout, claim: Claim) -> None:
    save(layout.open_jobs / claim.job, claim, durable=False)


def release_claim(layout: Layout, claim: Claim) -> None:
    (layout.open_jobs / claim.job).unlink(missing_ok=True)


def _of_format_1(layout: Layout, job: str) -> Claim:
    """Format 1 marked an open job with an empty file, and kept the rest in its job spec."""
    spec = load(layout.job(job).format_1_spec, dict[str, Any])
    deployment = spec["plan"]["deployment"]
    return Claim(
        job_id=spec["id"],
        recipe=spec["name"],
        deployment_key=content_key(deployment["settings"]),
        point_keys=tuple(task["key"] for task in spec["tasks"]),
        nodes=deployment["nodes"],
        has_scheduler=spec["launcher"] == "srun",
        is_submitted=True,
    )

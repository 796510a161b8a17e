"""Keeps a call within `budget=N`: the time limits of its jobs never add up to more."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from servemake.dispatch.new_jobs import NewJob
from servemake.formats.results import JobRecord
from servemake.study.cost import Cost

SAFETY_FACTOR, SAFETY_MINUTES = 1.5, 2  # a limit leaves this much room above the expected time
LEAST_SHARE_OF_LIMIT = 0.25  # a job of unknown length is not worth starting with less
PREPARATION_SHARE = 0.1  # of the budget that is left, for importing an image before the job


@dataclass
class Budget:
    gpu_hours: float
    spent: float = 0

    @property
    def left(self) -> float:
        return max(self.gpu_hours - self.spent, 0)

    def admit(self, jobs: list[NewJob]) -> tuple[list[NewJob], list[NewJob]]:
        """Shortens the jobs that may start now. The others wait for the time that these leave."""
        admitted: list[NewJob] = []
        deferred, left = [], self.left
        for job in jobs:
            gpus, limit = job.spec.launch.plan.deployment.held_gpus, job.time_limit_minutes
            if not gpus:  # an endpoint holds none
                admitted.append(job)
                continue
            wish, least = limit, max(limit * LEAST_SHARE_OF_LIMIT, 1)
            if job.cost.from_earlier_runs:
                expected = job.cost.gpu_hours * 60 / gpus
                wish = min(limit, math.ceil(expected * SAFETY_FACTOR + SAFETY_MINUTES))
                least = min(wish, max(expected, 1))
            elif not admitted and not self.spent:
                least = 1  # the first job tells how long they take
            preparation = _preparation_minutes(job, left)
            minutes = min(wish, math.floor((left * 60 - preparation) / gpus + 1e-9))
            if minutes < least:
                deferred.append(job)
                continue
            _limit(job, minutes, preparation)
            left -= (gpus * minutes + preparation) / 60
            admitted.append(job)
        return admitted, deferred

    def charge(self, job: NewJob, record: JobRecord | None) -> None:
        """A job whose record breaks off may have held its GPUs up to its time limit."""
        launch = job.spec.launch
        if "gpus-per-node" in launch.preparation:
            self.spent += int(launch.preparation["time"]) / 60
        if record and record.timeline:
            is_whole = record.timeline[-1].kind == "teardown"
            seconds = record.held_s if is_whole else job.time_limit_minutes * 60
            self.spent += launch.plan.deployment.held_gpus * seconds / 3600


def _preparation_minutes(job: NewJob, left: float) -> int:
    """A preparation holds one GPU, if its partition has any."""
    options = job.spec.launch.preparation
    if "gpus-per-node" not in options:
        return 0
    return max(min(int(options["time"]), int(left * 60 * PREPARATION_SHARE)), 1)


def _limit(job: NewJob, minutes: int, preparation_minutes: int) -> None:
    """Sets the job's time limit, and forbids a requeue, which would grant that time again."""
    launch = job.spec.launch
    own = launch.plan.allocation.directives | {"no-requeue": ""}
    allocation = replace(launch.plan.allocation, time_limit_minutes=minutes, directives=own)
    directives = {name: value for name, value in launch.directives.items() if name != "requeue"}
    launch = replace(
        launch,
        plan=replace(launch.plan, allocation=allocation),
        directives=directives | {"time": str(minutes), "no-requeue": ""},
        preparation=launch.preparation
        | ({"time": str(preparation_minutes)} if preparation_minutes else {}),
    )
    job.spec = replace(
        job.spec, launch=launch, measuring=replace(job.spec.measuring, limit_s=minutes * 60)
    )
    if not job.cost.from_earlier_runs:
        job.cost = Cost(launch.plan.deployment.held_gpus * minutes / 60, from_earlier_runs=False)

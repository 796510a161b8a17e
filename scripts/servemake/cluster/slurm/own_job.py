"""Asks Slurm about the job that this process runs in."""

import os
import re
from contextlib import suppress
from enum import Enum

from servemake.cluster.launchers.base import HeldNodes
from servemake.cluster.programs import run_program
from servemake.errors import LaunchError


class Ending(Enum):
    """Named as Slurm names a job's state."""

    PREEMPTED = "was preempted"
    TIMEOUT = "reached its time limit"
    NODE_FAIL = "lost a node"
    REQUEUED = "was requeued"
    CANCELLED = "was cancelled"


def seconds(duration: str) -> float:
    if not re.fullmatch(r"[\d:-]+", duration):
        return float("inf")
    parts = reversed(re.split("[:-]", duration))
    return sum(int(n) * unit for n, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


class OwnJob(HeldNodes):
    """The job that this process runs in."""

    def __init__(self) -> None:
        self.id = os.environ["SLURM_JOB_ID"]
        self.facts = self._show()
        hosts = run_program(["scontrol", "show", "hostnames", self.facts["NodeList"]]).split()
        super().__init__(hosts, self.id)

    def seconds_left(self) -> float:
        return seconds(run_program(["squeue", "-h", "-j", self.id, "-o", "%L"]).strip())

    def why_ending(self, *, may_requeue: bool) -> str | None:
        ending = None
        with suppress(LaunchError):
            ending = self._ending()
            if ending is Ending.PREEMPTED and may_requeue:
                run_program(["scontrol", "requeue", self.id])
        return f"The job {ending.value}." if ending else None

    def _ending(self) -> Ending | None:
        facts = self._show()
        if facts.get("PreemptTime", "None") != "None":
            return Ending.PREEMPTED
        if facts.get("Reason") == "TimeLimit":
            return Ending.TIMEOUT
        if facts["JobState"] == "RUNNING":
            return None
        requeued = facts.get("Restarts") != self.facts.get("Restarts")
        return Ending.__members__.get(
            facts["JobState"], Ending.REQUEUED if requeued else Ending.CANCELLED
        )

    def _show(self) -> dict[str, str]:
        text = run_program(["scontrol", "show", "job", self.id])
        return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))

"""Asks Slurm about the job that this process runs in."""

import os
import re
import time
from contextlib import suppress
from enum import Enum

from servemake.cluster.launchers.base import HeldNodes
from servemake.cluster.programs import run_program
from servemake.cluster.slurm.commands import ask_slurm, retry_while_busy
from servemake.errors import LaunchError
from servemake.messages import print_message


class Ending(Enum):
    """Named as Slurm names a job's state."""

    PREEMPTED = "was preempted"
    TIMEOUT = "reached its time limit"
    NODE_FAIL = "lost a node"
    REQUEUED = "was requeued"
    CANCELLED = "was cancelled"


def _seconds(duration: str) -> float:
    if not re.fullmatch(r"[\d:-]+", duration):
        return float("inf")
    parts = reversed(re.split("[:-]", duration))
    return sum(int(n) * unit for n, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


class OwnJob(HeldNodes):
    def __init__(self) -> None:
        self.id = os.environ["SLURM_JOB_ID"]
        self._restarts = os.environ.get("SLURM_RESTART_COUNT", "0")
        self._end = os.environ.get("SLURM_JOB_END_TIME")
        nodes = os.environ.get("SLURM_JOB_NODELIST")
        nodes = nodes or retry_while_busy(self._show, print_message)["NodeList"]
        super().__init__(run_program(["scontrol", "show", "hostnames", nodes]).split(), self.id)

    def seconds_left(self) -> float:
        """An outage of slurmctld does not end a job, which then trusts its own time limit."""
        with suppress(LaunchError):
            left = ask_slurm("squeue", "--all", "-h", "-j", self.id, "-o", "%L", timeout_s=10)
            return _seconds(left.strip())
        return float(self._end) - time.time() if self._end else float("inf")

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
        requeued = facts.get("Restarts", "0") != self._restarts
        return Ending.__members__.get(
            facts["JobState"], Ending.REQUEUED if requeued else Ending.CANCELLED
        )

    def _show(self) -> dict[str, str]:
        text = ask_slurm("scontrol", "--all", "show", "job", self.id, timeout_s=10)
        return dict(reversed(re.findall(r"(?<!\S)(\w+)=(\S*)", text)))

"""What we ask of Slurm, and what we ask it."""

import os
import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from servemake.cluster.launch import Launch
from servemake.cluster.programs import run_program
from servemake.cluster.scripts.shell import options
from servemake.cluster.slurm.own_job import seconds
from servemake.errors import LaunchError

MEMORY_DIRECTIVES = {"mem", "mem-per-cpu", "mem-per-gpu"}
HARDWARE = re.compile("gpu|gres|cpu|mem|ntasks|constraint|segment")
CPU_DIRECTIVES = {"exclusive", "cpus-per-task", "cpus-per-gpu"}
# Snakemake's executor finds its jobs by name, and we find them by their output file.
RESERVED_DIRECTIVES = {"job-name", "output", "chdir"}
SHARED_DIRECTIVES = {"account", "comment", "wckey"}  # a preparation takes these from its job
PREPARATION_MINUTES = 120


@dataclass(frozen=True)
class QueuedJob:
    slurm_id: str
    state: str


def directives(launch: Launch) -> dict[str, str]:
    allocation, deployment = launch.plan.allocation, launch.plan.deployment
    given = {k: v for k, v in allocation.directives.items() if k not in RESERVED_DIRECTIVES}
    per_node = int(given.get("ntasks-per-node", allocation.tasks_per_node))
    ours = {
        "nodes": str(deployment.nodes),
        "ntasks": str(deployment.nodes * per_node),
        "ntasks-per-node": str(per_node),
        "time": str(allocation.time_limit_minutes),
        "account": allocation.account,
        "partition": allocation.partition,
        "open-mode": "append",
    }
    if "no-requeue" not in given:
        ours["requeue"] = ""
    if not CPU_DIRECTIVES & given.keys():
        ours["cpus-per-task"] = str(_cpus_of_a_node(allocation.partition) // per_node)
    if not MEMORY_DIRECTIVES & given.keys():
        ours["mem"] = "0"
    if not knows_segments():
        given.pop("segment", None)
    return {name: value for name, value in ours.items() if value is not None} | given


def without_hardware(launch: Launch) -> Launch:
    """The same job, asking for whatever CPUs and memory its nodes have, and for no GPU."""

    def kept(given: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in given.items() if not HARDWARE.search(name)}

    plan = launch.plan
    allocation = replace(
        plan.allocation, directives=kept(plan.allocation.directives), tasks_per_node=1
    )
    processes = tuple(replace(p, srun_options=kept(p.srun_options)) for p in plan.processes)
    return replace(launch, plan=replace(plan, allocation=allocation, processes=processes))


def executor_arguments(launch: Launch) -> str:
    """Text for the executor's slurm_extra.

    The executor has no resource for much that recipes ask (--mem=0, --comment, --cpus-per-gpu),
    and takes an option that it knows only if the option's name is quoted. The last one counts.
    """
    return " ".join(
        shlex.quote(f"--{name} ").replace(" '", "'") + (f"={shlex.quote(value)}" if value else "")
        for name, value in directives(launch).items()
    )


def test_submission(launch: Launch) -> None:
    _ask("sbatch", "--test-only", *options(directives(launch)), "--wrap=true")


def preparation_options(launch: Launch) -> dict[str, str]:
    """One node with one GPU, if the partition has any. Raises what Slurm says against it."""
    partition, account = launch.site.preparation_partition, launch.plan.allocation.account
    if not partition or launch.plan.deployment.simulated:
        return {}
    rows = _ask("sinfo", "-h", "-p", partition, "-o", "%l %G").splitlines()
    if not rows:
        raise LaunchError(f"Slurm has no partition {partition} to prepare on.")
    wishes = {"partition": partition, "nodes": "1", "ntasks": "1", "mem": "0"}
    wishes["cpus-per-task"] = str(_cpus_of_a_node(partition))
    wishes["time"] = str(int(min(seconds(rows[0].split()[0]) / 60, PREPARATION_MINUTES)))
    wishes |= {"account": account} if account else {}
    wishes |= {k: v for k, v in launch.plan.allocation.directives.items() if k in SHARED_DIRECTIVES}
    if launch.plan.gpu_vendor and all("gpu" in row for row in rows):
        wishes["gpus-per-node"] = "1"
    _ask("sbatch", "--test-only", *options(wishes), "--wrap=true")
    return wishes


def queued_jobs(study: Path) -> dict[str, QueuedJob]:
    """The study's jobs that Slurm still holds, by the name of the folder of their output."""
    columns = "JobID:0|,State:0|,STDOUT:0"
    lines = run_program(["squeue", "-h", f"--user={os.getuid()}", "-O", columns]).splitlines()
    jobs = {}
    for line in lines:
        slurm_id, state, output = line.strip().split("|", 2)
        if Path(output).is_relative_to(study):
            jobs[Path(output).parent.name] = QueuedJob(slurm_id, state)
    return jobs


def knows_segments() -> bool:
    return "--segment" in _ask("sbatch", "--help") or _version() >= (24, 5)


def keeps_accounts() -> bool:
    return "accounting_storage/slurmdbd" in _ask("scontrol", "show", "config")


def _version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", _ask("sbatch", "--version"))[:2]))


def _cpus_of_a_node(partition: str | None) -> int:
    rows = [line.split() for line in _ask("sinfo", "-h", "-e", "-o", "%P %c").splitlines()]
    wanted = (partition or "").split(",")
    counts = [
        int(n) for name, n in rows if (name.rstrip("*") in wanted if partition else "*" in name)
    ]
    if not counts:
        raise LaunchError(f"Slurm has no partition {partition or 'by default'}.")
    return min(counts)


@cache
def _ask(*argv: str) -> str:
    return run_program(argv)

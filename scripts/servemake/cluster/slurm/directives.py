"""Turns a launch into the options of sbatch."""

import re
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from servemake.cluster.launch import Launch
from servemake.cluster.scripts.shell import options
from servemake.cluster.slurm import cluster
from servemake.cluster.slurm.commands import SubmitLimit, ask_slurm
from servemake.planning.placement.allocation import parse_minutes

MEMORY_DIRECTIVES = {"mem", "mem-per-cpu", "mem-per-gpu"}
HARDWARE = re.compile("gpu|gres|cpu|mem|ntasks|constraint|segment")
CPU_DIRECTIVES = {"exclusive", "cpus-per-task", "cpus-per-gpu"}
# A job is found by its folder and its output file.
RESERVED_DIRECTIVES = {"output", "error", "chdir"}
SHARED_DIRECTIVES = {"account", "comment", "wckey"}  # a preparation takes these from its job
PREPARATION_MINUTES = 120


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
        "export": "ALL",
    }
    if "no-requeue" not in given:
        ours["requeue"] = ""
    if not CPU_DIRECTIVES & given.keys():
        ours["cpus-per-task"] = str(cluster.partition(allocation.partition).cpus // per_node)
    if not MEMORY_DIRECTIVES & given.keys():
        ours["mem"] = "0"
    if not cluster.knows_segments():
        given.pop("segment", None)
    return {name: value for name, value in ours.items() if value is not None} | given


def without_hardware(launch: Launch) -> Launch:
    """Returns the same job, asking for whatever CPUs and memory its nodes have, and for no GPU."""

    def kept(given: dict[str, str]) -> dict[str, str]:
        return {name: value for name, value in given.items() if not HARDWARE.search(name)}

    plan = launch.plan
    allocation = replace(
        plan.allocation, directives=kept(plan.allocation.directives), tasks_per_node=1
    )
    processes = tuple(replace(p, srun_options=kept(p.srun_options)) for p in plan.processes)
    return replace(launch, plan=replace(plan, allocation=allocation, processes=processes))


def check_submission(asked: dict[str, str]) -> None:
    """Raises what Slurm would say against a job. A full queue is no reason to refuse it."""
    with suppress(SubmitLimit):
        _test_only(*options(asked))


def preparation_options(launch: Launch) -> dict[str, str]:
    """Asks for one node of the preparation partition, with one GPU if it has any."""
    name, allocation = launch.site.preparation_partition, launch.plan.allocation
    if not name or launch.plan.deployment.simulated:
        return {}
    partition = cluster.partition(name)
    asked = {"partition": name, "nodes": "1", "ntasks": "1", "mem": "0"}
    asked["cpus-per-task"] = str(partition.cpus)
    minutes = parse_minutes(partition.time_limit) or PREPARATION_MINUTES
    asked["time"] = str(min(minutes, PREPARATION_MINUTES))
    asked |= {"account": allocation.account} if allocation.account else {}
    asked |= {k: v for k, v in allocation.directives.items() if k in SHARED_DIRECTIVES}
    if launch.plan.gpu_vendor and partition.has_gpus:
        asked["gpus-per-node"] = "1"
    check_submission(asked)
    return asked


@cache
def _test_only(*words: str) -> None:
    ask_slurm("sbatch", "--test-only", *words, "--wrap=true")

"""Asks Slurm what the cluster has. Each answer is kept for the rest of the call."""

import platform
import re
from dataclasses import dataclass
from functools import cache

from servemake.cluster.slurm.commands import ask_slurm
from servemake.errors import LaunchError


@dataclass(frozen=True)
class Partition:
    cpus: int  # that a job can get on its smallest node, without those reserved for the system
    architectures: frozenset[str]
    time_limit: str
    has_gpus: bool


@cache
def partition(names: str | None) -> Partition:
    """Describes one partition, several that commas separate, or the default one."""
    rows = [line.split() for line in _ask("sinfo", "--all", "-h", "-o", "%P %l %G %N").splitlines()]
    wanted = (names or "").split(",")
    rows = [
        r for r in rows if len(r) == 4 and (r[0].rstrip("*") in wanted if names else "*" in r[0])
    ]
    if not rows:
        raise LaunchError(f"Slurm has no partition {names or 'by default'}.")
    nodes = _ask("scontrol", "--all", "-o", "show", "node", ",".join(row[3] for row in rows))
    cpus = re.findall(r"CPUEfctv=(\d+)", nodes) or re.findall(r"CPUTot=(\d+)", nodes)
    return Partition(
        cpus=min(map(int, cpus)),
        architectures=frozenset(re.findall(r"\bArch=(\w+)", nodes)),
        time_limit=rows[0][1],
        has_gpus=all("gpu" in row[2] for row in rows),
    )


def foreign_architecture(names: str | None) -> str | None:
    """Returns the CPU architecture of a partition, if it is not this machine's."""
    theirs = partition(names).architectures
    return min(theirs) if theirs and platform.machine() not in theirs else None


def knows_segments() -> bool:
    version = tuple(map(int, re.findall(r"\d+", _ask("sbatch", "--version"))[:2]))
    return "--segment" in _ask("sbatch", "--help") or version >= (24, 5)


@cache
def _ask(*argv: str) -> str:
    return ask_slurm(*argv)

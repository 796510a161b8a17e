"""Runs a job in a Slurm allocation. Each of its processes is a job step."""

import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar

from servemake.cluster.launchers.base import HeldNodes, Launcher, Pause, Submission
from servemake.cluster.scripts.shell import options
from servemake.cluster.slurm.commands import ask_slurm
from servemake.cluster.slurm.own_job import OwnJob
from servemake.formats.deployment import Deployment
from servemake.planning import symbols
from servemake.planning.plan import Process
from servemake.recipes.schema.site import Runtime


class Slurm(Launcher, frozen=True, kw_only=True, tag="slurm"):
    default_runtime: ClassVar[Runtime] = "pyxis"
    has_scheduler: ClassVar[bool] = True

    def submit(self, submission: Submission) -> str:
        place = {"chdir": str(Path.cwd()), "output": str(submission.folder.output)}
        words = options({"job-name": submission.name} | submission.directives | place)
        # A shell that stayed would die at Slurm's SIGTERM, before the supervisor has said why.
        script = f"#!/bin/sh\nexec {shlex.join(submission.command)}\n"
        answer = ask_slurm("sbatch", "--parsable", *words, stdin=script, env=submission.env)
        return answer.split()[-1].partition(";")[0]

    def hold_nodes(self, deployment: Deployment, pause: Pause) -> AbstractContextManager[HeldNodes]:
        return nullcontext(OwnJob())

    def on_host(self, host: str, argv: Sequence[str]) -> list[str]:
        return [*_srun([host]), *argv]

    def is_mpi_step(self, process: Process, runtime: Runtime) -> bool:
        """Slurm's PMIx does not reach into the containers of docker and podman."""
        return bool(process.mpi_nodes) and runtime not in ("docker", "podman")

    def process_words(self, process: Process, runtime: Runtime) -> list[str]:
        hosts = [symbols.hostname(index) for index in process.mpi_nodes or (process.node_index,)]
        given = dict(process.srun_options)
        if not self.is_mpi_step(process, runtime):
            # Only enroot's hook makes use of it here, and Slurm elsewhere may lack the plugin.
            is_ours = process.kind == "frontend" or process.mpi_nodes
            if is_ours and runtime != "pyxis":
                given.pop("mpi", None)
            return [*_srun(hosts), *options(given)]
        # Without kill-on-bad-exit, the ranks would wait for one that has died.
        ranks = {"ntasks-per-node": str(len(process.gpus)), "kill-on-bad-exit": "1"}
        return [*_srun(hosts, len(hosts) * len(process.gpus)), *options(ranks | given)]


def _srun(hosts: Sequence[str], tasks: int = 1) -> list[str]:
    step = {"nodelist": ",".join(hosts), "nodes": str(len(hosts)), "ntasks": str(tasks)}
    return ["srun", "--overlap", "--export=ALL", *options(step)]

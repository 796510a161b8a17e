"""How a command gets to its node: by srun, by ssh, or not at all."""

import shlex
from collections.abc import Sequence

from servemake.cluster.job_spec import JobSpec, Launcher
from servemake.cluster.scripts.shell import options
from servemake.planning import symbols
from servemake.planning.plan import Process
from servemake.recipes.schema.site import Site

# Batch mode never asks, so an unknown host key is refused. The user's own options come first
# and therefore win.
SSH_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10")


def ssh_words(site: Site, host: str) -> list[str]:
    defaults = [word for option in SSH_OPTIONS for word in ("-o", option)]
    return ["ssh", "-T", *site.ssh_options, *defaults, "--", host]


def srun_words(hosts: Sequence[str], tasks: int = 1) -> list[str]:
    step = {"nodelist": ",".join(hosts), "nodes": str(len(hosts)), "ntasks": str(tasks)}
    return ["srun", "--overlap", "--export=ALL", *options(step)]


def is_mpi_step(spec: JobSpec, process: Process) -> bool:
    """Slurm's PMIx does not reach into the containers of docker and podman."""
    is_reachable = spec.runtime_of(process) not in ("docker", "podman")
    return bool(process.mpi_nodes) and spec.launcher == "srun" and is_reachable


def process_words(spec: JobSpec, process: Process) -> list[str]:
    """What precedes the command in a start script."""
    hosts = [symbols.hostname(index) for index in process.mpi_nodes or (process.node_index,)]
    if spec.launcher == "ssh":
        return ssh_words(spec.site, hosts[0])
    if spec.launcher == "local":
        return []
    given = dict(process.srun_options)
    if not is_mpi_step(spec, process):
        # Only enroot's hook makes use of it here, and Slurm elsewhere may lack the plugin.
        is_ours = process.kind == "frontend" or process.mpi_nodes
        if is_ours and spec.runtime_of(process) != "pyxis":
            given.pop("mpi", None)
        return [*srun_words(hosts), *options(given)]
    # Without kill-on-bad-exit, the ranks would wait for one that has died.
    ranks = {"ntasks-per-node": str(len(process.gpus)), "kill-on-bad-exit": "1"}
    return [*srun_words(hosts, len(hosts) * len(process.gpus)), *options(ranks | given)]


def on_host(launcher: Launcher, site: Site, host: str, argv: Sequence[str]) -> list[str]:
    if launcher == "ssh":
        return [*ssh_words(site, host), shlex.join(argv)]
    return [*(srun_words([host]) if launcher == "srun" else []), *argv]

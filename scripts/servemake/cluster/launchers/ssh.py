"""Runs a job's processes on the site's hosts, over ssh. Its supervisor stays on this machine."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import ClassVar

from msgspec.structs import replace

from servemake.cluster.assets.disks import Disk, RemoteDisk
from servemake.cluster.conditions.files import Files, RemoteFiles
from servemake.cluster.launchers.base import HeldNodes, Launcher, Pause
from servemake.cluster.launchers.leases import lease
from servemake.errors import InputError
from servemake.formats.deployment import Deployment
from servemake.planning import symbols
from servemake.planning.plan import Process
from servemake.recipes.schema.site import Runtime
from servemake.store.cache import Cache

# Batch mode never asks, so an unknown host key is refused. The user's own options come first
# and therefore win.
DEFAULT_OPTIONS = ("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10")


class Ssh(Launcher, frozen=True, kw_only=True, tag="ssh"):
    shares_files: ClassVar[bool] = False

    hosts: tuple[str, ...]
    options: tuple[str, ...] = ()

    def disk(self) -> Disk:
        return RemoteDisk(self.hosts, self._with_shared_login().on_host)

    def files(self, hosts: Sequence[str], known: Cache[str] | None = None) -> list[Files]:
        return [RemoteFiles(host, self._with_shared_login().on_host) for host in hosts]

    def check_size(self, deployment: Deployment, *, uses_gpus: bool) -> None:
        if deployment.nodes > (count := len(set(self.hosts))):
            raise InputError(
                f"It needs {deployment.nodes} nodes, but the site file lists {count} hosts."
            )

    @contextmanager
    def hold_nodes(self, deployment: Deployment, pause: Pause) -> Iterator[HeldNodes]:
        with lease(self.hosts, deployment.nodes, pause, shared=False) as hosts:
            yield HeldNodes(hosts)

    def on_host(self, host: str, argv: Sequence[str]) -> list[str]:
        return [*self._words(host), shlex.join(argv)]

    def process_words(self, process: Process, runtime: Runtime) -> list[str]:
        return self._words(symbols.hostname((process.mpi_nodes or (process.node_index,))[0]))

    def _with_shared_login(self) -> "Ssh":
        """Looking at files takes many short commands, so they share one connection."""
        sharing = ("ControlMaster=auto", "ControlPersist=2", f"ControlPath={_sockets().name}/%C")
        return replace(self, options=(*self.options, *_option_words(sharing)))

    def _words(self, host: str) -> list[str]:
        return ["ssh", "-T", *self.options, *_option_words(DEFAULT_OPTIONS), "--", host]


def _option_words(options: Sequence[str]) -> list[str]:
    return [word for option in options for word in ("-o", option)]


@cache
def _sockets() -> "TemporaryDirectory[str]":
    # A socket's path may have about 100 characters, and $TMPDIR is often long.
    return TemporaryDirectory(prefix="servemake-ssh-", dir="/tmp")

"""Gets a job its machines, and on ssh hosts a folder for its files."""

import os
import random
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from servemake.cluster.job_spec import JobSpec
from servemake.cluster.launchers.commands import on_host
from servemake.cluster.programs import pipe
from servemake.cluster.scripts.shell import NODE_SCRIPTS
from servemake.errors import LaunchError
from servemake.job.diagnosis.watch import Watch
from servemake.store.layout import JobFolder
from servemake.store.locks import try_lock

LEASES = Path(tempfile.gettempdir()) / f"servemake-leases-{os.getuid()}"


def loopback_hosts(spec: JobSpec) -> list[str]:
    """Simulated deployments run side by side, so each takes a subnet of its own."""
    subnet = "127.0.0"
    if spec.plan.deployment.simulated:
        subnet = f"127.{random.randint(1, 254)}.{random.randint(0, 254)}"
    return [f"{subnet}.{index + 1}" for index in range(spec.plan.deployment.nodes)]


@contextmanager
def lease(names: list[str], count: int, watch: Watch, *, shared: bool) -> Iterator[list[str]]:
    """Waits until no other job of this user, in any study, holds `count` of the named machines."""
    while True:
        held: dict[str, BinaryIO] = {}
        with ExitStack() as stack:
            for name in names:
                path = LEASES / quote(name, safe="")
                if len(held) < count and (lock := try_lock(path, shared=shared)):
                    held[name] = stack.enter_context(lock)
            if len(held) == count:
                yield list(held)
                return
        watch.pause(random.uniform(0.1, 0.5))


@dataclass(frozen=True)
class RemoteFolder:
    spec: JobSpec
    host: str
    path: str

    @contextmanager
    def held(self) -> Iterator[None]:
        script = (NODE_SCRIPTS / "session.sh").read_text()
        session = subprocess.Popen(
            self._command("bash", "-c", script, "session", self.path),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        with session:
            assert session.stdout and session.stderr
            if "ready\n" not in session.stdout:
                raise LaunchError(f"Cannot work on {self.host}: {session.stderr.read().strip()}")
            yield

    def upload(self, folder: JobFolder, names: list[str]) -> None:
        pack = ["tar", "-C", str(folder.root), "-chf", "-", *names]
        pipe(pack, self._command("tar", "-C", self.path, "-xf", "-"))

    def download_logs(self, folder: JobFolder) -> None:
        pack = self._command("tar", "-C", self.path, "-cf", "-", "logs")
        pipe(pack, ["tar", "-C", str(folder.root), "--no-same-owner", "-xf", "-"])

    def _command(self, *argv: str) -> list[str]:
        return on_host("ssh", self.spec.site, self.host, argv)

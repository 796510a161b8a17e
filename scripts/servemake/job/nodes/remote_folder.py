"""Keeps a job's files on a host that does not see the study."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from servemake.cluster.launchers.base import Launcher
from servemake.cluster.programs import pipe
from servemake.cluster.scripts.shell import script_command
from servemake.errors import LaunchError
from servemake.store.layout import JobFolder


@dataclass(frozen=True)
class RemoteFolder:
    launcher: Launcher
    host: str
    path: str

    @contextmanager
    def held(self) -> Iterator[None]:
        session = subprocess.Popen(
            self._command(*script_command("session.sh", self.path)),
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
        return self.launcher.on_host(self.host, argv)

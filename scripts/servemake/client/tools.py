"""Finds the Python of a tool that needs an environment of its own, or installs it from the pins."""

import os
import platform
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from servemake.bundle import WORKFLOW
from servemake.errors import InputError
from servemake.messages import print_message
from servemake.store.locks import try_lock


@dataclass(frozen=True)
class Tool:
    name: str
    program: str
    variable: str  # may name an environment of the user's
    requirement: str

    @property
    def in_study(self) -> Path:
        return Path(".envs", self.name)

    @property
    def in_cache(self) -> Path:
        """Machines with different CPUs may share a home, so each kind has its own folder."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        return cache / f"servemake/{self.name}-{platform.machine()}"

    @property
    def pins(self) -> Path:
        return WORKFLOW / f"envs/{self.name}.txt"

    def python(self, install_into: Path) -> str:
        if named := os.environ.get(self.variable):
            if not self.is_in(Path(named)):
                raise InputError(f"{self.variable} names {named}, which has no bin/{self.program}.")
            return str(Path(named).absolute() / "bin/python")
        for folder in (self.in_study, WORKFLOW / self.in_study, install_into):
            if self.is_in(folder) and _runs(python := str(folder.absolute() / "bin/python")):
                return python
        return str(self._install(install_into).absolute() / "bin/python")

    def python_for_this_machine(self, python: str) -> str:
        """A compute node gets its own environment if it cannot run the login node's."""
        if _runs(python):
            return python
        folder = self.in_cache
        return str((folder if self.is_in(folder) else self._install(folder)) / "bin/python")

    def is_in(self, folder: Path) -> bool:
        return (folder / "bin" / self.program).exists() and not (folder / ".incomplete").exists()

    def _install(self, folder: Path) -> Path:
        print_message(f"Installing {self.name} into {folder}. This happens once.")
        folder.mkdir(parents=True, exist_ok=True)
        if not (lock := try_lock(folder / ".incomplete")):
            raise InputError(f"Another call is installing {self.name} into {folder}. Wait for it.")
        pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps"]
        with lock:
            for command in ([sys.executable, "-m", "venv", folder], [*pip, "-r", self.pins]):
                done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
                if done.returncode:
                    raise InputError(
                        f"{self.name} could not be installed: {done.stderr.strip()[-300:]} "
                        f"Set {self.variable} to an environment that has {self.requirement}."
                    )
            (folder / ".incomplete").unlink()
        return folder


LM_EVAL = Tool("lm-eval", "lm_eval", "SERVEMAKE_LM_EVAL", "lm-eval[api]")
AIPERF = Tool("aiperf", "aiperf", "SERVEMAKE_AIPERF", "aiperf")


def _runs(python: str) -> bool:
    # The system's Python may start on both CPUs, so a compiled package has to load too.
    command = [python, "-I", "-c", "import numpy"]
    try:
        return not subprocess.run(command, capture_output=True).returncode
    except OSError:
        return False

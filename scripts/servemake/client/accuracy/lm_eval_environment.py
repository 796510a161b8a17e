"""Finds lm-eval's own Python, or installs it from the pins."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from servemake.bundle import WORKFLOW
from servemake.errors import InputError
from servemake.messages import print_message
from servemake.store.locks import try_lock

VARIABLE = "SERVEMAKE_LM_EVAL"
IN_STUDY = Path(".envs/lm-eval")


def in_cache() -> Path:
    """Machines with different CPUs may share a home, so each kind has its own folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / f"servemake/lm-eval-{platform.machine()}"


def lm_eval_python(install_into: Path) -> str:
    if named := os.environ.get(VARIABLE):
        if not _has_lm_eval(Path(named)):
            raise InputError(f"{VARIABLE} names {named}, which has no bin/lm_eval.")
        return str(Path(named).absolute() / "bin/python")
    for folder in (IN_STUDY, WORKFLOW / IN_STUDY, install_into):
        if _has_lm_eval(folder) and _runs(python := str(folder.absolute() / "bin/python")):
            return python
    return str(_install(install_into).absolute() / "bin/python")


def python_for_this_machine(python: str) -> str:
    """A compute node gets its own environment if it cannot run the login node's."""
    if _runs(python):
        return python
    folder = in_cache()
    return str((folder if _has_lm_eval(folder) else _install(folder)) / "bin/python")


def _runs(python: str) -> bool:
    # The system's Python may start on both CPUs, so a compiled package has to load too.
    command = [python, "-I", "-c", "import numpy"]
    try:
        return not subprocess.run(command, capture_output=True).returncode
    except OSError:
        return False


def _has_lm_eval(folder: Path) -> bool:
    return (folder / "bin/lm_eval").exists() and not (folder / ".incomplete").exists()


def _install(folder: Path) -> Path:
    print_message(f"Installing lm-eval into {folder}. This happens once.")
    folder.mkdir(parents=True, exist_ok=True)
    if not (lock := try_lock(folder / ".incomplete")):
        raise InputError(f"Another call is installing lm-eval into {folder}. Wait for it.")
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps"]
    with lock:
        for command in (
            [sys.executable, "-m", "venv", folder],
            [*pip, "-r", WORKFLOW / "envs/lm-eval.txt"],
        ):
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
            if done.returncode:
                raise InputError(
                    f"lm-eval could not be installed: {done.stderr.strip()[-300:]} "
                    f"Set {VARIABLE} to an environment that has lm-eval[api]."
                )
        (folder / ".incomplete").unlink()
    return folder

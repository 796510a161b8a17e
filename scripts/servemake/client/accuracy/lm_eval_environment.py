"""Finds lm-eval's own Python, or installs it from the pins."""

import os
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
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "servemake/lm-eval"


def lm_eval_python(install_into: Path) -> str:
    if named := os.environ.get(VARIABLE):
        if not _has_lm_eval(Path(named)):
            raise InputError(f"{VARIABLE} names {named}, which has no bin/lm_eval.")
        return str(Path(named).absolute() / "bin/python")
    folder = next(filter(_has_lm_eval, (IN_STUDY, WORKFLOW / IN_STUDY, install_into)), None)
    return str((folder or _install(install_into)).absolute() / "bin/python")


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

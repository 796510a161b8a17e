"""Runs the short commands of other programs, such as squeue and ssh."""

import subprocess
from collections.abc import Mapping, Sequence

from servemake.errors import LaunchError


def run_program(
    argv: Sequence[str],
    *,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    timeout_s: float = 120,
) -> str:
    """Returns the output of a short command that must succeed."""
    try:
        done = subprocess.run(
            argv,
            input=stdin,
            env=env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except FileNotFoundError:
        raise LaunchError(f"{argv[0]} is not on PATH.") from None
    except subprocess.TimeoutExpired:
        raise LaunchError(f"{argv[0]} did not answer within {timeout_s:g} s.") from None
    if done.returncode:
        raise LaunchError(f"{argv[0]} failed: {done.stderr.strip() or done.returncode}")
    return done.stdout


def pipe(source: list[str], target: list[str]) -> None:
    with subprocess.Popen(source, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as sender:
        done = subprocess.run(target, stdin=sender.stdout, capture_output=True, text=True)
    if done.returncode:
        raise LaunchError(f"Copying files over ssh failed: {done.stderr.strip()}")

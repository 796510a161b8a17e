"""What we change in Snakemake's Slurm executor."""

import asyncio
import shlex
import time
from typing import Any

LONGEST_POLL_S = 60


def python_command(python: str) -> str:
    """The executor puts this on a shell's command line as it is.

    A shell that stayed would die at Slurm's SIGTERM, and so end the job before the supervisor has
    stopped its processes and said why.
    """
    return f"exec {shlex.quote(python)}"


def adjust(executor: Any, python: str) -> None:
    started = time.monotonic()

    async def sleep() -> None:
        """Its own soon lasts three minutes, even for short jobs, and delays the end."""
        now = time.monotonic()
        until = now + min(2 + (now - started) / 20, LONGEST_POLL_S)
        while executor.wait and time.monotonic() < until:
            await asyncio.sleep(0.1)

    executor.sleep = sleep
    executor.get_python_executable = lambda: python_command(python)

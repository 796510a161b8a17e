"""The questions that every launcher answers. The defaults suit one without a scheduler."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Struct

from servemake.cluster.assets.disks import Disk
from servemake.formats.deployment import Deployment
from servemake.planning.plan import Process
from servemake.recipes.schema.site import Runtime

# Sleeps for some seconds, and raises if the job is cancelled meanwhile.
Pause = Callable[[float], None]


@dataclass
class HeldNodes:
    """The machines that a running job has."""

    hosts: list[str]
    scheduler_id: str | None = None

    def seconds_left(self) -> float:
        return float("inf")

    def why_ending(self, *, may_requeue: bool) -> str | None:
        """Says why the scheduler is ending the job, if it is."""
        return None


class Launcher(Struct, frozen=True, kw_only=True, tag_field="kind"):
    default_runtime: ClassVar[Runtime] = "docker"
    is_local: ClassVar[bool] = False  # every node is this machine
    shares_files: ClassVar[bool] = True  # the nodes see the study's folder
    has_scheduler: ClassVar[bool] = False  # it picks the nodes, and runs the supervisor on one

    def disk(self) -> Disk:
        return Disk()

    def check_size(self, deployment: Deployment, *, uses_gpus: bool) -> None:
        """Raises an InputError if the deployment can never get its nodes."""

    def hold_nodes(self, deployment: Deployment, pause: Pause) -> AbstractContextManager[HeldNodes]:
        """Waits for the job's machines. The supervisor calls it."""
        raise NotImplementedError

    def on_host(self, host: str, argv: Sequence[str]) -> list[str]:
        """Returns the command line that runs a short command on one of the job's machines."""
        raise NotImplementedError

    def process_words(self, process: Process, runtime: Runtime) -> list[str]:
        """Returns the words that precede a process's command in its start script."""
        return []

    def is_mpi_step(self, process: Process, runtime: Runtime) -> bool:
        return False

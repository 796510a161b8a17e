"""Defines what every launcher must do. The defaults suit one without a scheduler."""

import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar

from msgspec import Struct

from servemake.cluster.assets.disks import Disk
from servemake.cluster.conditions.files import Files
from servemake.formats.deployment import Deployment
from servemake.planning.plan import Process
from servemake.recipes.schema.site import Runtime
from servemake.store.cache import Cache
from servemake.store.layout import JobFolder
from servemake.store.locks import wait_for_lock

# Sleeps for some seconds, and raises if the job is cancelled meanwhile.
Pause = Callable[[float], None]


@dataclass(frozen=True)
class Submission:
    name: str
    folder: JobFolder
    command: Sequence[str]
    env: Mapping[str, str]
    directives: dict[str, str]  # for a scheduler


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

    @property
    def name(self) -> str:
        return str(self.__struct_config__.tag)

    def disk(self) -> Disk:
        return Disk()

    def files(self, hosts: Sequence[str], known: Cache[str] | None = None) -> list[Files]:
        """Returns a view of the files of these machines, or one view if they all share it."""
        return [Files(known)]

    def submit(self, submission: Submission) -> str | None:
        """Starts the job's supervisor, and returns the scheduler's id for the job."""
        folder = submission.folder
        # The supervisor inherits the lock, by which others tell that the job lives.
        with wait_for_lock(folder.lock) as lock, folder.output.open("ab") as output:
            child = subprocess.Popen(
                submission.command,
                env=submission.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=child.wait, daemon=True).start()
        return None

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

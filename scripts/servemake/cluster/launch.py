"""A launch is a plan as it runs on one site. A job's scripts are rendered from it."""

from msgspec import Struct

from servemake.cluster.launchers.choice import AnyLauncher
from servemake.planning.plan import Mount, Plan, Process
from servemake.recipes.schema.site import Runtime, Site


class Assets(Struct, frozen=True, kw_only=True):
    """The paths and images that the plan's names stand for on this site."""

    model: str = ""  # a path on the nodes, or a hub id
    tokenizer: str | None = None
    images: dict[str, str] = {}  # what the runtime is given, by the image's name in the plan
    mounts: tuple[Mount, ...] = ()
    setup_script: str | None = None  # relative to /configs
    image_digest: str | None = None  # of the deployment's image, if known before the job
    uploads: dict[str, str] = {}  # folders that are copied to ssh hosts, by their name there
    cache: str = ""  # the folder of imported images, builds and kernels
    dynamo_build: str | None = None  # the key of a build from source
    needed_paths: tuple[str, ...] = ()  # readable on every node


class Launch(Struct, frozen=True, kw_only=True):
    plan: Plan
    launcher: AnyLauncher
    runtime: Runtime
    site: Site
    python: str  # on the nodes
    clients: tuple[Process, ...] = ()  # the external harnesses
    assets: Assets = Assets()
    preparation: dict[str, str] = {}  # salloc's options, where a node prepares ahead of the queue
    directives: dict[str, str] = {}  # sbatch's options

    def runtime_of(self, process: Process) -> Runtime:
        return self.runtime if process.image else "none"

    def is_mpi_step(self, process: Process) -> bool:
        return self.launcher.is_mpi_step(process, self.runtime_of(process))

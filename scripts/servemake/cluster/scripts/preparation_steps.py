"""Plans the short processes that prepare a deployment. They get scripts like any other."""

from msgspec.structs import replace

from servemake.cluster.containers.images import is_file_image, source_of
from servemake.cluster.launch import Launch
from servemake.formats.keys import content_key
from servemake.planning import symbols
from servemake.planning.plan import Process

ROLE = "preparation"
SCRIPTS_DIR = symbols.symbol("SCRIPTS_DIR")
PYTHON_PROGRAMS = ("vllm", "vllm-router")
_FINDS = 'command -v "$0" || echo "servemake: lacks $0"'


def all_steps(launch: Launch) -> list[Process]:
    fetches = (process for image in registry_images(launch) for process in fetch(launch, image))
    return [*fetches, *builds(launch), *(checks(launch) if launch.preparation else ())]


def is_fetch(process: Process) -> bool:
    return process.role == ROLE and process.name.startswith("prepare-image-")


def registry_images(launch: Launch) -> list[str]:
    return sorted(name for name in launch.assets.images if not is_file_image(name))


def fetch(launch: Launch, image: str) -> list[Process]:
    """Returns a fetch for each node that does not see what the others have fetched."""
    target, users = launch.assets.images[image], (*launch.plan.processes, *launch.clients)
    nodes = {n for p in users if p.image == image for n in p.mpi_nodes or (p.node_index,)}
    if launch.launcher.is_local or (launch.launcher.has_scheduler and is_file_image(target)):
        nodes = {0}
    nodes |= {0} if launch.preparation else set()
    runtime = (
        "sudo-docker" if launch.runtime == "docker" and launch.site.sudo_docker else launch.runtime
    )
    argv = ("bash", f"{SCRIPTS_DIR}/image.sh", runtime, target)
    return [
        Process(
            name=f"prepare-image-{registry_images(launch).index(image)}-node{node}",
            kind="service",
            role=ROLE,
            node_index=node,
            argv=(*argv, source_of(image, launch.runtime)),
            critical=False,
        )
        for node in sorted(nodes)
    ]


def builds(launch: Launch) -> list[Process]:
    """Returns the steps that build Dynamo into the cache which a Slurm cluster's nodes share.

    Elsewhere each host has a cache of its own, and its first process builds.
    """
    if not launch.assets.dynamo_build or not launch.launcher.has_scheduler:
        return []
    users = {p.image: p for p in launch.plan.processes if p.prepared}
    gpus = (0,) if not launch.preparation or has_gpu(launch) else ()
    return [
        replace(_like(process, f"dynamo-{number}", ("true",)), gpus=gpus)
        for number, process in enumerate(users.values())
        if launch.runtime_of(process) != "none"
    ]


def wheel_folder(launch: Launch, process: Process) -> str:
    """Returns the folder in the cache that holds Dynamo's wheels, in a folder for each CPU."""
    return f"dynamo/{content_key((launch.assets.dynamo_build, process.image))}"


def checks(launch: Launch) -> list[Process]:
    """Returns a check for each role, of whether its image knows its flags or has its program."""
    found = []
    for role, process in {p.role: p for p in reversed(launch.plan.processes)}.items():
        if process.kind in ("service", "proxy") and process.critical:
            found.append(_like(process, f"find-{role}", ("bash", "-c", _FINDS, process.argv[0])))
        elif arguments := _python_arguments(process.argv):
            argv = ("python3", f"{SCRIPTS_DIR}/parse_flags.py", *arguments)
            gpus = (0,) if process.gpus and has_gpu(launch) else ()
            found.append(replace(_like(process, f"flags-{role}", argv), gpus=gpus))
    return found


def has_gpu(launch: Launch) -> bool:
    """Whether the node that prepares has one. vLLM cannot build its parser without."""
    options = launch.preparation
    return "gpus-per-node" in options or options["partition"] == launch.plan.allocation.partition


def _python_arguments(argv: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the Python command that follows wrappers such as numactl and the profiler."""
    for index, word in enumerate(argv):
        if word in ("python", "python3") and argv[index + 1 : index + 2] == ("-m",):
            return argv[index + 1 :]
        if word in PYTHON_PROGRAMS:
            return argv[index:]
    return ()


def _like(process: Process, name: str, argv: tuple[str, ...]) -> Process:
    return Process(
        name=f"prepare-{name}",
        kind="service",
        role=ROLE,
        node_index=0,
        argv=argv,
        env={k: v for k, v in process.env.items() if not k.endswith("_VISIBLE_DEVICES")},
        image=process.image,
        prepared=process.prepared,
        preamble=process.preamble,
        fallbacks=process.fallbacks if "parse_flags.py" in " ".join(argv) else (),
        srun_options={k: v for k, v in process.srun_options.items() if "container" in k},
        critical=False,
    )

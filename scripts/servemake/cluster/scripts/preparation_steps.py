"""The short processes that prepare for a deployment. They get scripts like any other."""

from msgspec.structs import replace

from servemake.cluster.containers.images import is_file_image, source_of
from servemake.cluster.job_spec import JobSpec
from servemake.formats.keys import content_key
from servemake.planning import symbols
from servemake.planning.plan import Process

ROLE = "preparation"
SCRIPTS_DIR = symbols.symbol("SCRIPTS_DIR")
PYTHON_PROGRAMS = ("vllm", "vllm-router")
_FINDS = 'command -v "$0" || echo "servemake: lacks $0"'


def all_chores(spec: JobSpec) -> list[Process]:
    fetches = (process for image in registry_images(spec) for process in fetch(spec, image))
    return [*fetches, *builds(spec), *(checks(spec) if spec.preparation else ())]


def registry_images(spec: JobSpec) -> list[str]:
    return sorted(name for name in spec.assets.images if not is_file_image(name))


def fetch(spec: JobSpec, image: str) -> list[Process]:
    """One for each node that does not see what the others have fetched."""
    target, users = spec.assets.images[image], (*spec.plan.processes, *spec.clients)
    nodes = {n for p in users if p.image == image for n in p.mpi_nodes or (p.node_index,)}
    if spec.launcher == "local" or (spec.launcher == "srun" and is_file_image(target)):
        nodes = {0}
    nodes |= {0} if spec.preparation else set()
    argv = ("bash", f"{SCRIPTS_DIR}/image.sh", spec.runtime, target)
    return [
        Process(
            name=f"prepare-image-{registry_images(spec).index(image)}-node{node}",
            kind="service",
            role=ROLE,
            node_index=node,
            argv=(*argv, source_of(image, spec.runtime)),
            critical=False,
        )
        for node in sorted(nodes)
    ]


def builds(spec: JobSpec) -> list[Process]:
    """Installing Dynamo once leaves its wheels in the cache that a cluster's nodes share.

    Elsewhere each host has a cache of its own, and its first process builds.
    """
    if not spec.assets.dynamo_build or spec.launcher != "srun":
        return []
    users = {p.image: p for p in spec.plan.processes if p.prepared}
    gpus = (0,) if not spec.preparation or has_gpu(spec) else ()
    return [
        replace(_like(process, f"dynamo-{number}", ("true",)), gpus=gpus)
        for number, process in enumerate(users.values())
        if spec.runtime_of(process) != "none"
    ]


def wheel_folder(spec: JobSpec, process: Process) -> str:
    """Relative to the cache."""
    return f"dynamo/{content_key((spec.assets.dynamo_build, process.image))}"


def checks(spec: JobSpec) -> list[Process]:
    """For each role, whether its image knows its flags or has its program."""
    found = []
    for role, process in {p.role: p for p in reversed(spec.plan.processes)}.items():
        if process.kind in ("service", "proxy") and process.critical:
            found.append(_like(process, f"find-{role}", ("bash", "-c", _FINDS, process.argv[0])))
        elif arguments := _python_arguments(process.argv):
            argv = ("python3", f"{SCRIPTS_DIR}/parse_flags.py", *arguments)
            gpus = (0,) if process.gpus and has_gpu(spec) else ()
            found.append(replace(_like(process, f"flags-{role}", argv), gpus=gpus))
    return found


def has_gpu(spec: JobSpec) -> bool:
    """Whether the node that prepares has one. vLLM cannot build its parser without."""
    options = spec.preparation
    return "gpus-per-node" in options or options["partition"] == spec.plan.allocation.partition


def _python_arguments(argv: tuple[str, ...]) -> tuple[str, ...]:
    """What follows wrappers such as numactl and the profiler."""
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
        srun_options={k: v for k, v in process.srun_options.items() if "container" in k},
        critical=False,
    )

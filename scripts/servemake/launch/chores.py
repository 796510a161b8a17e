"""The short processes that prepare for a deployment. They get scripts like any other."""

from msgspec.structs import replace

from servemake.launch.images import is_file_image, source_of
from servemake.launch.order import Order
from servemake.planning import symbols
from servemake.planning.deployment import content_key
from servemake.planning.plan import Process

ROLE = "preparation"
SCRIPTS_DIR = symbols.symbol("SCRIPTS_DIR")
PYTHON_PROGRAMS = ("vllm", "vllm-router")
_FINDS = 'command -v "$0" || echo "servemake: lacks $0"'


def all_chores(order: Order) -> list[Process]:
    fetches = (process for image in registry_images(order) for process in fetch(order, image))
    return [*fetches, *builds(order), *(checks(order) if order.preparation else ())]


def registry_images(order: Order) -> list[str]:
    return sorted(name for name in order.assets.images if not is_file_image(name))


def fetch(order: Order, image: str) -> list[Process]:
    """One for each node that does not see what the others have fetched."""
    target, users = order.assets.images[image], (*order.plan.processes, *order.clients)
    nodes = {n for p in users if p.image == image for n in p.mpi_nodes or (p.node_index,)}
    if order.launcher == "local" or (order.launcher == "srun" and is_file_image(target)):
        nodes = {0}
    nodes |= {0} if order.preparation else set()
    argv = ("bash", f"{SCRIPTS_DIR}/image.sh", order.runtime, target)
    return [
        Process(
            name=f"prepare-image-{registry_images(order).index(image)}-node{node}",
            kind="service",
            role=ROLE,
            node_index=node,
            argv=(*argv, source_of(image, order.runtime)),
            critical=False,
        )
        for node in sorted(nodes)
    ]


def builds(order: Order) -> list[Process]:
    """Installing Dynamo once leaves its wheels in the cache that a cluster's nodes share.

    Elsewhere each host has a cache of its own, and its first process builds.
    """
    if not order.assets.dynamo_build or order.launcher != "srun":
        return []
    users = {p.image: p for p in order.plan.processes if p.prepared}
    gpus = (0,) if not order.preparation or has_gpu(order) else ()
    return [
        replace(_like(process, f"dynamo-{number}", ("true",)), gpus=gpus)
        for number, process in enumerate(users.values())
        if order.runtime_of(process) != "none"
    ]


def wheel_folder(order: Order, process: Process) -> str:
    """Relative to the cache."""
    return f"dynamo/{content_key((order.assets.dynamo_build, process.image))}"


def checks(order: Order) -> list[Process]:
    """For each role, whether its image knows its flags or has its program."""
    found = []
    for role, process in {p.role: p for p in reversed(order.plan.processes)}.items():
        if process.kind in ("service", "proxy") and process.critical:
            found.append(_like(process, f"find-{role}", ("bash", "-c", _FINDS, process.argv[0])))
        elif arguments := _python_arguments(process.argv):
            argv = ("python3", f"{SCRIPTS_DIR}/parse_flags.py", *arguments)
            gpus = (0,) if process.gpus and has_gpu(order) else ()
            found.append(replace(_like(process, f"flags-{role}", argv), gpus=gpus))
    return found


def has_gpu(order: Order) -> bool:
    """Whether the node that prepares has one. vLLM cannot build its parser without."""
    options = order.preparation
    return "gpus-per-node" in options or options["partition"] == order.plan.allocation.partition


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

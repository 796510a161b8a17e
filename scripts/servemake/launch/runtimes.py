"""How each container runtime starts a command."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from servemake.errors import InputError
from servemake.launch.order import Order
from servemake.planning import symbols
from servemake.planning.plan import Mount, Process
from servemake.recipes.site import Runtime

JOB_DIR = symbols.symbol("JOB_DIR")
SCRIPTS_IN_CONTAINER = "/servemake"
HUB_VARIABLES = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE")


@dataclass(frozen=True)
class Container:
    image: str
    name: str
    mounts: Sequence[Mount]
    gpu_vendor: str | None
    installs: bool  # packages are installed into it before the command runs
    options: Sequence[str]

    def volumes(self) -> list[str]:
        return [f"{m.host}:{m.container}{':ro' if m.read_only else ''}" for m in self.mounts]

    def joined_volumes(self) -> str:
        for mount in self.mounts:
            if set(mount.host + mount.container) & set(",:"):
                raise InputError(f"A path with a comma or colon cannot be mounted: {mount.host}")
        return ",".join(self.volumes())


def _pyxis(container: Container) -> list[str]:
    """These words are options of srun."""
    return [
        f"--container-image={enroot_name(container.image)}",
        f"--container-mounts={container.joined_volumes()}",
        "--no-container-entrypoint",
        "--no-container-mount-home",
        *(["--container-writable", "--container-remap-root"] if container.installs else []),
        *container.options,
    ]


def enroot_name(image: str) -> str:
    """Enroot parts the registry from the image with a #."""
    registry, slash, rest = image.removeprefix("docker://").partition("/")
    if is_file_image(image) or "#" in image or not (slash and set(registry) & set(".:")):
        return image.removeprefix("docker://")
    return f"{registry}#{rest}"


def registry_name(image: str) -> str:
    return image.removeprefix("docker://").replace("#", "/")


def is_file_image(image: str) -> bool:
    return image.startswith(("/", ".", "~", "$")) or image.endswith((".sqsh", ".sif"))


def _docker_like(program: str, devices: dict[str, list[str]], container: Container) -> list[str]:
    # --interactive hands the guard its stdin. When that closes, the container ends and is removed.
    return [
        *(program, "run", "--rm", "--interactive", "--init", f"--name={container.name}"),
        *("--network=host", "--ipc=host", "--entrypoint="),
        *devices.get(container.gpu_vendor or "", []),
        *(f"--env={name}" for name in HUB_VARIABLES),
        *(f"--volume={volume}" for volume in container.volumes()),
        *container.options,
        registry_name(container.image),
    ]


# --privileged brings /dev/infiniband where the node has it, and lets RDMA pin memory.
_RDMA = ["--privileged", "--ulimit=memlock=-1", "--ulimit=stack=67108864"]
_ROCM = [*_RDMA, "--device=/dev/kfd", "--device=/dev/dri", "--security-opt=seccomp=unconfined"]


def _docker(container: Container) -> list[str]:
    devices = {"nvidia": [*_RDMA, "--gpus=all"], "amd": [*_ROCM, "--group-add=video"]}
    return _docker_like("docker", devices, container)


def _podman(container: Container) -> list[str]:
    devices = {
        "nvidia": [*_RDMA, "--device=nvidia.com/gpu=all"],
        "amd": [*_ROCM, "--group-add=keep-groups"],
    }
    return _docker_like("podman", devices, container)


def _apptainer(container: Container) -> list[str]:
    image = container.image
    return [
        *("apptainer", "exec", "--no-home"),
        *{"nvidia": ["--nv"], "amd": ["--rocm"]}.get(container.gpu_vendor or "", []),
        *(["--writable-tmpfs"] if container.installs else []),
        f"--bind={container.joined_volumes()}",
        *container.options,
        image if is_file_image(image) else f"docker://{registry_name(image)}",
    ]


RUNTIMES: dict[Runtime, Callable[[Container], list[str]]] = {
    "pyxis": _pyxis,
    "docker": _docker,
    "podman": _podman,
    "apptainer": _apptainer,
}


def enter_container(order: Order, process: Process) -> tuple[list[str], str]:
    """The words that come before the process's command, and where that finds its scripts."""
    if order.runtime_of(process) == "none":
        return [], f"{JOB_DIR}/scripts"
    assert process.image
    own_mounts = (
        Mount(host=f"{JOB_DIR}/scripts", container=SCRIPTS_IN_CONTAINER, read_only=True),
        Mount(host=f"{JOB_DIR}/logs", container="/logs"),
    )
    container = Container(
        image=order.assets.images.get(process.image, process.image),
        name=f"servemake-{symbols.RANDOM_HEX}-{process.name}",
        mounts=own_mounts + order.assets.mounts,
        gpu_vendor=order.plan.gpu_vendor if process.kind != "proxy" else None,
        installs=process.prepared and bool(order.plan.setup_script or order.plan.dynamo_install),
        options=order.site.runtime_options,
    )
    return RUNTIMES[order.runtime](container), SCRIPTS_IN_CONTAINER

"""Writes the words with which each container runtime starts a command."""

import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from servemake.cluster.containers.images import registry_name
from servemake.cluster.launch import Launch
from servemake.cluster.scripts import preparation_steps
from servemake.errors import InputError
from servemake.planning import symbols
from servemake.planning.plan import Mount, Process
from servemake.recipes.schema.site import Runtime

JOB_DIR = symbols.symbol("JOB_DIR")
SCRIPTS_IN_CONTAINER = "/servemake"
HUB_VARIABLES = ("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE")


@dataclass(frozen=True)
class Container:
    image: str
    name: str
    mounts: Sequence[Mount]
    gpu_vendor: str | None
    installs: bool  # something is installed into it, as root, before the command runs
    options: Sequence[str]
    may_sudo: bool

    def volumes(self) -> list[str]:
        return [f"{m.host}:{m.container}{':ro' if m.read_only else ''}" for m in self.mounts]

    def joined_volumes(self) -> str:
        for mount in self.mounts:
            if set(mount.host + mount.container) & set(",:"):
                raise InputError(f"A path with a comma or colon cannot be mounted: {mount.host}")
        return ",".join(self.volumes())


def _pyxis(container: Container) -> list[str]:
    """These words are options of srun."""
    mounts = container.joined_volumes()
    if re.search(r"\s", mounts.replace(JOB_DIR, str(Path.cwd()))):
        raise InputError("pyxis cannot mount a path with a space. Move the study or the folder.")
    return [
        f"--container-image={container.image}",
        f"--container-mounts={mounts}",
        "--no-container-entrypoint",
        "--no-container-mount-home",
        "--container-writable",  # engines keep caches in their home
        *(["--container-remap-root"] if container.installs else []),
        *container.options,
    ]


def _docker_like(program: str, devices: dict[str, list[str]], container: Container) -> list[str]:
    # --interactive hands the guard its stdin. When that closes, the container ends and is removed.
    return [
        *(program, "run", "--rm", "--interactive", "--init", f"--name={container.name}"),
        *("--network=host", "--ipc=host", "--entrypoint="),
        # As under pyxis, the image's own user plays no part: it could not write to our folders.
        # The runtime's log would keep secrets that ours masks.
        *("--user=0:0", "--log-driver=none", "--pids-limit=-1"),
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
    words = _docker_like("docker", devices, container)
    program = ["bash", f"{JOB_DIR}/scripts/docker.sh"] if container.may_sudo else ["docker"]
    # Where NFS squashes root, the container reads and writes as a member of the user's group.
    return [*program, words[1], f"--group-add={os.getgid()}", *words[2:]]


def _podman(container: Container) -> list[str]:
    devices = {
        "nvidia": [*_RDMA, "--device=nvidia.com/gpu=all"],
        "amd": [*_ROCM, "--group-add=keep-groups"],
    }
    return _docker_like("podman", devices, container)


def _apptainer(container: Container) -> list[str]:
    return [
        *("bash", f"{JOB_DIR}/scripts/apptainer.sh"),
        "writable" if container.installs else "read-only",
        # AMD's devices are there anyway, and --rocm would lay the host's ROCm over the image's.
        *(["--nv"] if container.gpu_vendor == "nvidia" else []),
        f"--bind={container.joined_volumes()}",
        *container.options,
        container.image,
    ]


RUNTIMES: dict[Runtime, Callable[[Container], list[str]]] = {
    "pyxis": _pyxis,
    "docker": _docker,
    "podman": _podman,
    "apptainer": _apptainer,
}


def open_to_container(launch: Launch, folder: Path) -> None:
    """NFS may turn Docker's root into nobody, who then writes as a member of the user's group."""
    if launch.runtime == "docker" and launch.launcher.shares_files and launch.assets.images:
        with suppress(PermissionError):  # a cache may belong to a colleague
            folder.chmod(folder.stat().st_mode | stat.S_IRWXG | stat.S_ISGID)


def enter_container(launch: Launch, process: Process) -> tuple[list[str], str]:
    """Returns the words that precede a process's command, and its folder of scripts."""
    if launch.runtime_of(process) == "none":
        return [], f"{JOB_DIR}/scripts"
    assert process.image
    own_mounts = (
        Mount(host=f"{JOB_DIR}/scripts", container=SCRIPTS_IN_CONTAINER, read_only=True),
        Mount(host=f"{JOB_DIR}/logs", container="/logs"),
    )
    plan = launch.plan
    sees_gpus = process.gpus if process.role == preparation_steps.ROLE else process.kind != "proxy"
    may_swap_rdma_library = process.kind == "worker" and plan.gpu_vendor == "amd"
    is_set_up = process.prepared and bool(plan.setup_script or plan.dynamo_install)
    container = Container(
        image=launch.assets.images.get(process.image, process.image),
        name=f"servemake-{symbols.RANDOM_HEX}-{process.name}",
        mounts=own_mounts + launch.assets.mounts,
        gpu_vendor=plan.gpu_vendor if sees_gpus else None,
        installs=is_set_up or may_swap_rdma_library,
        options=launch.site.runtime_options,
        may_sudo=launch.site.sudo_docker,
    )
    # pyxis refuses an option beside its opposite, and the recipe's wish counts.
    overruled = {
        f"--{name[3:]}" if name.startswith("no-") else f"--no-{name}"
        for name in (process.srun_options if launch.runtime == "pyxis" else ())
    }
    words = RUNTIMES[launch.runtime](container)
    return [word for word in words if word not in overruled], SCRIPTS_IN_CONTAINER

"""Renders the scripts of a job. Each process is started by one, so it can be run by hand."""

import os
import re
import shutil
from string import Template

import msgspec

from servemake.cluster.containers.runtimes import enter_container, open_to_container
from servemake.cluster.launch import Launch
from servemake.cluster.scripts import preparation_steps, shell
from servemake.masking.secrets import SECRET_PREFIX
from servemake.planning import symbols
from servemake.planning.plan import Process
from servemake.recipes.site_folders import find_setup_script
from servemake.store.layout import JobFolder

# Where FlashInfer, DeepGEMM, AITER and MoRI keep compiled kernels, relative to the home.
KERNEL_FOLDERS = (".cache/flashinfer", ".cache/deep_gemm", ".deep_gemm", ".aiter", ".mori")
COPIED_SCRIPTS = (
    "guard.sh",
    "image.sh",
    "apptainer.sh",
    "docker.sh",
    "save_kernels.sh",
    "parse_flags.py",
)
STARTING = "servemake: starting the command"  # what precedes it comes from setup and installs
SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def render_scripts(launch: Launch) -> dict[str, str]:
    """Returns each script's text by its path within the scripts folder."""
    files = {}
    for process in (*launch.plan.processes, *launch.clients, *preparation_steps.all_steps(launch)):
        files[f"start/{process.name}.sh"] = _start_script(launch, process)
        files[f"commands/{process.name}.sh"] = _command_script(launch, process)
        if preamble := _preamble(process):
            files[f"commands/{process.name}.preamble"] = preamble
    return files


def write_scripts(launch: Launch, folder: JobFolder) -> None:
    for name, content in render_scripts(launch).items():
        path = folder.scripts / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8")
        path.chmod(0o755)
    for name in COPIED_SCRIPTS:
        shutil.copy(shell.NODE_SCRIPTS / name, folder.scripts)
    folder.logs.mkdir(exist_ok=True)
    open_to_container(launch, folder.logs)
    for name, source in launch.assets.uploads.items():
        (folder.root / name).unlink(missing_ok=True)
        (folder.root / name).symlink_to(source)
    if launch.assets.setup_script and launch.plan.setup_script:
        original = find_setup_script(launch.site, launch.plan.setup_script)
        shutil.copy(str(original), folder.scripts / "setup.sh")


def tag_of(process: Process) -> str:
    """Marks all that descends from a process, so that nothing else is ever watched or ended."""
    return f"{symbols.RANDOM_HEX}.{process.kind}.{process.name}"


def places(launch: Launch, process: Process) -> dict[str, str]:
    """Returns the symbols whose value depends on where a process runs."""
    node = f"NODE{process.node_index}"
    contained = launch.runtime_of(process) != "none"
    logs = "/logs" if contained else symbols.symbol(f"{node}_JOB_DIR") + "/logs"
    return {
        "JOB_DIR": symbols.symbol(f"{node}_JOB_DIR"),
        "HOST_LOG_DIR": logs,
        "LOG_DIR": logs,
        "MODEL_DIR": _staged_model(launch, process) or _model(launch, process),
        "ANY_ADDRESS": symbols.symbol(f"{node}_IP") if launch.launcher.is_local else "0.0.0.0",
        "FABRIC_INTERFACE": symbols.symbol(f"{node}_INTERFACE"),
        "RDMA_DEVICES": symbols.symbol(f"{node}_RDMA_DEVICES"),
    }


def _model(launch: Launch, process: Process) -> str:
    return _as_seen(launch, process, "/model") or launch.assets.model


def _staged_model(launch: Launch, process: Process) -> str | None:
    if launch.plan.model_stage_dir and process.kind == "worker":
        return f"{launch.plan.model_stage_dir}/{launch.assets.model.rpartition('/')[2]}"
    return None


def _as_seen(launch: Launch, process: Process, container_path: str) -> str:
    """Returns where a process finds one of the mounts, or nothing if there is no such mount."""
    host = next((m.host for m in launch.assets.mounts if m.container == container_path), "")
    return container_path if host and launch.runtime_of(process) != "none" else host


def _start_script(launch: Launch, process: Process) -> str:
    container, scripts = enter_container(launch, process)
    launcher = launch.launcher.process_words(process, launch.runtime_of(process))
    names = symbols.PATTERN.findall(msgspec.json.encode(process).decode())
    secrets = sorted({name for name in names if name.startswith(SECRET_PREFIX)})
    guard = [
        "bash",
        f"{scripts}/guard.sh",
        tag_of(process),
        f"{scripts}/commands/{process.name}.sh",
    ]
    over_ssh = not launch.launcher.shares_files
    uses_runtime = bool(container) or preparation_steps.is_fetch(process)
    variables = _runtime_environment(launch) if uses_runtime else []
    # pyxis is part of srun, so its variables must be set before srun starts.
    words = [*variables, *([] if over_ssh else launcher), *container, *guard, str(len(secrets))]
    return shell.render(
        "start.sh.j2",
        process=process,
        words=words,
        contained=bool(container),
        ssh=launcher if over_ssh else None,
        secrets=secrets,
    )


def _runtime_environment(launch: Launch) -> list[str]:
    """Only these two variables expand: another might put a secret into the script."""
    own = {name: os.environ[name] for name in ("USER", "HOME") if name in os.environ}
    given = launch.site.runtime_environment.items()
    words = [f"{name}={Template(value).safe_substitute(own)}" for name, value in given]
    return ["env", *words] if words else []


def _preamble(process: Process) -> str:
    """Users' own shell lines lie in a file of their own, as they wrote them."""
    return symbols.substitute(process.preamble, lambda name: f"${{{name}}}")


def _argv(launch: Launch, process: Process) -> tuple[str, ...]:
    if process.mpi_nodes and not launch.is_mpi_step(process):
        # On one node, TensorRT-LLM starts its ranks itself unless this wrapper waits for them.
        return tuple(word for word in process.argv if word != "trtllm-llmapi-launch")
    # Left alone, Dynamo's mocker serves its model under the model's path.
    if "dynamo.mocker" in process.argv and "--model-name" not in process.argv:
        return (*process.argv, "--model-name", launch.plan.served_model_name)
    return process.argv


def _dynamo_addresses(launch: Launch, process: Process) -> dict[str, str]:
    """Left alone, Dynamo looks up the node's name, or takes its first interface."""
    if launch.plan.readiness.protocol != "dynamo":
        return {}
    names = ["DYN_HTTP_RPC_HOST"]
    if launch.launcher.is_local:
        names += ["DYN_HTTP_HOST", "DYN_SYSTEM_HOST", "DYN_TCP_RPC_HOST"]
    elif launch.site.network_interface or launch.site.fabric_subnet:
        names += ["DYN_TCP_RPC_HOST"]
    return dict.fromkeys(names, symbols.address(process.node_index))


def _command_script(launch: Launch, process: Process) -> str:
    plan = launch.plan
    contained = launch.runtime_of(process) != "none"
    configs = _as_seen(launch, process, "/configs")
    setup = launch.assets.setup_script
    return shell.render(
        "command.sh.j2",
        plan=plan,
        process=process,
        argv=_argv(launch, process),
        starting=STARTING,
        contained=contained,
        places=places(launch, process),
        env={"PYTHONUNBUFFERED": "1"}
        | _dynamo_addresses(launch, process)
        | {name: value for name, value in process.env.items() if SHELL_NAME.fullmatch(name)},
        odd_env=[f"{n}={v}" for n, v in process.env.items() if not SHELL_NAME.fullmatch(n)],
        extra_path=configs if process.kind in ("service", "proxy") else None,
        kernel_folders=KERNEL_FOLDERS,
        runtime=launch.runtime_of(process),
        setup_script=process.prepared and setup and f"{configs}/{setup}",
        # Without a container, it would be installed into the user's own Python.
        dynamo=plan.dynamo_install if process.prepared and contained else None,
        wheel_folder=preparation_steps.wheel_folder(launch, process),
        stage_from=_staged_model(launch, process) and _model(launch, process),
    )

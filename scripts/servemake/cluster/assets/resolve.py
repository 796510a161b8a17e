"""Resolves what a plan refers to, before the queue. Whatever is missing stops the recipe here."""

import re
import secrets
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.models import find_model
from servemake.cluster.containers.images import (
    CACHE_FOLDER,
    imported_file,
    is_file_image,
    registry_name,
)
from servemake.cluster.containers.runtimes import JOB_DIR, open_to_container
from servemake.cluster.launch import Assets, Launch
from servemake.cluster.programs import pipe
from servemake.errors import InputError, suggestion
from servemake.formats.keys import content_key
from servemake.planning import symbols
from servemake.planning.plan import Mount, Process
from servemake.recipes.site_folders import (
    WORKSPACE,
    configs_folder,
    expand,
    find_setup_script,
    mounted_folders,
)
from servemake.store.layout import JobFolder

CALLED_FILE = re.compile(r"(?<![\w/.-])(/configs|/infmax-workspace|/srtctl-benchmarks)/([\w./+-]+)")
CALLED_SUFFIXES = (".sh", ".py", ".yaml", ".yml", ".jinja", ".json")
SETTING_OF = {
    "/configs": "configs_folder or srtctl_root",
    WORKSPACE: "workspace_folder",
    "/srtctl-benchmarks": "srtctl_root",
}
OWN_MOUNTS = ("/jit_cache", "/servemake_cache")
NODES_ONLY = "If only the compute nodes have it, set `preflight: false` in the site file."
# A model that is one file, as a GGUF is, gives an empty archive.
PACK_TOKENIZER = (
    'cd "$0" || exec tar -cf - -T /dev/null; '
    "tar --ignore-failed-read -chf - tokeniz* *tiktoken* chat_template* encoding 2>/dev/null"
)

T = TypeVar("T")


def resolve_assets(launch: Launch, disk: Disk) -> Assets:
    plan = launch.plan
    if plan.deployment.simulated:
        # Real programs in a rehearsal may still want the model's tokenizer.
        found = find_model(plan.model_path, None, launch.site, disk)
        return Assets(
            model=str(found or plan.served_model_name.replace(symbols.MODEL_DIR, "model"))
        )
    processes = [*plan.processes, *launch.clients]
    contained = [process for process in processes if launch.runtime_of(process) != "none"]
    missing: list[str] = []
    model = _found(partial(_model, launch, disk), missing)
    images = {
        name: _found(partial(_image, launch, name, disk), missing) or name
        for name in sorted({str(process.image) for process in contained})
    }
    setup_script = _found(partial(_setup_script, launch), missing)
    folders, uploads = _site_folders(launch, processes)
    given = [
        mount if mount.host.startswith("⟦") else replace(mount, host=str(disk.locate(mount.host)))
        for mount in plan.mounts
    ]
    mounts = [*_model_mounts(model, disk), *folders, *_caches(launch, disk)]
    if plan.model_stage_dir:
        mounts.append(Mount(host=plan.model_stage_dir, container=plan.model_stage_dir))
    if plan.gpu_vendor == "amd":
        mounts.append(Mount(host="/usr/local/lib", container="/host/usr/local/lib", read_only=True))
    merged = tuple({mount.container: mount for mount in (*mounts, *given)}.values())
    _found(partial(_check_called_files, processes, merged, uploads, disk), missing)
    _found(partial(_check_programs, launch, processes, disk), missing)
    if missing:
        raise InputError(" ".join(missing))
    return Assets(
        model=str(model or plan.model_path.removeprefix("hf:")),
        images=images,
        mounts=merged,
        setup_script=setup_script,
        uploads=uploads,
        image_digest=launch.assets.image_digest,
        cache=str(cache_folder(launch, disk)),
        dynamo_build=_dynamo_build(launch),
        needed_paths=(
            *([str(model)] if model else []),
            *(path for name, path in images.items() if is_file_image(name)),
            *(mount.host for mount in given if contained and "⟦" not in mount.host),
        ),
    )


def provide(launch: Launch, folder: JobFolder, disk: Disk) -> Launch:
    """Does the steps that take time or change files, which a dry run leaves out."""
    from servemake.client.prompts.tokenizer import resolve_tokenizer

    if launch.plan.deployment.simulated or launch.plan.remote:
        return launch
    caches = [Path(mount.host) for mount in launch.assets.mounts if mount.container in OWN_MOUNTS]
    disk.make_folders(caches)
    for cache in caches:
        open_to_container(launch, cache)
    model = launch.assets.model
    if not launch.launcher.shares_files and model.startswith("/"):
        copy = folder.root / "tokenizer"
        copy.mkdir(parents=True, exist_ok=True)
        source = launch.launcher.on_host(launch.site.hosts[0], ["sh", "-c", PACK_TOKENIZER, model])
        pipe(source, ["tar", "-C", str(copy), "--no-same-owner", "-xf", "-"])
        model = str(copy)
    return replace(launch, assets=replace(launch.assets, tokenizer=resolve_tokenizer(model)))


def _found(find: Callable[[], T], missing: list[str]) -> T | None:
    """Collects an error in place of raising it, so that one call names all that is missing."""
    try:
        return find()
    except InputError as error:
        missing.append(str(error))
        return None


def _model(launch: Launch, disk: Disk) -> Path | None:
    plan = launch.plan
    if plan.model_path.startswith("hf:"):
        return None
    revision = plan.deployment.settings.get("model revision")
    found = find_model(plan.model_path, revision, launch.site, disk)
    if not found and symbols.MODEL_DIR in _text_of(list(plan.processes)):
        if plan.model_path.startswith(("/", "~", "$")):
            if not launch.site.preflight:
                return disk.locate(plan.model_path)
            raise InputError(f"The model {plan.model_path} was not found. {NODES_ONLY}")
        raise InputError(
            f"The model {plan.model_path} was not found. Add it to model_paths, or its parent to "
            "model_folders, in the site file; or write hf:ID to download it during the job. "
            + suggestion(plan.model_path, launch.site.model_paths)
        )
    return found


def _model_mounts(model: Path | None, disk: Disk) -> list[Mount]:
    if not model:
        return []
    mounts = [Mount(host=str(model), container="/model")]
    # A snapshot's files are links to ../../blobs.
    if model.parent.name == "snapshots" and disk.exists(blobs := model.parents[1] / "blobs"):
        mounts.append(Mount(host=str(blobs), container="/blobs", read_only=True))
    return mounts


def _image(launch: Launch, name: str, disk: Disk) -> str:
    if not is_file_image(name):
        if not set(name) & set(":/#"):
            raise InputError(
                f"The image {name} is neither a file, an image with a tag, nor one of the site "
                f"file's containers. {suggestion(name, launch.site.containers)}"
            )
        file = imported_file(name, launch.runtime, launch.site)
        return str(cache_folder(launch, disk) / file) if file else registry_name(name)
    if launch.runtime in ("docker", "podman"):
        raise InputError(
            f"{launch.runtime} cannot run the file {name}. Set runtime in the site file."
        )
    if not disk.exists(path := disk.locate(name)) and launch.site.preflight:
        raise InputError(f"The image {path} does not exist or cannot be read.")
    return str(path)


def _site_folders(launch: Launch, processes: list[Process]) -> tuple[list[Mount], dict[str, str]]:
    """Returns the mounts of the site's folders, and those that must be copied to ssh hosts."""
    present = {to: str(path) for to, path in mounted_folders(launch.site).items() if path.is_dir()}
    if launch.launcher.shares_files:
        return [Mount(host=path, container=to) for to, path in present.items()], {}
    if WORKSPACE not in _text_of(processes):
        present.pop(WORKSPACE, None)
    uploads = {to.lstrip("/"): path for to, path in present.items()}
    return [Mount(host=JOB_DIR + to, container=to) for to in present], uploads


def cache_folder(launch: Launch, disk: Disk) -> Path:
    return disk.locate(launch.site.cache_folder or CACHE_FOLDER)


def _caches(launch: Launch, disk: Disk) -> list[Mount]:
    cache = cache_folder(launch, disk)
    jit = cache / "jit" / content_key(launch.plan.deployment.image)
    return [
        Mount(host=str(host), container=to)
        for host, to in zip((jit, cache), OWN_MOUNTS, strict=True)
    ]


def _dynamo_build(launch: Launch) -> str | None:
    install = launch.plan.dynamo_install
    if not install or install.source not in ("hash", "top_of_tree"):
        return None
    if re.fullmatch(r"[0-9a-f]{7,40}|v\d[\w.-]*", install.reference):
        return content_key((install, launch.site.cluster))
    return secrets.token_hex(8)  # a branch moves, so its build serves one job only


def _setup_script(launch: Launch) -> str | None:
    name, configs = launch.plan.setup_script, configs_folder(launch.site)
    if not name:
        return None
    if not configs:
        raise InputError(
            f"The setup script {name} needs {SETTING_OF['/configs']} in the site file."
        )
    if not (path := find_setup_script(launch.site, name)):
        raise InputError(f"The setup script {name} is not in {configs} or its patches folder.")
    return str(path.relative_to(configs))


def _check_called_files(
    processes: list[Process], mounts: tuple[Mount, ...], uploads: dict[str, str], disk: Disk
) -> None:
    commands = " ".join(word for process in processes for word in process.argv)
    for root, rest in CALLED_FILE.findall(commands):
        path = Path(root, rest)
        if path.suffix not in CALLED_SUFFIXES:
            continue
        holders = [mount for mount in mounts if path.is_relative_to(mount.container)]
        if not holders:
            raise InputError(f"The recipe calls {path}. Set {SETTING_OF[root]} in the site file.")
        mount = max(holders, key=lambda holder: len(holder.container))
        uploaded = uploads.get(mount.container.lstrip("/")) if JOB_DIR in mount.host else None
        source = expand(uploaded or mount.host) / path.relative_to(mount.container)
        if not (source.exists() if uploaded else disk.exists(source)):
            raise InputError(f"The recipe calls {path}, but {source} does not exist.")


def _check_programs(launch: Launch, processes: list[Process], disk: Disk) -> None:
    """Under Slurm, and inside an image, only the preparation can look for programs."""
    if launch.launcher.has_scheduler:
        return
    for runtime in {launch.runtime_of(process) for process in processes} - {"none"}:
        if not disk.which(runtime):
            raise InputError(f"{runtime} is not on PATH. Set runtime in the site file.")
    configs = configs_folder(launch.site)
    programs = {
        process.argv[0]
        for process in processes
        if launch.runtime_of(process) == "none" and process.kind in ("service", "proxy")
        if process.critical and not (process.preamble or "PATH" in process.env)
    }
    for program in sorted(name for name in programs if "⟦" not in name):
        if not (configs and (configs / program).exists()) and not disk.which(program):
            raise InputError(f"{program} is neither on PATH nor in the site's configs folder.")


def _text_of(processes: list[Process]) -> str:
    return msgspec.json.encode(processes).decode()

"""Finds a model, and tells whether a model or an image is still the one that was measured."""

import hashlib
import os
from pathlib import Path

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.site_folders import expand
from servemake.cluster.conditions.files import Files
from servemake.cluster.containers.images import (
    CACHE_FOLDER,
    imported_file,
    is_file_image,
    registry_name,
)
from servemake.cluster.launchers.base import Launcher
from servemake.cluster.scripts.shell import NODE_SCRIPTS
from servemake.errors import InputError
from servemake.recipes.schema.site import Runtime, Site

SAMPLE_BYTES = 1 << 18
WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth")
DESCRIPTIONS = ("config.json", "hf_quant_config.json", "tokenizer_config.json")


def find_model(reference: str, revision: str | None, site: Site, disk: Disk) -> Path | None:
    name = reference.rstrip("/").rpartition("/")[2]
    cached_name = "models--" + reference.replace("/", "--")
    places = [disk.locate(reference)]
    if not reference.startswith(("/", "~", ".", "$")):
        hub = os.environ.get("HF_HOME", "~/.cache/huggingface") + "/hub"
        for folder in map(disk.locate, [*site.model_folders, os.environ.get("HF_HUB_CACHE", hub)]):
            places += [folder / reference, folder / cached_name, folder / "hub" / cached_name]
            places.append(folder / name)
            if name == reference:
                places += [folder / n for n in disk.names(folder) if n.endswith(f"--{name}")]
    found = next(filter(disk.exists, places), None)
    if found and (snapshots := disk.names(found / "snapshots")):
        return found / "snapshots" / _snapshot(found, snapshots, revision, disk)
    return found


def _snapshot(cache: Path, snapshots: list[str], revision: str | None, disk: Disk) -> str:
    if disk.exists(pointer := cache / "refs" / (revision or "main")):
        revision = disk.read(pointer).strip()
    fitting = [name for name in snapshots if name.startswith(revision or "")]
    if len(fitting) != 1:
        wanted = f"the revision {revision}" if revision else "a single revision"
        raise InputError(f"does not hold {wanted}. Name one of its snapshots as the model.", cache)
    return fitting[0]


def model_revision(model: Path) -> str | None:
    """Returns a snapshot's commit, or a fingerprint that a copy of the folder shares."""
    if model.parent.name == "snapshots":
        return model.name
    files = sorted(model.iterdir()) if model.is_dir() else [model]
    weights = [file for file in files if file.suffix in WEIGHTS]
    sampled = [*weights[:1], *weights[-1:], *(f for f in files if f.name in DESCRIPTIONS)]
    sizes = [(file.name, file.stat().st_size) for file in weights]
    return _fingerprint(sampled, str(sizes)) if sampled else None


def image_digest(
    image: str, runtime: Runtime, site: Site, launcher: Launcher, files: Files
) -> str | None:
    """The word before the colon tells how the digest was taken. Only like kinds compare."""
    if "@sha256:" in image:
        return image.rpartition("@")[2]
    if is_file_image(image) and launcher.shares_files:
        return _fingerprint([expand(image)])
    if is_file_image(image):
        return f"sampled:{files.digests([files.disk.locate(image)])[0]}"
    if file := imported_file(image, runtime, site):
        path = files.disk.locate(site.cache_folder or CACHE_FOLDER) / file
        note = Path(f"{path}.digest")  # node/image.sh writes it when it imports the file
        is_noted = files.disk.exists(path) and files.disk.exists(note)
        return files.disk.read(note).strip() or None if is_noted else None
    if runtime in ("docker", "podman") and not launcher.has_scheduler and files.which(runtime):
        script = (NODE_SCRIPTS / "image.sh").read_text()
        return files.run(["bash", "-c", script, "image", runtime, registry_name(image)]).split()[-1]
    return None


def _fingerprint(files: list[Path], more: str = "") -> str:
    """Images and weights are too large to read whole on every call."""
    digest = hashlib.sha256(more.encode())
    for path in files:
        size = path.stat().st_size
        digest.update(str(size).encode())
        with path.open("rb") as file:
            for offset in (0, size // 2, max(size - SAMPLE_BYTES, 0)):
                file.seek(offset)
                digest.update(file.read(SAMPLE_BYTES))
    return f"files:{digest.hexdigest()[:16]}"

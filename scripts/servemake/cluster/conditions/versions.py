"""Tells which revision a model is, and which digest an image has."""

import hashlib
from pathlib import Path

from servemake.cluster.conditions.files import Files
from servemake.cluster.containers.images import (
    CACHE_FOLDER,
    imported_file,
    is_file_image,
    registry_name,
)
from servemake.cluster.launchers.base import Launcher
from servemake.cluster.scripts.shell import script_command
from servemake.recipes.schema.site import Runtime, Site
from servemake.recipes.site_folders import expand

SAMPLE_BYTES = 1 << 18


WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth")


DESCRIPTIONS = ("config.json", "hf_quant_config.json", "tokenizer_config.json")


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
    if runtime in ("docker", "podman") and not launcher.has_scheduler and files.disk.which(runtime):
        return files.run(script_command("image.sh", runtime, registry_name(image))).split()[-1]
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

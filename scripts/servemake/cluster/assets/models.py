"""Finds a model: as a path, in the site's model folders or in a Hugging Face cache."""

import os
from pathlib import Path

from servemake.cluster.assets.disks import Disk
from servemake.errors import InputError
from servemake.recipes.schema.site import Site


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
    found = disk.first_existing(places)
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

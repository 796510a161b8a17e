"""Reads config/site.yaml or srtslurm.yaml into a Site."""

from pathlib import Path

from servemake.errors import InputError
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import find_place, find_value
from servemake.recipes.yaml.reader import read_document
from servemake.recipes.yaml.structs import convert_struct, refuse_duplicates

NO_EFFECT = (
    "ai_analysis",
    "cloud",
    "default_gpu_exporter",
    "default_host_setup",
    "git_http_version",
    "output_dir",
    "reporting",
    "telemetry",
    "use_het_jobs",
)


def load_site(path: Path) -> Site:
    return read_site(path)[0]


def default_site_file() -> Path | None:
    return next(filter(Path.exists, (Path("config/site.yaml"), Path("srtslurm.yaml"))), None)


def read_site(path: Path) -> tuple[Site, list[str]]:
    """Returns the site, and those of its keys that only srt-slurm acts on."""
    document = read_document(path)
    refuse_duplicates(document)
    data, unused = document.data, []
    if isinstance(data, dict):
        if find_value(data, "default_host_setup", "commands"):
            place = find_place(data, "default_host_setup")
            cause = "`default_host_setup` is not supported. Use Slurm's prolog, and remove the key."
            raise InputError(cause, path, place and place.line)
        unused = [key for key in NO_EFFECT if data.pop(key, None)]
        if "default_gpu_type" in data:
            data.setdefault("gpu_type", data.pop("default_gpu_type"))
    return convert_struct(data, Site, path), unused

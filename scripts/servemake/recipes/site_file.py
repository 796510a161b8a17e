"""Reads config/site.yaml or srtslurm.yaml into a Site."""

from pathlib import Path

from servemake.recipes.schema.site import Site
from servemake.recipes.secrets import take_secrets
from servemake.recipes.yaml.blocks import error_at, find_place, find_value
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
            cause = "`default_host_setup` is not supported. Use Slurm's prolog, and remove the key."
            raise error_at(cause, find_place(data, "default_host_setup"), path)
        unused = [key for key in NO_EFFECT if data.pop(key, None)]
        if "default_gpu_type" in data:
            data.setdefault("gpu_type", data.pop("default_gpu_type"))
    site = convert_struct(data, Site, path)
    _refuse_secrets(site, data, path)
    return site, unused


def _refuse_secrets(site: Site, data: object, path: Path) -> None:
    """These settings become words of a command line, which scripts and process lists show."""
    for key in ("runtime_environment", "default_sbatch_directives"):
        for name, value in getattr(site, key).items():
            found: dict[str, str] = {}
            take_secrets({name: value}, found)
            if found:
                cause = f"`{key}.{name}` holds a credential, which would be written into scripts."
                fix = "Remove it, and export it where you run snakemake."
                raise error_at(f"{cause} {fix}", find_place(data, key, name), path)

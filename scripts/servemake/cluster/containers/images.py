"""Names an image in each runtime's notation, and finds the file of an imported one."""

import re
from pathlib import Path

from servemake.formats.keys import content_key
from servemake.recipes.schema.site import Runtime, Site

CACHE_FOLDER = ".cache/servemake"
SUFFIXES: dict[Runtime, str] = {"pyxis": "sqsh", "apptainer": "sif"}


def is_file_image(image: str) -> bool:
    return image.startswith(("/", ".", "~", "$")) or image.endswith((".sqsh", ".sif"))


def registry_name(image: str) -> str:
    """Podman, apptainer and enroot refuse a tag beside a digest."""
    return re.sub(r":[\w.-]+(?=@sha256:)", "", image.removeprefix("docker://").replace("#", "/"))


def source_of(image: str, runtime: Runtime) -> str:
    """Returns the name under which the runtime fetches an image from its registry."""
    name = registry_name(image)
    registry, slash, path = name.partition("/")
    if not (slash and (set(registry) & set(".:") or registry == "localhost")):
        registry, path = "docker.io", name
    if runtime == "pyxis":
        # Enroot parts the registry with a #, and reads what precedes an @ as a user's name.
        path = path.replace("@sha256:", ":sha256:")
        return f"docker://{path}" if registry == "docker.io" else f"docker://{registry}#{path}"
    return f"{'docker://' if runtime == 'apptainer' else ''}{registry}/{path}"


def imported_file(image: str, runtime: Runtime, site: Site) -> str | None:
    """Returns a path relative to the cache, or None for docker and podman, which need no file."""
    if is_file_image(image) or runtime not in SUFFIXES:
        return None
    name = registry_name(image)
    # Clusters of different CPU architecture may share a file system.
    key = content_key((name, site.cluster))[:8]
    return f"images/{re.sub(r'[^A-Za-z0-9.]+', '-', name)[-80:]}-{key}.{SUFFIXES[runtime]}"


def is_imported(file: Path, machine: str) -> bool:
    """Whether the file exists, and suits this CPU as far as both are known."""
    note = Path(f"{file}.machine")
    return file.exists() and not (machine and note.exists() and note.read_text().strip() != machine)


def recorded_digest(file: Path) -> str | None:
    """Returns the digest that node/image.sh noted when it imported the file."""
    note = Path(f"{file}.digest")
    return note.read_text().strip() or None if file.exists() and note.exists() else None

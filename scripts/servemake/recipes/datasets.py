"""Finds a recipe's file of prompts, as the machine that sends the load sees it."""

import functools
import hashlib
import os.path
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from servemake.recipes.paths import file_digest, with_home
from servemake.recipes.schema.benchmark import LOAD_TYPES, Benchmark
from servemake.recipes.schema.site import Site
from servemake.recipes.site_folders import mounted_folders


class Dataset(NamedTuple):
    path: Path
    digest: str | None  # None where the file is absent, as on a laptop


def find_dataset(
    benchmark: Benchmark, mounts: dict[str, str], recipe_path: Path, site: Site
) -> Dataset | None:
    """`mounts` maps host to container paths: srt-slurm's recipes name the latter."""
    name = benchmark.dataset_path if benchmark.dataset_name == "custom" else benchmark.trace_file
    if not name or benchmark.type not in (*LOAD_TYPES, "aiperf"):
        return None
    known = {str(folder): target for target, folder in mounted_folders(site).items()}
    path = with_home(name)
    for host, target in (known | site.default_mounts | mounts).items():
        if PurePosixPath(name).is_relative_to(target := target.partition(":")[0]):
            path = with_home(os.path.expandvars(host)) / PurePosixPath(name).relative_to(target)
    try:
        path = (path if path.exists() else recipe_path.parent / path).absolute()
        stat = path.stat()
        version = stat.st_mtime_ns, stat.st_size
        if path.is_dir() and benchmark.type == "aiperf":
            return Dataset(path, data_digest(path))
        return Dataset(path, _digest_of_version(path, version) if path.is_file() else None)
    except OSError:
        return Dataset(path, None)


def data_digest(path: Path) -> str | None:
    """aiperf also takes a folder of traces."""
    if not path.is_dir():
        return file_digest(path)
    digests = [file_digest(file) for file in sorted(path.rglob("*.json*"))]
    return hashlib.sha256(str(digests).encode()).hexdigest() if digests else None


@functools.cache
def _digest_of_version(path: Path, version: tuple[int, int]) -> str | None:
    """`version` only keys the cache."""
    return file_digest(path)

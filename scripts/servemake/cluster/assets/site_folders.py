"""Finds the site's folders that hold the files which recipes call."""

import os
from pathlib import Path

from servemake.recipes.schema.site import Site


def expand(path: str) -> Path:
    return Path(os.path.expandvars(path)).expanduser().absolute()


def configs_folder(site: Site) -> Path | None:
    folder = site.configs_folder or (site.srtctl_root and f"{site.srtctl_root}/configs")
    return expand(folder) if folder else None


def workspace_folder(site: Site) -> Path | None:
    folder = site.workspace_folder or os.environ.get("INFMAX_WORKSPACE") or site.srtctl_root
    return expand(folder) if folder else None


def find_setup_script(site: Site, name: str) -> Path | None:
    configs = configs_folder(site)
    places = (configs / name, configs / "patches" / name) if configs else ()
    return next((path for path in places if path.is_file()), None)

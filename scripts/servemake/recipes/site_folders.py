"""Finds the site's folders that hold the files which recipes call."""

import os
from pathlib import Path

from servemake.recipes.paths import with_home
from servemake.recipes.schema.site import Site

WORKSPACE = "/infmax-workspace"


def expand(path: str) -> Path:
    return with_home(os.path.expandvars(path)).absolute()


def configs_folder(site: Site) -> Path | None:
    folder = site.configs_folder or (site.srtctl_root and f"{site.srtctl_root}/configs")
    return expand(folder) if folder else None


def mounted_folders(site: Site) -> dict[str, Path]:
    """Returns the site's folders by the path at which a container sees them."""
    workspace = site.workspace_folder or os.environ.get("INFMAX_WORKSPACE") or site.srtctl_root
    folders = {
        "/configs": configs_folder(site),
        WORKSPACE: expand(workspace) if workspace else None,
    }
    return {target: folder for target, folder in folders.items() if folder}


def find_setup_script(site: Site, name: str) -> Path | None:
    configs = configs_folder(site)
    places = (configs / name, configs / "patches" / name) if configs else ()
    return next((path for path in places if path.is_file()), None)

"""Finds the study's site and check settings, for the commands that also work without a study."""

from pathlib import Path
from typing import TYPE_CHECKING

from servemake.bundle import CONFIG_FILE
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.checks.settings import CheckSettings
    from servemake.recipes.schema.site import Site


def study_site_file() -> Path | None:
    """Returns the workflow's site file, without loading all settings, which takes long."""
    from servemake.recipes.paths import with_home
    from servemake.recipes.site_file import default_site_file
    from servemake.recipes.yaml.blocks import find_value
    from servemake.recipes.yaml.reader import read_document

    if CONFIG_FILE.exists() and (named := find_value(read_document(CONFIG_FILE).data, "site")):
        return with_home(named)
    return default_site_file()


def study_check_settings() -> "CheckSettings":
    from servemake.checks.settings import CheckSettings

    if not CONFIG_FILE.exists():
        return CheckSettings()
    from servemake.study.settings import read_settings

    return read_settings({}).checks


def site_with_folders(path: Path | None, recipe_folders: list[str]) -> "Site":
    from msgspec.structs import replace

    from servemake.recipes.schema.site import Site
    from servemake.recipes.site_file import read_site

    site, unused = read_site(path) if path else (Site(), [])
    if unused:
        print_message(f"note: {path}: no effect here: {', '.join(unused)}")
    return replace(site, recipe_folders=[*recipe_folders, *site.recipe_folders])

"""Loads the recipes in a file, folder or glob, in whichever layout each file has."""

import glob
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

from servemake.errors import InputError, Skipped, nearest
from servemake.recipes import variants
from servemake.recipes.builder import build_recipe, to_schema2
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.paths import with_home
from servemake.recipes.recipe import Recipe, Spec
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.tune import Tune
from servemake.recipes.yaml.blocks import Block, error_at, find_place, find_value
from servemake.recipes.yaml.reader import Document, Unreadable, read_document
from servemake.recipes.yaml.structs import convert_struct

_SUFFIXES = (".yaml", ".yml")
_RECIPE_KEYS = {"base", "name", "model", "resources", "roles", "backend"}
# A file with one of these is meant as a recipe, though it may lack others.
_TELLING_KEYS = {"base", "model", "roles", "backend", "benchmark", "frontend", "schema", "endpoint"}
_NO_FILTERS = MasterFilters()


def split_selector(spec: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+?\.ya?ml):(.+)", spec, re.IGNORECASE)
    return (match[1], match[2]) if match else (spec, None)


def is_folder_spec(spec: str) -> bool:
    """Files that are no recipe, and master configs, are skipped where a whole folder is meant."""
    pattern = split_selector(spec)[0]
    return with_home(pattern).is_dir() or "**" in pattern


def find_recipe_files(spec: str) -> list[Path]:
    pattern = split_selector(spec)[0]
    if not pattern:
        raise InputError("the path of a recipe cannot be empty.")
    path = with_home(pattern)
    if path.exists() and not path.is_dir():
        return [path]
    # Path.glob takes no absolute pattern.
    found = [path] if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    files = sorted({file for match in found for file in _yaml_files(match)}, key=str)
    if files:
        return files
    if path.is_dir():
        raise InputError("holds no YAML file.", pattern)
    if not path.parent.is_dir():
        raise InputError("there is no such file or folder.", pattern)
    close = nearest(path.name, (entry.name for entry in path.parent.iterdir()), cutoff=0.7)
    hint = f" Did you mean `{close[0]}`?" if close else ""
    raise InputError(f"there is no such file or folder.{hint}", pattern)


def load_recipes(
    spec: str, site: Site, filters: MasterFilters = _NO_FILTERS, *, in_folder: bool = False
) -> Iterator[Recipe | InputError]:
    """Gives every variant, or its error. A bad file does not stop the others."""
    selector = split_selector(spec)[1]
    try:
        files = find_recipe_files(spec)
    except InputError as error:
        yield error
        return
    in_folder = in_folder or is_folder_spec(spec)
    for path in files:
        try:
            yield from load_document(read_document(path), selector, site, filters, in_folder)
        except InputError as error:
            yield error


def layout_of(data: object) -> Literal["recipe", "master", "mad", "changelog", "other"]:
    """A file of no other layout counts as a recipe, so that its mistakes are reported."""
    if not data or (isinstance(data, Block) and data.keys() & _RECIPE_KEYS):
        return "recipe"
    from servemake.recipes.catalogs import mad, master

    if _companion(data):
        return "changelog" if isinstance(data, list) else "other"
    if isinstance(data, Block) and master.is_master(data):
        return "master"
    return "mad" if isinstance(data, Block) and mad.is_mad(data) else "recipe"


def is_foreign(data: object) -> bool:
    """Whether this is another program's YAML, such as a Conda environment or a profile."""
    is_recipe_like = isinstance(data, dict) and (
        data.keys() & _TELLING_KEYS or data.keys() <= set(Spec.__struct_fields__)
    )
    return bool(data) and not is_recipe_like and layout_of(data) == "recipe"


def load_document(
    document: Document,
    selector: str | None,
    site: Site,
    filters: MasterFilters = _NO_FILTERS,
    in_folder: bool = False,
) -> Iterator[Recipe | InputError]:
    try:
        yield from _load_file(document, selector, site, filters, in_folder)
    except InputError as error:
        yield error if error.path else InputError(error.cause, document.path)


def _yaml_files(path: Path) -> Iterator[Path]:
    for file in path.rglob("*") if path.is_dir() else [path]:
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.suffix.lower() in _SUFFIXES and not is_hidden and not file.is_dir():
            yield file


def _load_file(
    document: Document, selector: str | None, site: Site, filters: MasterFilters, in_folder: bool
) -> Iterator[Recipe | InputError]:
    data = document.data
    if not data:
        raise Unreadable("is empty.", document.path)
    layout = layout_of(data)
    if layout in ("changelog", "other"):
        refusal = Skipped if in_folder else InputError
        raise refusal(f"is no recipe, but {_companion(data)}.", document.path)
    if not isinstance(data, Block):
        raise InputError("is no recipe: its top level must be a mapping.")
    if in_folder and is_foreign(data):
        raise Skipped("is no recipe: it has no `model`.", document.path)
    if layout == "recipe":
        return _load_variants(document, selector, site)
    if in_folder:
        raise Skipped("lists many deployments; name it to select them.", document.path)
    from servemake.recipes.catalogs import mad, master  # most calls never need them

    if layout == "master":
        return master.load_master(document, selector, site, filters)
    return mad.load_mad(document, selector, site)


def _companion(data: object) -> str | None:
    """Names the other files that lie among recipes in a checkout."""
    if isinstance(data, list):
        return "a changelog" if any(find_value(e, "config-keys") for e in data) else None
    if not isinstance(data, dict):
        return None
    if data.keys() & Site.__struct_fields__:
        return "a site file"
    if "labels" in data or all(isinstance(value, list) for value in data.values()):
        return "a list of runners"
    keys = {key for value in data.values() if isinstance(value, dict) for key in value}
    is_models = keys & {"prefill_flags", "mtp_flags", "tp_dp_flags"}
    return "the models file of a master config" if is_models else None


def _load_variants(
    document: Document, selector: str | None, site: Site
) -> Iterator[Recipe | InputError]:
    beside_base, reported = variants.keys_beside_base(document.data), set()
    for variant in _expanded(document, selector, site):
        try:
            written, unused = to_schema2(variant.data, document.path)
            unused = [*beside_base, *variant.unused, *unused]
            recipe = build_recipe(written, site, [document], variant.name, unused)
            yield replace(recipe, is_combination=True) if variant.is_swept else recipe
        except InputError as error:
            if str(error) not in reported:  # a mistake in the base recurs in every variant
                reported.add(str(error))
                yield error if error.path else InputError(error.cause, document.path)


def _expanded(document: Document, selector: str | None, site: Site) -> list[variants.RawVariant]:
    data = document.data
    if "tune" not in data and not find_value(data, "base", "tune"):
        return variants.expand(data, selector)
    place = data.places.get("tune") or find_place(data, "base", "tune")
    if data.keys() & {"base", "sweep"}:
        cause = "`tune` needs one recipe, without `base` or `sweep`."
        raise error_at(f"{cause} To tune among those, use --config tune=true.", place)
    from servemake.recipes.candidates import candidates

    written, unused = to_schema2(data, document.path)
    tune = convert_struct(written["tune"], Tune, document.path)
    made = candidates(written, tune, site, place)
    found = [
        variants.RawVariant(name, (name,), one, True, tuple(unused)) for name, one in made.items()
    ]
    return found if selector is None else variants.select(found, selector)

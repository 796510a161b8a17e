"""A file, folder or glob to the recipes in it, in whichever layout each file has."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from servemake.errors import InputError, suggestion
from servemake.recipes import variants
from servemake.recipes.blocks import Block
from servemake.recipes.builder import build_recipe, to_schema2
from servemake.recipes.filters import MasterFilters
from servemake.recipes.recipe import Recipe
from servemake.recipes.site import Site
from servemake.recipes.yaml_reader import Document, read_document

__all__ = ["MasterFilters", "find_recipe_files", "load_recipes"]

_SUFFIXES = (".yaml", ".yml")
_NO_FILTERS = MasterFilters()


def split_selector(spec: str) -> tuple[str, str | None]:
    match = re.fullmatch(r"(.+?\.ya?ml):(.+)", spec, re.IGNORECASE)
    return (match[1], match[2]) if match else (spec, None)


def find_recipe_files(spec: str) -> list[Path]:
    pattern = split_selector(spec)[0]
    path = Path(pattern).expanduser()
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
    siblings = sorted(entry.name for entry in path.parent.iterdir())
    raise InputError(f"there is no such file or folder. {suggestion(path.name, siblings)}", pattern)


def load_recipes(
    spec: str, site: Site, filters: MasterFilters = _NO_FILTERS
) -> Iterator[Recipe | InputError]:
    """Every variant, or the error that it has. A bad file does not stop the others."""
    pattern, selector = split_selector(spec)
    try:
        files = find_recipe_files(spec)
    except InputError as error:
        yield error
        return
    for path in files:
        try:
            is_named = path == Path(pattern).expanduser()
            yield from _load_file(read_document(path), selector, site, filters, is_named)
        except InputError as error:
            yield error if error.path else InputError(error.cause, path)


def _yaml_files(path: Path) -> Iterator[Path]:
    for file in path.rglob("*") if path.is_dir() else [path]:
        is_hidden = any(part.startswith(".") for part in file.relative_to(path).parts)
        if file.suffix.lower() in _SUFFIXES and not is_hidden and not file.is_dir():
            yield file


def _load_file(
    document: Document, selector: str | None, site: Site, filters: MasterFilters, is_named: bool
) -> Iterator[Recipe | InputError]:
    if not document.data:
        raise InputError("is empty.")
    if not isinstance(document.data, Block):
        raise InputError("is no recipe: its top level must be a mapping.")
    yield from _load_variants(document, selector, site)


def _load_variants(
    document: Document, selector: str | None, site: Site
) -> Iterator[Recipe | InputError]:
    beside_base, reported = variants.keys_beside_base(document.data), set()
    for variant in variants.expand(document.data, selector):
        try:
            written, unused = to_schema2(variant.data, document.path)
            yield build_recipe(written, site, [document], variant.name, beside_base + unused)
        except InputError as error:
            if str(error) not in reported:  # a mistake in the base recurs in every variant
                reported.add(str(error))
                yield error if error.path else InputError(error.cause, document.path)
